"""Loading a model, and asking it for scores and recommendations."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flows.outputs.origin import origin_of
from flows.runtime.errors import public
from flows.runtime.item_filters import Items, ListOptions
from flows.runtime.model_age import newest_event
from flows.runtime.model_catalog import ModelCatalog
from flows.runtime.output_folder import check_output_folder, writing_folder
from flows.runtime.references import find_dataset_of, find_later_dataset, find_model
from flows.runtime.request import STORE, StrPath, check_at_least, check_device, data_directory, optional_path
from flows.runtime.results import Metrics
from flows.runtime.table_argument import as_file
from pipeline.clock import now
from pipeline.config.schema import LABEL
from pipeline.errors import RecmillError
from pipeline.store.copies import record_copy
from recmodels.data.model_folder import METRICS, read_description, read_json
from recmodels.evaluation.notes import with_notes

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray
    from torch import nn

    from flows.report.explanation import Explainer
    from flows.runtime.loaded_model import LoadedModel
    from recmodels.serving.filters import ItemFilter

# Without it, one of two changes of a model at the same time would undo the other.
_CHANGING_ITEMS = threading.Lock()


class Recommending:
    """What a loaded model and the result of `fit` can both do. Ids are the source's own, as text or whole numbers."""

    __slots__ = ()
    # `add_items` and `update_items` replace it, so each method reads it only once.
    _loaded: "LoadedModel"

    @public
    def score(self, user_ids: Iterable[str | int], item_ids: Iterable[str | int]) -> "NDArray[np.float64]":
        """Return a probability, a rating or, for lists, a score for each pair. An unknown id is an error.

        Args:
            user_ids: The user of each pair.
            item_ids: The item of each pair.
        """
        return self._loaded.serving.predict(user_ids, item_ids)

    @public
    def recommend(
        self,
        user_id: str | int,
        *,
        top: int = 10,
        where: str | None = None,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
        exclude_seen: bool = False,
        max_per: Mapping[str, int] | None = None,
        bestsellers: bool = False,
        explain: bool = False,
    ) -> "pl.DataFrame":
        """Return a polars table with the rank, item_id, title and score of the best items that a user has not seen.

        Args:
            user_id: The user's id.
            top: The length of the list. The options that follow apply before it is cut to that length.
            where: An SQL condition on the columns of the items' table, such as "in_stock and price < 50".
            only: The only items that may be listed: a table with a column item_id, or a list of ids.
            exclude: Items that must not be listed, in the same form.
            include_seen: Whether the user's own items may be listed. Under events.repeats=true they are anyway.
            exclude_seen: Whether to leave them out even then.
            max_per: How many items the list may have with each value of a column, such as {"category": 2}.
            bestsellers: Whether a user whom the model cannot score gets the recent bestsellers, and not an error.
                Every list then has the column `source`, which is "model" or "bestsellers".
            explain: Whether to add the column `reasons`, with the items of the history that contributed most. For
                gmcf it is the column `matches`, with the attributes that match most.
        """
        import polars as pl

        from recmodels.models.gmcf.explanation import can_explain

        options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
        loaded, allowed = self._filtered(options)
        by_attributes = explain and can_explain(loaded.serving.recommender)
        items = pl.DataFrame(
            loaded.serving.recommend(user_id, top, allowed, explain and not by_attributes, bestsellers)
        )
        if not by_attributes:
            return items
        explainer = _explainer(loaded)
        return explainer.with_matches(items, explainer.known_user(str(user_id)))

    @public
    def recommend_many(
        self,
        user_ids: Iterable[str | int],
        *,
        top: int = 10,
        where: str | None = None,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
        exclude_seen: bool = False,
        max_per: Mapping[str, int] | None = None,
        bestsellers: bool = False,
    ) -> "pl.DataFrame":
        """Return the lists of several users in one table, with a column user_id.

        This is quicker than asking for each in turn. The other arguments are those of `recommend`.

        Args:
            user_ids: The users, who are scored in blocks. Their lists come in this order, each user's once.
        """
        import polars as pl

        options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
        loaded, allowed = self._filtered(options)
        return pl.DataFrame(loaded.serving.recommend_many(user_ids, top, allowed, bestsellers))

    @public
    def recommend_for_history(
        self,
        history: Sequence[str | int],
        *,
        top: int = 10,
        where: str | None = None,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
        exclude_seen: bool = False,
        max_per: Mapping[str, int] | None = None,
        bestsellers: bool = False,
        explain: bool = False,
    ) -> "pl.DataFrame":
        """Recommend to a visitor of whom only some items are known. The other arguments are those of `recommend`.

        Args:
            history: The ids of the items, oldest first. Those that the model does not know are skipped with a warning.
        """
        import polars as pl

        options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
        loaded, allowed = self._filtered(options)
        return pl.DataFrame(loaded.serving.recommend_for_history(history, top, allowed, explain, bestsellers))

    @public
    def recommend_new_user(
        self,
        *,
        attributes: Mapping[str, Any] | None = None,
        tags: Sequence[str] = (),
        text: str = "",
        top: int = 10,
        where: str | None = None,
        only: Items | None = None,
        exclude: Items | None = None,
        max_per: Mapping[str, int] | None = None,
        explain: bool = False,
    ) -> "pl.DataFrame":
        """Recommend to someone whom the model has not seen. The score is the mean of the most similar known users'.

        With tags or text, the order is by the chance that someone so described likes an item, and a share of the places
        goes to items on that subject. The first such call learns this chance from the dataset's users.

        The other arguments are those of `recommend`.

        Args:
            attributes: The user's value, or list of values, for some of the dataset's fields.
            tags: Tags that describe what the user wants. The dataset need not have them.
            text: The same in free text, such as "a funny film about zombies".
            explain: Whether to add the column `matches`, as in `recommend`. It needs gmcf and `attributes`.
        """
        pairs = [
            (str(field), str(value))
            for field, values in (attributes or {}).items()
            for value in (values if isinstance(values, list | tuple) else [values])
        ]
        tags, text = [tag for tag in tags if tag.strip()], text.strip()
        if not (pairs or tags or text) or (explain and not pairs):
            raise RecmillError(
                "A new user needs attributes, tags or text, and explain needs attributes.\n"
                "Pass attributes=, tags= or text=."
            )
        loaded, allowed = self._filtered(ListOptions(where, only, exclude, max_per=max_per))
        items = loaded.recommend_new_user(pairs, tags, text, top, allowed)
        if not explain:
            return items
        explainer = _explainer(loaded)
        return explainer.with_matches(items, explainer.new_user(pairs))

    @public
    def similar(
        self, *, item: str | int | None = None, text: str | None = None, encoder: str | None = None, top: int = 10
    ) -> "pl.DataFrame":
        """Return the item_id, title and score of the items nearest to an item or a text, and `by` what they are near.

        An item is compared by the model's item vectors, or else by the model's scores after a history of that item, or
        else by the dataset's vectors. A text is always compared by the dataset's.

        Args:
            item: An item's id or title.
            text: Free text, in place of an item.
            encoder: Compare by the dataset's vectors from this encoder, whatever the model has.
            top: How many items to return.
        """
        if (item is None) == (text is None):
            raise RecmillError("It is not clear whose neighbours are wanted.\nGive an item or a text, and not both.")
        wanted = None if item is None else str(item)
        return self._loaded.similar(wanted, text or "", encoder, check_at_least("top", top, 1))

    def _filtered(self, options: ListOptions) -> tuple["LoadedModel", "ItemFilter"]:
        loaded = self._loaded
        return loaded, loaded.item_filter(options)


def _explainer(loaded: "LoadedModel") -> "Explainer":
    from flows.report.explanation import Explainer

    return Explainer(loaded.serving.recommender, loaded.catalogue.dataset)


class Model(Recommending):
    """A stored model, from `load_model`. Any number of threads may use it at once.

    Its methods take the source's own ids, as text or as whole numbers.

    Attributes:
        path: This is the model's folder.
        name: This is the model's name, such as "hybrid".
        metrics: It holds the metrics that were recorded in training, by split and name.
        notes: They say over which candidates and users those metrics were computed.
        newest_event: This is the time in UTC of the newest event that the model has learned, or None if that is not
            known.

    Example:
        >>> model = recmill.load_model(recmill.train("shop/recipe.toml", model="popularity"))
        >>> model.score(["1", "2"], ["10", "10"]).shape
        (2,)
        >>> model.recommend_many(["1", "2"], top=1, include_seen=True)["user_id"].to_list()
        ['1', '2']
    """

    def __init__(self, path: Path, name: str, loaded: "LoadedModel") -> None:
        self.path, self.name = path, name
        recorded = read_json(path / METRICS)
        self.metrics: Metrics = recorded["metrics"]
        # Release 0.1.0 recorded no notes, and all negatives that it drew leak.
        may_leak = loaded.serving.recommender.task.target_column == LABEL
        self.notes: dict[str, str] = with_notes(recorded, may_leak)["notes"]
        self.newest_event = newest_event(read_description(path))
        self._loaded = loaded

    @property
    def newest_event_age(self) -> timedelta | None:
        """The newest event that the model has learned is this old now. It is None if that is not known."""
        return now() - self.newest_event if self.newest_event else None

    @public
    def update_items(self, items: Any) -> None:
        """Take the stock, prices and other columns from a current table of items. No score changes.

        Its columns replace those of the same names for `where` and `max_per`, and an item that it lacks is not listed.
        It replaces the table of any earlier call. After an error, the model is as it was.

        Args:
            items: A file's path, a polars, pandas or Arrow table, or a list of dicts, with the items' ids.
        """
        with _CHANGING_ITEMS, as_file(items) as path:
            self._loaded = self._loaded.with_current_items(path)

    @public
    def add_items(self, items: Any) -> list[str]:
        """Add items without training again, and return their ids. The stored model does not change.

        They can then be scored, recommended, and named in filters and histories. The model must be one that reads
        items' text or attributes, such as hybrid, content or sasrec. After an error, it is as it was.

        Args:
            items: A file's path, a polars, pandas or Arrow table, or a list of dicts. It has the columns of the
                source's items, and may have `tags` and `vector`. Ids that the model has are skipped with a warning.
        """
        with _CHANGING_ITEMS, as_file(items) as path:
            before = self._loaded
            self._loaded = after = before.with_items(path)
        ids: list[str] = after.serving.items["item_id"][len(before.serving.items) :].to_pylist()
        return ids

    @public
    def export_vectors(self, out: StrPath) -> Path:
        """Write the vectors whose dot products rank the items as `recommend` does, and return their folder.

        It holds users.parquet and items.parquet, by id, and seen.parquet with the pairs that `recommend` leaves out.
        A model whose score is not a dot product raises RecmillError.

        Args:
            out: A new or empty folder.
        """
        from recmodels.serving.vectors import write_vectors

        folder = check_output_folder(out)
        with writing_folder(folder) as temporary:
            write_vectors(self._loaded.serving, temporary, origin_of(self.path))
            record_copy(self.path, "an export of vectors", folder)
        return folder

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)


@public
def load_model(
    model: StrPath,
    *,
    data_dir: StrPath | None = None,
    device: str = "cpu",
    dataset: StrPath | None = None,
    text_model: StrPath | None = None,
    trust_code: bool = False,
    module: "nn.Module | None" = None,
) -> Model:
    """Load a stored model.

    Args:
        model: What `train` returned, a folder, a key, or "RECIPE:MODEL" for the latest.
        data_dir: The data directory, as in `prepare`.
        device: Where it scores: "auto", "cpu" or "cuda".
        dataset: A later dataset, or a recipe's name for its latest, whose users, histories and items are served in
            place of those that the model was trained with. Or the model's own, if that is not in the store: described
            users, new items and gmcf's matches need it.
        text_model: The folder that was the dataset's text.model, if it has moved. New items and free text need it.
        trust_code: Whether to import the class that the folder names, or to unpickle the module that it holds. A
            built-in model and an installed entry point need no trust.
        module: For a folder that the result of `fit` saved, a module to load the weights into. It needs no trust.

    Example:
        >>> model = recmill.load_model(recmill.train("shop/recipe.toml", model="mf"))
        >>> model.recommend("1", top=2).columns
        ['rank', 'item_id', 'title', 'score']
    """
    from flows.runtime.loaded_model import LoadedModel
    from recmodels.data.serialization import load_recommender
    from recmodels.nn.device import choose_device
    from recmodels.serving.model import ServingModel

    if module is not None:
        check_module(module)
    directory = data_directory(data_dir)
    folder = find_model(os.fspath(model), directory, trust_code)
    folder.warn_if_source_changed(ModelCatalog(directory / STORE))
    recommender = load_recommender(folder.path, choose_device(check_device(device)), folder.is_trusted, module)
    given = os.fspath(dataset) if dataset else None
    later = find_later_dataset(folder, directory, given)
    find_dataset = partial(find_dataset_of, folder, directory, None if later else given)
    loaded = LoadedModel(ServingModel(recommender, folder.path), find_dataset, device, optional_path(text_model))
    return Model(folder.path, folder.name, loaded.with_events_of(later.path) if later else loaded)


def check_module(module: object) -> None:
    """Refuse an argument that is not an instance of a torch module."""
    from torch import nn

    if not isinstance(module, nn.Module):
        raise RecmillError(
            f"module cannot be {repr(module)[:60]}.\n"
            "Give an instance of torch.nn.Module. A Recommender class is trained with recmill.train."
        )
