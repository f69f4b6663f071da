"""The form in which the hybrid keeps its fitted meta-features, and two ways to evaluate them."""

from dataclasses import dataclass

import torch
from torch import Tensor

# The products of this many pairs fit in a CPU's cache.
CPU_CHUNK_PAIRS = 256


@dataclass(frozen=True)
class Factors:
    """A factorization of meta-features. Those of a pair are `(users[user] * items[item]) @ readout`.

    The shapes are (users, width), (items, width) and (width, meta-features).
    """

    users: Tensor
    items: Tensor
    readout: Tensor

    def for_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        """Compute the (pairs, meta-features) of (pairs,) users and items."""
        size = CPU_CHUNK_PAIRS if user.is_cpu else 64 * CPU_CHUNK_PAIRS
        return torch.cat(
            [
                self.users.index_select(0, users).mul_(self.items.index_select(0, items)) @ self.readout
                for users, items in zip(user.split(size), item.split(size), strict=True)
            ]
        )

    def for_all_items(self, user: Tensor) -> Tensor:
        """Compute the (meta-features, users, items) of (users,) users with every item."""
        users = self.users.index_select(0, user)
        found = users.new_zeros(self.readout.shape[1], len(users), len(self.items))
        # A meta-feature reads only one range of the columns, so its matrix product can skip all others.
        for number, is_read in enumerate((self.readout != 0).T.cpu()):
            if read := is_read.nonzero().flatten().tolist():
                columns = slice(read[0], read[-1] + 1)
                found[number] = (users[:, columns] * self.readout[columns, number]) @ self.items[:, columns].T
        return found
