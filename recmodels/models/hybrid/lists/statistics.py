"""What is counted once from the events, and looked up for each candidate."""

from dataclasses import replace

import torch
from torch import Tensor

from recmodels.data.histories import NO_TIME, Histories
from recmodels.models.linear.chebycf import SVD_ITERATIONS, low_pass_rank_for
from recmodels.nn.interaction_matrix import interaction_matrix, scale_by_degree
from recmodels.nn.linear_algebra import truncated_svd

# How far apart two events of a history are, for each count of item pairs. A negative lag counts them backwards.
TRANSITION_LAGS = {"next": (1,), "soon": (2, 3, 4), "before": (-1, -2, -3)}
# An item's recent events are counted with these half-lives, as shares of the time that the events span.
HALF_LIVES = (1 / 8, 1 / 32, 1 / 128)


def count_statistics(
    histories: Histories, n_items: int, is_in_order: bool, device: torch.device, max_rank: int = 256
) -> dict[str, Tensor]:
    """Return these tensors, of which all but the first three exist only for histories whose order matters.

    - degree and audience, each (items,): an item's number of users, and their mean log number of items.
    - low_frequencies (items, rank): the leading singular vectors of the normalised interaction matrix.
    - NAME_pairs and NAME_counts for each of TRANSITION_LAGS: sorted values of `item * n_items + other`, and counts.
    - If there are times: trends (items, half-lives), the (items,) age and idle time, and the scalars end and span.
    """
    matrix = interaction_matrix(histories, n_items, device)
    degree = matrix.T.row_sums(matrix.value)
    rank = min(max_rank, low_pass_rank_for(len(matrix.value)))
    statistics = {
        "degree": degree,
        "audience": matrix.T.row_sums(matrix.row_counts().log1p()[matrix.row] * matrix.value) / degree.clamp(min=1e-9),
        "low_frequencies": truncated_svd(scale_by_degree(matrix, 0.5, 0.5), rank, SVD_ITERATIONS)[2],
    }
    if is_in_order:
        statistics |= _transitions(histories, n_items)
        if histories.timestamps is not None:
            statistics |= _times(histories.items, histories.timestamps, n_items)
    return {name: tensor.to(device) for name, tensor in statistics.items()}


def _transitions(histories: Histories, n_items: int) -> dict[str, Tensor]:
    statistics, n_later = {}, histories.steps_from_end
    for name, lags in TRANSITION_LAGS.items():
        # One pair beyond all others ends the table, so that a search always lands on an entry.
        pairs = [torch.tensor([n_items**2])]
        for lag in lags:
            first = (n_later >= abs(lag)).nonzero().flatten()
            earlier, later = histories.items[first], histories.items[first + abs(lag)]
            pairs.append(earlier * n_items + later if lag > 0 else later * n_items + earlier)
        statistics[f"{name}_pairs"], counts = torch.cat(pairs).unique(return_counts=True)
        statistics[f"{name}_counts"] = counts.float()
    return statistics


def decayed(histories: Histories, half_life: float) -> Histories:
    """Weigh the events by their age alone. The half-life is a share of the time that they span."""
    assert histories.timestamps is not None
    ages = relative_ages(histories.timestamps, *_end_and_span(histories.timestamps))
    return replace(histories, weights=0.5 ** (ages / half_life))


def _end_and_span(timestamps: Tensor) -> tuple[Tensor, Tensor]:
    end = timestamps.max()
    seconds = (end - timestamps[timestamps != NO_TIME]).double()
    # A few wrong dates, such as the year 1970, must not stretch the scale.
    return end, 2 * seconds.median().clamp(min=1) if len(seconds) else torch.ones(())


def _times(items: Tensor, timestamps: Tensor, n_items: int) -> dict[str, Tensor]:
    end, span = _end_and_span(timestamps)
    ages = relative_ages(timestamps, end, span)
    trends = [torch.bincount(items, 0.5 ** (ages / half_life), n_items) for half_life in HALF_LIVES]
    return {
        "end": end,
        "span": span,
        # Each is scaled as if the average item had one recent event, so that a busy season changes nothing.
        "trends": torch.stack([trend / trend.mean().clamp(min=1e-9) for trend in trends], dim=1).float(),
        "age": torch.zeros(n_items).scatter_reduce(0, items, ages, "amax", include_self=False),
        "idle": torch.ones(n_items).scatter_reduce(0, items, ages, "amin", include_self=False),
    }


def relative_ages(timestamps: Tensor, end: Tensor, span: Tensor) -> Tensor:
    """Return how long before `end` each time is, as a share of `span` from 0 to 1. A missing time is the oldest."""
    return ((end.double() - timestamps.double()) / span).clamp(0, 1).float()
