"""Opening, checking and exporting a dataset. Each library is imported by the function that needs it."""

import copy
import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flows.api.building import prepare
from flows.api.model import load_model
from flows.runtime.errors import public
from flows.runtime.output_folder import check_output_folder, writing_folder
from flows.runtime.references import find_artifact, find_dataset_of, find_folder, find_model, is_model, is_recipe
from flows.runtime.request import STORE, StrPath, check_at_least, data_directory, optional_path
from flows.runtime.table_argument import Source, accepts_tables
from pipeline.config.recipe import to_valid_name
from pipeline.config.recipe_file import parse_audit_bounds
from pipeline.config.schema import ITEMS, USERS
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET, EMBEDDINGS
from pipeline.store.artifact import MANIFEST, Artifact
from pipeline.store.copies import record_copy
from recmodels.data.dataset_folder import STREAM_ABOVE

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    from torch import nn

    from recmodels.data.batches import Batches

# Each is a module of pipeline.export with a function write(dataset, out).
EXPORT_FORMATS = ("recbole", "lenskit")
# This format takes a model in place of a dataset.
VECTORS = "vectors"


class Dataset:
    """A prepared dataset, from `open_dataset`. For its tables, see docs/formats.md#the-dataset-folder.

    Attributes:
        path: This is the dataset's folder.
        manifest: This dict is the content of its manifest.json.
        task: It is "ratings", "labels", "ranking" or "next-item".
        n_users: The dataset has this many users.
        n_items: The dataset has this many items.

    Example:
        >>> dataset = recmill.open_dataset(recmill.prepare("shop/recipe.toml"))
        >>> dataset.polars("items").height == dataset.n_items
        True
        >>> sorted(next(iter(dataset.batches("train"))))
        ['item_idx', 'rating', 'row_id', 'user_idx']
    """

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self.path: Path = artifact.path
        self.manifest: dict[str, Any] = copy.deepcopy(dict(artifact.manifest))
        self.task: str = self.manifest["task"]
        self.n_users: int = self.manifest["rows"][USERS.table.file]
        self.n_items: int = self.manifest["rows"][ITEMS.table.file]

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @public
    def polars(self, table: str = "interactions") -> "pl.DataFrame":
        """Read a table with polars.

        Args:
            table: The path of its file without .parquet, such as "items" or "embeddings/bert/tags".
        """
        from pipeline.inspection.tables import read_table

        return read_table(self._artifact, f"{table}.parquet")

    @public
    def arrow(self, table: str = "interactions") -> "pa.Table":
        """Read a table with pyarrow. The arguments are those of `polars`."""
        import pyarrow.parquet as pq

        from pipeline.inspection.tables import table_path

        return pq.read_table(table_path(self._artifact, f"{table}.parquet"))

    @public
    def batches(
        self,
        split: Literal["train", "valid", "test"] = "train",
        *,
        batch_size: int = 1024,
        shuffle: bool | None = None,
        seed: int = 0,
        history_length: int | None = None,
        stream_above: int = STREAM_ABOVE,
    ) -> "Batches":
        """Return a split as batches, to iterate over or to give to `DataLoader(batch_size=None)`.

        Each batch is a dict of (rows,) tensors: row_id, user_idx, item_idx, and label, rating or weight. Call
        `set_epoch` before each epoch.

        Under the list tasks it also has `history`, the (rows, length) items that a model may read to predict each row.
        They are oldest first, and padded on the left with `n_items`.

        Args:
            split: "train", "valid" or "test".
            batch_size: The largest number of rows in a batch.
            shuffle: Whether to shuffle the rows in each epoch. By default, only the training rows are shuffled.
            seed: The seed of the order.
            history_length: How many of a user's latest events a history keeps. The default is 50, and 0 leaves it out.
            stream_above: A dataset with more interactions than this is streamed through a temporary file.
        """
        from recmodels.data.batches import Batches

        is_shuffled = split == "train" if shuffle is None else shuffle
        return Batches(self.path, split, batch_size, is_shuffled, seed, history_length, stream_above)

    @public
    def embedding(
        self,
        of: Literal["tags", "users", "items"] = "tags",
        *,
        encoder: str | None = None,
        freeze: bool = True,
    ) -> "nn.Embedding":
        """Return an encoder's vectors as an embedding layer.

        Args:
            of: Whose vectors. Row n is that user_idx or item_idx, or that row of the encoder's table of tags.
            encoder: "bert" or "word2vec", and for items also any other that the dataset has, such as "text" or "tfidf".
                The default is BERT if the dataset has it, and otherwise Word2vec.
            freeze: Whether training leaves the vectors as they are.
        """
        import torch

        from pipeline.inspection.tables import choose_encoder, vector_matrix

        if f"embeddings/{encoder}/{of}.parquet" not in self.manifest["files"]:
            encoder = choose_encoder(self._artifact, encoder)
        vectors = vector_matrix(self.polars(f"embeddings/{encoder}/{of}"))
        embedding: nn.Embedding = torch.nn.Embedding.from_pretrained(torch.from_numpy(vectors), freeze=freeze)
        return embedding


@public
def open_dataset(dataset: StrPath, *, data_dir: StrPath | None = None) -> Dataset:
    """Open a dataset without building anything.

    Args:
        dataset: What `prepare` returned, a folder, a key, or a recipe's name for its latest.
        data_dir: The data directory, as in `prepare`.

    Example:
        >>> dataset = recmill.open_dataset(recmill.prepare("shop/recipe.toml"))
        >>> dataset.polars("users").columns
        ['user_idx', 'user_id']
    """
    return Dataset(find_artifact(os.fspath(dataset), data_directory(data_dir), DATASET))


@public
def audit(
    dataset: StrPath, *, settings: Mapping[str, Any] | None = None, data_dir: StrPath | None = None
) -> dict[str, Any]:
    """Check a finished dataset for leakage and damage.

    Args:
        dataset: What `prepare` returned, its folder or key, or a recipe's name for its latest dataset.
        settings: Values of audit.* settings, which override those of the dataset's recipe.
        data_dir: The data directory, as in `prepare`.

    Returns:
        Whether it `passed`, the problems that each of the `checks` found, the `figures` that were measured, and any
        `warnings`.

    Example:
        >>> recmill.audit(recmill.prepare("shop/recipe.toml"), settings={"audit.min_rows": 10_000})["passed"]
        False
    """
    from pipeline.stages.audit.builder import audit_folder

    folder = Path(dataset).expanduser().absolute()
    if not (folder / MANIFEST).exists():
        folder = find_folder(os.fspath(dataset), data_directory(data_dir) / STORE)
    return audit_folder(folder, parse_audit_bounds(settings or {}))


@public
def similar(
    dataset: StrPath,
    *,
    tag: str | None = None,
    item: str | int | None = None,
    text: str | None = None,
    encoder: str | None = None,
    top: int = 10,
    text_model: StrPath | None = None,
    data_dir: StrPath | None = None,
) -> "pl.DataFrame":
    """Return the nearest neighbours of a tag, an item or a text, by the cosine of their vectors.

    Args:
        dataset: A dataset, or what `embed` returned. For a model, the result is that of `Model.similar`.
        tag: The tag whose nearest tags are wanted.
        item: The id or title of the item whose nearest items are wanted.
        text: Free text, whose nearest items are wanted.
        encoder: Whose vectors to compare. The default is the first of text, own, tfidf, bert and word2vec that has a
            vector for the query. If none has, the items are compared by their words, or else by their users.
        top: How many neighbours to return.
        text_model: The folder that was the dataset's text.model, if it has moved.
        data_dir: The data directory, as in `prepare`.

    Example:
        >>> embedded = recmill.embed("shop/tags.csv", settings={"word2vec.vectors": "train", "bert.enabled": False})
        >>> recmill.similar(embedded, tag="calm").columns
        ['tag', 'cosine']
    """
    from pipeline.inspection.catalogue import Catalogue
    from pipeline.inspection.similarity import similar_items, similar_tags
    from pipeline.inspection.tables import find_item

    if sum(given is not None for given in (tag, item, text)) != 1:
        raise RecmillError("It is not clear whose neighbours are wanted.\nGive one of --tag, --item and --text.")
    reference, directory, top = os.fspath(dataset), data_directory(data_dir), check_at_least("top", top, 1)
    if not is_model(reference, directory):
        folder = find_artifact(reference, directory, DATASET, EMBEDDINGS)
    elif tag is None:
        model = load_model(reference, data_dir=data_dir, text_model=text_model)
        return model.similar(item=item, text=text, encoder=encoder, top=top)
    else:
        folder = find_dataset_of(find_model(reference, directory), directory)
    if tag is not None:
        return similar_tags(folder, tag, encoder, top)
    catalogue = Catalogue(folder, text_model=optional_path(text_model))
    query = find_item(catalogue.items, str(item)) if text is None else text
    items, basis = similar_items(catalogue, query, encoder, top)
    log.info("The items are compared by %s.", basis)
    return items


@public
@accepts_tables
def export(
    recipe: StrPath,
    *,
    format: str,
    out: StrPath | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    trust_code: bool = False,
) -> Path:
    """Write a dataset for another framework, or a model's vectors, and return the folder.

    The other arguments are those of `prepare` and `load_model`.

    Args:
        recipe: A recipe, which is prepared first, or a dataset. For "vectors" it is a model, as in `load_model`.
        format: "recbole", "lenskit", or "vectors" for what `Model.export_vectors` writes.
        out: A new or empty folder. The default is ./RECIPE-FORMAT.

    Example:
        >>> recmill.export("shop/recipe.toml", format="lenskit", out="for-lenskit").name
        'for-lenskit'
    """
    reference, framework = os.fspath(recipe), format.lower()
    if framework not in (*EXPORT_FORMATS, VECTORS):
        raise RecmillError(
            f'Unknown format "{format}".\nChoose {" or ".join(EXPORT_FORMATS)} for a dataset, or {VECTORS} for a model.'
        )
    changes_the_recipe = source or imdb or set(settings or {}) - {"download.offline"}
    if framework == VECTORS:
        if changes_the_recipe:
            raise RecmillError("Vectors come from a model that is trained already.\nLeave out --source and --set.")
        model = load_model(reference, data_dir=data_dir, device=device, trust_code=trust_code)
        return model.export_vectors(out or f"{to_valid_name(Path(reference).name)}-{VECTORS}")
    folder = check_output_folder(out or f"{Path(reference).stem}-{framework}")
    if is_recipe(reference) or changes_the_recipe:
        reference = os.fspath(
            prepare(
                reference,
                source=source,
                imdb=imdb,
                settings=settings,
                data_dir=data_dir,
                device=device,
                prefect=prefect,
            )
        )
    dataset = find_artifact(reference, data_directory(data_dir), DATASET)
    record_copy(dataset.path, "an export", folder)
    with writing_folder(folder) as temporary:
        importlib.import_module(f"pipeline.export.{framework}").write(dataset, temporary)
    log.info("To try it, run its run.py in an environment that has %s.", framework)
    return folder
