"""Laying histories of any length into windows of one length, for training and for scoring."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.nn.device import to_device
from recmodels.nn.ragged import concat_ranges, gather


@dataclass(frozen=True)
class EventStream:
    """One epoch's events: all histories end to end. Every field is an (events,) tensor on the CPU."""

    items: Tensor
    # The number of events before each one in its history.
    n_earlier: Tensor
    weights: Tensor | None

    @classmethod
    def draw(cls, histories: Histories, shuffle: bool) -> Self:
        """Put the users in a random order, and with `shuffle` also the events of each."""
        histories = histories.select(torch.randperm(len(histories)))
        rows = histories.rows
        order = (rows + torch.rand(len(rows), dtype=torch.float64)).argsort() if shuffle else slice(None)
        weights = None if histories.weights is None else histories.weights[order]
        return cls(histories.items[order], torch.arange(len(rows)) - histories.offsets[rows], weights)

    def windows(self, length: int) -> Tensor:
        """Cut the events that have a next one into windows, and return their (windows, length) positions.

        The cuts ignore where histories end, so nothing is padded, and a history is cut elsewhere in every epoch. The
        last window is filled up from the start of the stream, and the windows come in a random order.
        """
        inputs = self.n_earlier[1:].nonzero().flatten()
        length = min(length, len(inputs))
        windows = torch.cat([inputs, inputs[: -len(inputs) % length]]).view(-1, length)
        return windows[torch.randperm(len(windows))]

    def is_seen(self, positions: Tensor, candidates: Tensor, n_items: int, like: Tensor) -> Tensor:
        """Tell which candidates a user has had up to an event, in the whole history and not only in its window.

        Args:
            positions: The (rows,) positions of the events.
            candidates: The (candidates,) items, which may repeat.
            n_items: The size of the catalogue.
            like: A tensor on the device that the result should be on.

        Returns:
            A (rows, candidates) tensor of 1.0 for seen and 0.0 for unseen.
        """
        n_earlier = self.n_earlier[positions]
        starts, history = (positions - n_earlier).unique(return_inverse=True)
        lengths = torch.zeros_like(starts).scatter_reduce_(0, history, n_earlier + 1, "amax")
        events, owner = concat_ranges(starts, lengths)
        # The items that are no candidates share a spare column.
        width = len(candidates) + 1
        column = torch.full((n_items,), width - 1)
        column[candidates] = torch.arange(width - 1)
        first_step = torch.full((len(starts) * width,), torch.inf)
        first_step.scatter_reduce_(
            0, owner * width + column[self.items[events]], self.n_earlier[events].float(), "amin"
        )
        first_step = first_step.view(-1, width).gather(1, column[candidates].expand(len(starts), -1))
        return gather(to_device(like, first_step), history).le_(to_device(like, n_earlier.float())[:, None])


def pack_latest(histories: Histories, max_length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Pack the latest events of each history into windows, without cutting any. No history may be empty.

    Returns:
        The (windows, length) items, the (windows, length) number of events before each in its history, and the
        (histories,) slot of each last event. A spare slot holds item 0 as a history of its own.

    Example:
        >>> histories = Histories.from_pairs(torch.tensor([0, 0, 0, 0, 1, 2]), torch.tensor([4, 5, 6, 7, 8, 9]), 3)
        >>> [part.tolist() for part in pack_latest(histories, 3)]
        [[[5, 6, 7], [8, 9, 0]], [[0, 1, 2], [0, 0, 0]], [2, 3, 4]]
    """
    lengths = histories.lengths.clamp(max=max_length)
    length, starts, end = int(lengths.max()), [], 0
    for size in lengths.tolist():
        room = -end % length
        starts.append(end if size <= room else end + room)
        end = starts[-1] + size
    first_slots = torch.tensor(starts)
    slots, owner = concat_ranges(first_slots, lengths)
    events, _ = concat_ranges(histories.offsets[1:] - lengths, lengths)
    items, n_earlier = torch.zeros(2, end + -end % length, dtype=torch.int64)
    items[slots], n_earlier[slots] = histories.items[events].long(), slots - first_slots[owner]
    return items.view(-1, length), n_earlier.view(-1, length), first_slots + lengths - 1
