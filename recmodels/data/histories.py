"""Each user's list of items, stored end to end like the rows of a sparse matrix."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.nn.ragged import concat_ranges


@dataclass(frozen=True)
class Histories:
    """The items of some users. Those of the user in position n are `items[offsets[n] : offsets[n + 1]]`.

    Example:
        >>> histories = Histories.from_pairs(torch.tensor([2, 0, 2]), torch.tensor([7, 5, 1]), n_users=3)
        >>> histories[2].tolist(), histories.lengths.tolist()
        ([7, 1], [1, 0, 2])
    """

    # (users,) user indexes.
    users: Tensor
    # (users + 1,)
    offsets: Tensor
    # (pairs,) item indexes.
    items: Tensor

    @classmethod
    def from_pairs(cls, user: Tensor, item: Tensor, n_users: int) -> Self:
        """Group (pairs,) tensors by user, keeping their order. User n is then in position n."""
        offsets = pad(torch.bincount(user, minlength=n_users).cumsum(0), (1, 0))
        is_sorted = bool((user[1:] >= user[:-1]).all())
        return cls(torch.arange(n_users), offsets, item if is_sorted else item[user.argsort(stable=True)])

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, position: int) -> Tensor:
        return self.items[self.offsets[position] : self.offsets[position + 1]]

    @property
    def lengths(self) -> Tensor:
        """The (users,) number of items of each user."""
        return self.offsets.diff()

    def select(self, positions: Tensor) -> Self:
        """Return the histories in these positions."""
        starts = self.offsets[positions]
        lengths = self.offsets[positions + 1] - starts
        entries, _ = concat_ranges(starts, lengths)
        return type(self)(self.users[positions], pad(lengths.cumsum(0), (1, 0)), self.items[entries].long())

    def to_dense(self, n_items: int) -> Tensor:
        """Return a boolean (users, items) tensor that is true for each user's items."""
        dense = torch.zeros(len(self), n_items, dtype=torch.bool)
        dense[torch.repeat_interleave(self.lengths), self.items] = True
        return dense
