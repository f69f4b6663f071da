"""Scores and recommendations from a model folder, by the source's own ids."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.dataset import positions, read_table
from recmodels.data.model_folder import DESCRIPTION, load_model
from recmodels.errors import ModelError
from recmodels.nn.device import choose_device
from recmodels.progress import track
from recmodels.settings import ITEMS, SEEN, USERS

# These bound the memory: the scores that are held at once, and the rows that wait to be written.
SCORES_AT_ONCE, ROWS_PER_GROUP = 1 << 18, 1 << 16
SCHEMA = pa.schema({"rank": pa.int32(), "item_id": pa.string(), "title": pa.string(), "score": pa.float32()})


class Recommender:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.model = load_model(folder).to(choose_device(device))
        self.description = json.loads((folder / DESCRIPTION).read_bytes())
        self._folder = folder
        self._tables = {"user": read_table(folder / USERS), "item": read_table(folder / ITEMS)}

    def indexes(self, side: str, ids: Iterable[object]) -> Tensor:
        texts = pa.chunked_array([[str(one) for one in ids]], pa.string())
        known = self._tables[side][f"{side}_id"]
        found = positions(texts, known)
        if (found < 0).any():
            raise ModelError(
                f"The model has no {side} {texts[int(found.argmin())].as_py()!r}.\nIts {side}s have ids such as "
                f"{known[0].as_py()!r}, and the recipe's filter may have dropped some."
            )
        return found

    def score(self, users: Iterable[object], items: Iterable[object]) -> NDArray[np.float64]:
        user, item = self.indexes("user", users), self.indexes("item", items)
        if len(user) != len(item):
            raise ModelError(f"There are {len(user)} users and {len(item)} items.\nGive one of each for every pair.")
        return self.model.score(user, item) if len(user) else np.zeros(0)

    def for_user(self, user_id: object, top: int) -> pa.Table:
        [(user, outputs)] = self._outputs(self.indexes("user", [user_id]))
        return self._table(outputs, _best(outputs, self._seen_by(user), top))

    def for_newcomer(self, stand_ins: Tensor, first: Tensor, top: int) -> pa.Table:
        """By the mean of these users' outputs, with the items in `first` ahead of all others."""
        outputs = sum(outputs for _, outputs in self._outputs(stand_ins)) / len(stand_ins)
        assert isinstance(outputs, Tensor)
        others = torch.ones(len(outputs)).index_fill(0, first, 0).nonzero().flatten()
        return self._table(outputs, torch.cat([_best(outputs, others, top), _best(outputs, first, top)])[:top])

    def write_all(self, path: Path, top: int) -> int:
        """Every user's, with `user_id` first. Returns the number of rows."""
        ids, written = self._tables["user"]["user_id"], 0
        with pq.ParquetWriter(path, SCHEMA.insert(0, pa.field("user_id", pa.string())), compression="zstd") as writer:
            waiting: list[pa.Table] = []
            for user, outputs in self._outputs(torch.arange(len(ids))):
                best = self._table(outputs, _best(outputs, self._seen_by(user), top))
                waiting.append(best.add_column(0, "user_id", pa.repeat(ids[user], len(best))))
                written += len(best)
                if len(waiting) * top >= ROWS_PER_GROUP or user == len(ids) - 1:
                    writer.write_table(pa.concat_tables(waiting).combine_chunks())
                    waiting = []
        return written

    def _outputs(self, users: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each user's, for all items."""
        for some in track(users.split(max(1, SCORES_AT_ONCE // self.model.features.n_items)), "recommending"):
            yield from zip(some.tolist(), self.model.over_all_items(some), strict=True)

    def _table(self, outputs: Tensor, items: Tensor) -> pa.Table:
        best = outputs[items]
        rows = self._tables["item"].take(items.numpy())
        ranks = np.arange(1, len(rows) + 1)
        return pa.table([ranks, rows["item_id"], rows["title"], self.model.as_scores(best)], SCHEMA.names).cast(SCHEMA)

    def _seen_by(self, user: int) -> Tensor:
        starts, items = self._seen
        return torch.from_numpy(items[starts[user] : starts[user + 1]].astype(np.int64))

    @cached_property
    def _seen(self) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Where each user's items start, and the items. A dataset has them sorted by user."""
        seen = read_table(self._folder / SEEN)
        users = np.arange(self.model.features.n_users + 1, dtype=np.int32)
        return np.searchsorted(seen["user_idx"].to_numpy(), users), seen["item_idx"].to_numpy()


def _best(outputs: Tensor, left_out: Tensor, top: int) -> Tensor:
    if top < 1:
        raise ModelError(f"The top {top} cannot be had.\nAsk for at least one item.")
    # Ranked before they are clamped or squeezed, which would tie the best.
    outputs, count = outputs.index_fill(0, left_out, -torch.inf), min(top, len(outputs) - len(left_out))
    # topk alone would order ties differently from one machine to the next.
    near = (outputs >= outputs.topk(max(count, 1)).values[-1]).nonzero().flatten()
    return near[outputs[near].argsort(descending=True, stable=True)[:count]]
