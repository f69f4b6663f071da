"""Random generators that are the same in every process."""

import hashlib

import numpy as np


def generator(*parts: int | str) -> np.random.Generator:
    """A generator for this seed and purpose, independent of those for any other."""
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))
