"""The users whom a model serves, with their events: those that it was trained with, or those of a later dataset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recmodels.data.dataset import load_dataset
from recmodels.data.dataset_folder import ITEMS, SEEN, USERS, read_manifest
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.data.model_folder import HISTORIES
from recmodels.data.serialization import read_histories
from recmodels.data.tables import index_in, read_table
from recmodels.errors import ModelError
from recmodels.recommender import Recommender
from recmodels.settings import Settings


class IdIndex:
    """Finds the positions of the source's ids. Its hash table is built once, at the first request."""

    def __init__(self, ids: pa.ChunkedArray) -> None:
        self.ids = ids

    def find(self, ids: Iterable[object]) -> Tensor:
        """Return the (ids,) position of each id, or -1 where it is unknown. Ids are compared as text."""
        return torch.from_numpy(np.fromiter(map(self._positions.get, map(str, ids), repeat(-1)), np.int64))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.ids.to_pylist(), range(len(self.ids)), strict=True))


@dataclass(frozen=True)
class Users:
    """Some users in order. Their events are read when they are first asked for, and have the model's indexes."""

    index: IdIndex
    # The items that each user's list leaves out.
    seen: Callable[[], Histories]
    # What the model is given of each user.
    histories: Callable[[], Histories]

    def __len__(self) -> int:
        return len(self.index.ids)

    def pick(self, ids: Sequence[str]) -> "Users":
        """Return the users with these ids, and only what they have seen. An unknown one has seen nothing."""
        seen, positions = self.seen(), self.index.find(ids)
        is_known = positions >= 0
        found = seen.select(positions[is_known])
        picked = Histories.from_pairs(is_known.nonzero().flatten()[found.rows], found.items, len(ids))
        return Users(IdIndex(pa.chunked_array([ids], pa.string())), lambda: picked, lambda: picked)


_NO_EVENTS = Histories(torch.arange(0), torch.tensor([0]), torch.arange(0))
NO_USERS = Users(IdIndex(pa.chunked_array([], pa.string())), lambda: _NO_EVENTS, lambda: _NO_EVENTS)


def stored_users(recommender: Recommender, folder: Path) -> Users:
    """Return the users of a model folder, or of the dataset that the model was fitted on."""
    ids = read_table(folder / USERS)["user_id"]
    seen, histories = (cache(partial(read_histories, folder / name, len(ids))) for name in (SEEN, HISTORIES))
    # A model that reads only the users of the histories can be given any lists of items.
    return Users(IdIndex(ids), seen, histories if recommender.uses_histories else seen)


def later_users(recommender: Recommender, dataset: Path, user_ids: IdIndex, item_ids: IdIndex) -> tuple[Users, Users]:
    """Translate another dataset's users by id. Events with an item that the model does not know are left out.

    Args:
        recommender: The fitted model.
        dataset: The other dataset's folder.
        user_ids: The users that the model was fitted on.
        item_ids: The model's items.

    Returns:
        The users whom the model can score, and the others: new users of a model of ids, and those whose histories
        have no item that it knows.
    """
    if (task := read_manifest(dataset)["task"]) != recommender.task.name:
        raise ModelError(
            f"The model's task is {recommender.task.name}, but the task of {dataset} is {task}.\n"
            f"Prepare the dataset with task={recommender.task.name}."
        )
    ids = read_table(dataset / USERS)["user_id"]
    user_map = index_in(ids, user_ids.ids)
    item_map = index_in(read_table(dataset / ITEMS)["item_id"], item_ids.ids)

    def translate(histories: Histories) -> Histories:
        items = item_map[histories.items]
        return replace(histories, users=user_map, items=items).filter(items >= 0)

    seen = histories = translate(read_histories(dataset / SEEN, len(ids)))
    if recommender.uses_histories:
        rows = load_dataset(dataset, Settings())
        histories = translate(rows.histories(rows.splits))
    if not recommender.scores_unknown_users:
        is_scored = user_map != UNKNOWN_USER
    elif recommender.uses_histories:
        is_scored = histories.lengths > 0
    else:
        is_scored = torch.ones(len(ids), dtype=torch.bool)

    def select(is_kept: Tensor) -> Users:
        kept = is_kept.nonzero().flatten()
        their_seen, their_histories = seen.select(kept), histories.select(kept)
        return Users(IdIndex(ids.take(kept.numpy())), lambda: their_seen, lambda: their_histories)

    return select(is_scored), select(~is_scored)
