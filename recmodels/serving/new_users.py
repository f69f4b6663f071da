"""The order of a list for a new user who has said what they want."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recmodels.serving.ranking import GroupCaps, top_k


@dataclass(frozen=True)
class ItemOrder:
    """Ranks by some scores, but gives a share of the places to the items that are on a subject.

    Example:
        >>> is_on_subject = torch.tensor([False, False, False, True, True])
        >>> ItemOrder(torch.tensor([5.0, 4.0, 3.0, 2.0, 1.0]), is_on_subject, stride=2).top_items(5, None)
        tensor([3, 0, 4, 1, 2])
    """

    # Both are (items,).
    scores: Tensor
    is_on_subject: Tensor
    # Of the first n items, at least n / stride are on the subject, for as long as there are such items.
    stride: int

    def top_items(self, top: int, candidates: Tensor | None, caps: GroupCaps | None = None) -> Tensor:
        """Return the first `top` items among an (items,) mask of candidates, or among all, that fit under the caps."""
        if caps:
            whole = self.top_items(len(self.scores), candidates)
            by_place = torch.zeros(1, len(self.scores), dtype=torch.float64)
            by_place[0, whole] = -torch.arange(len(whole), dtype=torch.float64)
            return top_k(by_place, top, candidates=candidates, caps=caps).item
        best, on_subject = (
            iter(top_k(self.scores[None], top, excluded, candidates=candidates).item.tolist())
            for excluded in (None, ~self.is_on_subject)
        )
        is_on_subject, n_on_subject = self.is_on_subject.tolist(), 0
        listed: dict[int, None] = {}
        while len(listed) < top:
            queues = (on_subject, best) if n_on_subject * self.stride <= len(listed) else (best,)
            if (item := next((item for queue in queues for item in queue if item not in listed), None)) is None:
                break
            listed[item] = None
            n_on_subject += is_on_subject[item]
        return torch.tensor(list(listed), dtype=torch.int64)
