"""A fitted recommender with its id maps, which scores and recommends by the source's own ids."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.dataset_folder import ITEMS, SEEN, USERS
from recmodels.data.histories import Histories
from recmodels.data.model_folder import HISTORIES
from recmodels.data.serialization import read_histories
from recmodels.data.tables import index_in, read_table
from recmodels.errors import ModelError
from recmodels.recommender import Recommender
from recmodels.serving.ranking import Ranking, predict_pairs, score_blocks, to_predictions, top_k

ROWS_PER_GROUP = 1 << 16
LIST_SCHEMA = pa.schema({"rank": pa.int32(), "item_id": pa.string(), "title": pa.string(), "score": pa.float32()})
ALL_LISTS_SCHEMA = LIST_SCHEMA.insert(0, pa.field("user_id", pa.string()))


class ServingModel:
    """A recommender that is ready to answer requests.

    Args:
        recommender: The fitted model.
        tables: The folder with its users, items and seen pairs, which is its model folder or its dataset.
    """

    def __init__(self, recommender: Recommender, tables: Path) -> None:
        self.recommender, self._tables = recommender, tables
        self._users, self._items = read_table(tables / USERS), read_table(tables / ITEMS)

    def indexes(self, side: str, ids: Iterable[object]) -> Tensor:
        """Return the indexes of ids, where `side` is "user" or "item". An unknown id is an error."""
        texts = pa.chunked_array([[str(one) for one in ids]], pa.string())
        known = self._users["user_id"] if side == "user" else self._items["item_id"]
        found = index_in(texts, known)
        if (found < 0).any():
            raise ModelError(
                f"The model has no {side} {texts[int(found.argmin())].as_py()!r}.\nIts {side}s have ids such as "
                f"{known[0].as_py()!r}, and the recipe's filter may have dropped some."
            )
        return found

    def predict(self, user_ids: Iterable[object], item_ids: Iterable[object]) -> NDArray[np.float64]:
        """Return the probability or rating of each pair."""
        users, items = self.indexes("user", user_ids), self.indexes("item", item_ids)
        if len(users) != len(items):
            raise ModelError(f"There are {len(users)} users and {len(items)} items.\nGive one of each for every pair.")
        return predict_pairs(self.recommender, users, items) if len(users) else np.zeros(0)

    def recommend(self, user_id: object, top: int) -> pa.Table:
        """Return the best items that a known user has not seen."""
        [(_, ranking)] = self._rank(self.indexes("user", [user_id]), top)
        return self._to_table(ranking.rank, ranking.item, ranking.score)

    def recommend_for_new_user(self, similar_users: Tensor, preferred_items: Tensor, top: int) -> pa.Table:
        """Rank by the mean score of similar known users, with the preferred items ahead of all others."""
        blocks = score_blocks(self.recommender, self._histories, similar_users, "recommending")
        total = torch.stack([scores.double().sum(dim=0) for _, scores in blocks]).sum(dim=0, keepdim=True)
        scores = total / len(similar_users)
        is_preferred = torch.zeros(scores.shape[1], dtype=torch.bool).index_fill(0, preferred_items, True)
        items = torch.cat([top_k(scores, top, ~is_preferred).item, top_k(scores, top, is_preferred).item])[:top]
        return self._to_table(torch.arange(len(items)), items, scores[0, items])

    def write_all(self, path: Path, top: int) -> int:
        """Write every user's list to a Parquet file, and return the number of rows."""
        written = 0
        with pq.ParquetWriter(path, ALL_LISTS_SCHEMA, compression="zstd") as writer:
            for users, ranks, items, scores in self._row_groups(top):
                ids = self._users["user_id"].take(users.numpy()).cast(pa.string())
                writer.write_table(self._to_table(ranks, items, scores).add_column(0, "user_id", ids))
                written += len(ids)
        return written

    def _row_groups(self, top: int) -> Iterator[list[Tensor]]:
        """Yield the (rows,) users, ranks, items and scores of everyone's lists. The next group overwrites them."""
        # Small tensors that outlived each block's large ones would fragment the heap, by gigabytes over many users.
        dtypes = (torch.int64, torch.int64, torch.int64, torch.float64)
        buffers, filled = [torch.empty(ROWS_PER_GROUP, dtype=dtype) for dtype in dtypes], 0
        for users, ranking in self._rank(torch.arange(len(self._users)), top):
            columns, count = [users[ranking.row], ranking.rank, ranking.item, ranking.score], len(ranking.row)
            if filled and filled + count > ROWS_PER_GROUP:
                yield [buffer[:filled] for buffer in buffers]
                filled = 0
            if count > ROWS_PER_GROUP:
                yield columns
                continue
            for buffer, column in zip(buffers, columns, strict=True):
                buffer[filled : filled + count] = column
            filled += count
        if filled:
            yield [buffer[:filled] for buffer in buffers]

    def _rank(self, users: Tensor, top: int) -> Iterator[tuple[Tensor, Ranking]]:
        """Yield the users in blocks, each with the top items that its users have not seen."""
        for block, scores in score_blocks(self.recommender, self._histories, users, "recommending"):
            yield block, top_k(scores, top, self._seen.select(block))

    def _to_table(self, ranks: Tensor, items: Tensor, scores: Tensor) -> pa.Table:
        rows = self._items.take(items.numpy())
        columns = [ranks.numpy() + 1, rows["item_id"], rows["title"], to_predictions(self.recommender, scores)]
        return pa.table(columns, LIST_SCHEMA.names).cast(LIST_SCHEMA)

    @cached_property
    def _seen(self) -> Histories:
        return read_histories(self._tables / SEEN, len(self._users))

    @cached_property
    def _histories(self) -> Histories:
        # A model that reads only the users of the histories can be given any lists of items.
        return (
            read_histories(self._tables / HISTORIES, len(self._users))
            if self.recommender.uses_histories
            else self._seen
        )
