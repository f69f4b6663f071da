"""Assign a pair to a split from its two ids and the seed alone, so that it keeps its split as the data grows."""

import hashlib

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from pipeline.config.schema import SIDES, TEST, TRAIN, VALID
from pipeline.stages import tables
from pipeline.stages.split.stage import SplitSettings
from pipeline.store.stage import BuildContext

SPLIT_NAMES = (TEST, VALID, TRAIN)


class PairHash:
    """This hash maps user-item pairs to splits.

    Changing it would move pairs between the splits of every scheduled run. polars' own hash varies by version.
    """

    def __init__(self, user_ids: pl.Series, item_ids: pl.Series, split: SplitSettings, seed: int) -> None:
        self._users, self._items = _id_hashes(user_ids, f"{seed} user"), _id_hashes(item_ids, f"{seed} item")
        self._bounds = np.array([split.test, split.test + split.valid])

    @classmethod
    def from_context(cls, context: BuildContext, split: SplitSettings, seed: int) -> "PairHash":
        """Build the hash from the user and item indexes among a stage's inputs."""
        user_ids, item_ids = (tables.read(context, side.index)[side.id] for side in SIDES)
        return cls(user_ids, item_ids, split, seed)

    def splits(self, users: ArrayLike, items: ArrayLike) -> NDArray[np.intp]:
        """Return each pair's position in SPLIT_NAMES. `users` and `items` are indexes that broadcast to (pairs,)."""
        mixed = self._users[np.asarray(users)] ^ self._items[np.asarray(items)]
        # SplitMix64's finaliser makes the XOR of the two hashes look independent across pairs.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return np.asarray(np.searchsorted(self._bounds, (mixed >> np.uint64(11)) / 2.0**53, side="right"))


def _id_hashes(ids: pl.Series, salt: str) -> NDArray[np.uint64]:
    digests = b"".join(hashlib.blake2b(f"{salt} {name}".encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(digests, "<u8")
