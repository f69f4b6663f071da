"""A dataset and a model as the Python API hands them out. Libraries are imported by the method that needs them."""

import copy
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flows.plan import training_errors
from flows.result import Metrics
from pipeline.config.schema import ITEMS, USERS
from pipeline.errors import RecmillError
from pipeline.store.artifact import Artifact

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    import pyarrow as pa
    from numpy.typing import NDArray
    from torch import nn

    from recmodels.data.batches import Batches


class Dataset:
    """From `open_dataset`. Tables are named as their files are, without .parquet."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self.path: Path = artifact.path
        self.manifest: dict[str, Any] = copy.deepcopy(dict(artifact.manifest))
        self.task: Literal["labels", "ratings"] = self.manifest["task"]
        self.n_users: int = self.manifest["rows"][USERS.table.file]
        self.n_items: int = self.manifest["rows"][ITEMS.table.file]

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def polars(self, table: str = "interactions") -> "pl.DataFrame":
        from pipeline.inspection.tables import read_table

        return read_table(self._artifact, f"{table}.parquet")

    def arrow(self, table: str = "interactions") -> "pa.Table":
        import pyarrow.parquet as pq

        from pipeline.inspection.tables import table_path

        return pq.read_table(table_path(self._artifact, f"{table}.parquet"))

    def batches(
        self,
        split: Literal["train", "valid", "test"] = "train",
        *,
        batch_size: int = 1024,
        shuffle: bool | None = None,
        seed: int = 0,
    ) -> "Batches":
        """Dicts of row_id, user_idx, item_idx, and label or rating. By default, only training rows are shuffled.

        Iterate over it, or give it to DataLoader(batch_size=None). Call its set_epoch before each epoch.
        """
        from recmodels.data.batches import Batches

        with training_errors():
            return Batches(self.path, split, batch_size, split == "train" if shuffle is None else shuffle, seed)

    def embedding(
        self,
        of: Literal["tags", "users", "items"] = "tags",
        *,
        encoder: Literal["bert", "word2vec"] | None = None,
        freeze: bool = True,
    ) -> "nn.Embedding":
        """Row n is that user_idx or item_idx, or that row of the encoder's table of tags. BERT is the default."""
        import torch

        from pipeline.inspection.tables import choose_encoder, vector_matrix

        if of not in ("tags", "users", "items"):
            raise RecmillError(f"There are no vectors of {of!r}.\nChoose tags, users or items.")
        vectors = vector_matrix(self.polars(f"embeddings/{choose_encoder(self._artifact, encoder)}/{of}"))
        embedding: nn.Embedding = torch.nn.Embedding.from_pretrained(torch.from_numpy(vectors), freeze=freeze)
        return embedding


class Model:
    """From `load_model`. Ids are the source's own, as text or as whole numbers."""

    def __init__(self, folder: Path, device: str) -> None:
        from recmodels.serving.model import Recommender

        with training_errors():
            self._recommender = Recommender(folder, device)
        self.path: Path = folder
        self.name: str = self._recommender.description["model"]
        self.metrics: Metrics = json.loads((folder / "metrics.json").read_bytes())["metrics"]

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def score(self, user_ids: Iterable[str | int], item_ids: Iterable[str | int]) -> "NDArray[np.float64]":
        """For each pair, a probability or a rating."""
        if isinstance(user_ids, str | int) or isinstance(item_ids, str | int):
            raise RecmillError("score takes two lists of ids.\nFor one pair, write score([user], [item]).")
        with training_errors():
            return self._recommender.score(user_ids, item_ids)

    def recommend(self, user_id: str | int, *, top: int = 10) -> "pl.DataFrame":
        """rank, item_id, title and score of the best items that the user has not seen."""
        import polars as pl

        with training_errors():
            return pl.DataFrame(self._recommender.for_user(user_id, top))
