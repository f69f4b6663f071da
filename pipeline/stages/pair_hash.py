"""A pair's split as a function of its two ids and the seed, and of nothing else in the data."""

import hashlib

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from pipeline.config.recipe import Split
from pipeline.config.schema import SIDES, TEST, TRAIN, VALID
from pipeline.stages import tables
from pipeline.store.stage import BuildContext

SPLIT_NAMES = (TEST, VALID, TRAIN)


class PairHash:
    """Changing this moves pairs between the splits of every scheduled run. polars' own hash varies by version."""

    def __init__(self, user_ids: pl.Series, item_ids: pl.Series, split: Split, seed: int) -> None:
        self._users, self._items = _id_hashes(user_ids, f"{seed} user"), _id_hashes(item_ids, f"{seed} item")
        self._bounds = np.array([split.test, split.test + split.valid])

    @classmethod
    def of_indexes(cls, context: BuildContext, split: Split, seed: int) -> "PairHash":
        user_ids, item_ids = (tables.read(context, side.index)[side.id] for side in SIDES)
        return cls(user_ids, item_ids, split, seed)

    def splits(self, users: ArrayLike, items: ArrayLike) -> NDArray[np.intp]:
        """For each pair of indexes, a position in SPLIT_NAMES."""
        mixed = self._users[np.asarray(users)] ^ self._items[np.asarray(items)]
        # SplitMix64's finaliser.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return np.asarray(np.searchsorted(self._bounds, (mixed >> np.uint64(11)) / 2.0**53, side="right"))


def _id_hashes(ids: pl.Series, salt: str) -> NDArray[np.uint64]:
    digests = b"".join(hashlib.blake2b(f"{salt} {name}".encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(digests, "<u8")
