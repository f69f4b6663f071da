"""Each user's list of items, stored end to end like the rows of a sparse matrix."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.nn.ragged import concat_ranges

UNKNOWN_USER = -1
# An event without a time counts as the oldest.
NO_TIME = torch.iinfo(torch.int64).min


# Tensors cannot be compared as a whole, so histories are equal, and hashed, by identity.
@dataclass(frozen=True, eq=False)
class Histories:
    """The items of some users. Those of the user in position n are `items[offsets[n] : offsets[n + 1]]`.

    Example:
        >>> histories = Histories.from_pairs(torch.tensor([2, 0, 2]), torch.tensor([7, 5, 1]), n_users=3)
        >>> histories[2].tolist(), histories.lengths.tolist()
        ([7, 1], [1, 0, 2])
    """

    # (users,) user indexes. A user whom the model does not know, such as a visitor with a session, is UNKNOWN_USER.
    users: Tensor
    # (users + 1,)
    offsets: Tensor
    # (pairs,) item indexes.
    items: Tensor
    # The (pairs,) weights of the events. Without them, each counts as 1.
    weights: Tensor | None = None
    # Their (pairs,) Unix seconds, if the dataset has times. An event without one has NO_TIME.
    timestamps: Tensor | None = None
    # A (pairs,) mask of the events that evaluation counts, such as purchases among views. Without it, all count.
    is_target: Tensor | None = None

    @classmethod
    def from_pairs(
        cls,
        user: Tensor,
        item: Tensor,
        n_users: int,
        weights: Tensor | None = None,
        timestamps: Tensor | None = None,
        is_target: Tensor | None = None,
    ) -> Self:
        """Group (pairs,) tensors by user, keeping their order. User n is then in position n."""
        offsets = _offsets(torch.bincount(user, minlength=n_users))
        order = slice(None) if (user[1:] >= user[:-1]).all() else user.argsort(stable=True)
        return cls(torch.arange(n_users), offsets, item[order], *_take(order, weights, timestamps, is_target))

    def __len__(self) -> int:
        return self.users.shape[0]

    def __getitem__(self, position: int) -> Tensor:
        return self.items[self.offsets[position] : self.offsets[position + 1]]

    @property
    def lengths(self) -> Tensor:
        """The (users,) number of items of each user."""
        return self.offsets.diff()

    @property
    def rows(self) -> Tensor:
        """The (pairs,) position of each event's user."""
        if len(self) == 1:
            return torch.zeros_like(self.items, dtype=torch.int64)
        return torch.repeat_interleave(self.lengths)

    @property
    def steps_from_end(self) -> Tensor:
        """The (pairs,) number of later events in the same history, which is 0 for each user's last."""
        if len(self) == 1:
            return torch.arange(len(self.items) - 1, -1, -1)
        return self.offsets[1:][self.rows] - 1 - torch.arange(len(self.items))

    def select(self, positions: Tensor) -> Self:
        """Return the histories in these positions."""
        if len(positions) == 1:
            # A request selects its one history several times, and needs few of the operations below.
            start, end = self.offsets.narrow(0, int(positions), 2).tolist()
            return self._with_events(self.users[positions], torch.tensor([0, end - start]), torch.arange(start, end))
        starts = self.offsets[positions]
        lengths = self.offsets[positions + 1] - starts
        entries, _ = concat_ranges(starts, lengths)
        return self._with_events(self.users[positions], _offsets(lengths), entries)

    def filter(self, is_kept: Tensor) -> Self:
        """Return the same users with only the events that a (pairs,) mask picks."""
        return self._with_events(self.users, _offsets(is_kept)[self.offsets], is_kept)

    def targets(self) -> Self:
        """Return the same users with only the events that evaluation counts."""
        return self if self.is_target is None else self.filter(self.is_target)

    def to_dense(self, n_items: int) -> Tensor:
        """Return a boolean (users, items) tensor that is true for each user's items."""
        dense = torch.zeros(len(self), n_items, dtype=torch.bool)
        dense[self.rows, self.items] = True
        return dense

    def _with_events(self, users: Tensor, offsets: Tensor, index: Tensor) -> Self:
        optional = _take(index, self.weights, self.timestamps, self.is_target)
        return type(self)(users, offsets, self.items[index].long(), *optional)


def _offsets(lengths: Tensor) -> Tensor:
    return pad(lengths.cumsum(0), (1, 0))


def _take(index: Tensor | slice, *columns: Tensor | None) -> list[Tensor | None]:
    return [None if column is None else column[index] for column in columns]
