"""Writing a dot-product model's vectors by id, for a nearest-neighbour index."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.data.dataset_folder import ITEMS, SEEN, USERS
from recmodels.errors import ModelError
from recmodels.progress import track
from recmodels.serving.model import ServingModel

USERS_PER_BLOCK = 2048


def write_vectors(model: ServingModel, folder: Path, metadata: Mapping[str, str]) -> None:
    """Write the items' vectors, the users' vectors, and the pairs that a user's list leaves out.

    Args:
        model: Its users get their vectors from the histories with which it recommends.
        folder: An empty folder.
        metadata: What each file records in its Parquet metadata.
    """
    blocks = torch.arange(len(model.users)).split(USERS_PER_BLOCK)
    items = _vectors(model, torch.tensor([0]))[1]

    def user_ids(users: Tensor) -> pa.ChunkedArray:
        return model.users["user_id"].take(users.numpy()).cast(pa.string())

    def user_table(users: Tensor) -> pa.Table:
        return pa.table({"user_id": user_ids(users), "vector": _to_column(_vectors(model, users)[0])})

    def seen_table(users: Tensor) -> pa.Table:
        seen = model.seen.select(users)
        return pa.table({"user_id": user_ids(users[seen.rows]), "item_id": item_ids.take(seen.items.numpy())})

    item_ids, titles = (model.items[name].cast(pa.string()) for name in ("item_id", "title"))
    item_table = pa.table({"item_id": item_ids, "title": titles, "vector": _to_column(items)})
    _write(folder / ITEMS, iter([item_table]), metadata)
    _write(folder / USERS, map(user_table, track(blocks, "exporting", "blocks of users")), metadata)
    _write(folder / SEEN, map(seen_table, blocks), metadata)


def _vectors(model: ServingModel, users: Tensor) -> tuple[Tensor, Tensor]:
    vectors = model.recommender.user_item_vectors(model.histories.select(users))
    if vectors is None:
        raise ModelError(
            "This model's score is not a dot product of a user's and an item's vector, so it has none to export.\n"
            "Train ials, mf, bpr, lightgcn, sasrec or content, or write this model's lists with recommend --all."
        )
    return vectors


def _to_column(vectors: Tensor) -> pa.FixedSizeListArray:
    """Convert a (rows, width) tensor or array to a column of float32 vectors."""
    values = torch.as_tensor(vectors).detach().cpu().float()
    return pa.FixedSizeListArray.from_arrays(values.flatten().numpy(), values.shape[1])


def _write(path: Path, tables: Iterator[pa.Table], metadata: Mapping[str, str]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema.with_metadata(metadata), compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
