"""What a request allows in its lists. Importing it does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ItemFilter:
    """Which items may be recommended, by the source's ids. It applies before the top k is taken."""

    # If it is not None, no other item is listed.
    only: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    # Whether a user's own items may be listed.
    include_seen: bool = False


UNSEEN_ITEMS = ItemFilter()
