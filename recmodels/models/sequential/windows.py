"""Laying histories of any length into windows of one length, for training and for scoring."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.nn.ragged import concat_ranges, offsets_of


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

    def find_candidates(
        self, positions: Tensor, candidates: Tensor, n_items: int, with_seen: bool
    ) -> tuple[Tensor, Tensor]:
        """Find the candidates that are an event's next item, or that the user has had up to the event.

        Args:
            positions: The (rows,) positions of the events.
            candidates: The (candidates,) items, which may repeat.
            n_items: The size of the catalogue.
            with_seen: Whether the items that the user has had count, in the whole history and not only in its window.

        Returns:
            The (pairs,) rows in ascending order, and the (pairs,) positions in `candidates`.
        """
        ends = positions + 2
        starts = positions - self.n_earlier[positions] if with_seen else positions + 1
        # The rows of one history share its events, so these are looked up once.
        distinct_starts, history = starts.unique(return_inverse=True)
        lengths = torch.zeros_like(distinct_starts).scatter_reduce_(0, history, ends - starts, "amax")
        events, _ = concat_ranges(distinct_starts, lengths)
        items, copies = self.items[events], torch.bincount(candidates, minlength=n_items)
        sorted_columns, matched = concat_ranges(offsets_of(copies)[items], copies[items])
        # The matches are in the order of the stream, so those of a row are a range of them.
        first, last = torch.searchsorted(events[matched], torch.stack([starts, ends]))
        matches, rows = concat_ranges(first, last - first)
        return rows, candidates.argsort()[sorted_columns][matches]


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
