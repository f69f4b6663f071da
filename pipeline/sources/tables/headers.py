"""Compare column names. Planning a run does that too, so this module imports no table library."""

import re
from functools import lru_cache


# Every column of a wide table is looked up among all the others.
@lru_cache(maxsize=1 << 16)
def header_key(name: str) -> str:
    """Normalise a column name, so that User-ID, user_id and userId compare equal."""
    return re.sub(r"[\s_.\-\"']+", "", name).casefold()
