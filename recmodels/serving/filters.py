"""What a request allows in its lists."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from recmodels.serving.ranking import GroupCaps


@dataclass(frozen=True)
class ItemFilter:
    """Which items may be recommended. It applies before the top k is taken."""

    # These two hold the source's ids. If `only` is not None, no other item is listed.
    only: Sequence[object] | None = None
    exclude: Sequence[object] | None = None
    # Whether a user's own items may be listed. If it is None, they may where the model has learned repeat purchases.
    include_seen: bool | None = None
    # An (items,) mask of the items that meet the request's condition.
    matching: Tensor | None = None
    caps: GroupCaps | None = None


NO_FILTER = ItemFilter()
