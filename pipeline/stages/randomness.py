"""Create random generators that give the same numbers in every process."""

import hashlib

import numpy as np


def generator(*parts: int | str) -> np.random.Generator:
    """Return a generator seeded by `parts`, such as a seed and a purpose. Different parts give independent streams."""
    digest = hashlib.sha256("\0".join(map(str, parts)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))
