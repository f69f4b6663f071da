"""The features of a candidate that are not a base model's score. Each is a (users, candidates) tensor."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from recmodels.data.histories import Histories
from recmodels.models.hybrid.lists.statistics import HALF_LIVES, TRANSITION_LAGS, relative_ages
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix

Named = Iterator[tuple[str, Tensor]]
# The low frequencies are split into bands at these ranks, so that the ranker can learn its own graph filter.
BAND_EDGES = (0, 2, 6, 16, 40, 100, 256)
# The power of an item's degree that the graph's signals are scaled by.
DEGREE_POWER = 0.35
# A candidate is compared with at most this many of a history's latest items.
MAX_COMPARED = 200
# Users with histories of a similar length are compared in groups of this many, so that little padding is needed.
GROUP_USERS = 32
SIMILARITY_DECAY = 0.8


def count_features(statistics: Mapping[str, Tensor], matrix: SparseMatrix, candidates: Tensor) -> Named:
    """Describe the popularity of the candidates, and of the histories in a (users, items) matrix."""
    degree, lengths = statistics["degree"], matrix.row_counts().float()
    yield "popularity", degree[candidates].log1p()
    yield "audience", statistics["audience"][candidates]
    yield "history length", lengths.log1p()[:, None]
    yield "history popularity", (matrix.row_sums(degree[matrix.column].log1p()) / lengths.clamp(min=1))[:, None]


def band_features(statistics: Mapping[str, Tensor], matrix: SparseMatrix, candidates: Tensor) -> Named:
    """Reconstruct the histories in a (users, items) matrix from each band of the graph's low frequencies."""
    basis, scale = statistics["low_frequencies"], statistics["degree"].clamp(min=1) ** DEGREE_POWER
    spectrum = CsrMatrix.from_coordinates(matrix.with_values(matrix.value / scale[matrix.column])) @ basis
    rank, edges = torch.arange(basis.shape[1], device=basis.device)[:, None], candidates.new_tensor(BAND_EDGES)
    is_in_band = (rank >= edges[:-1]) & (rank < edges[1:])
    groups = zip(candidates.split(GROUP_USERS), spectrum.split(GROUP_USERS), strict=True)
    bands = torch.cat([embedding(items, basis) @ (group[..., None] * is_in_band) for items, group in groups])
    for band, low in zip((bands * scale[candidates][..., None]).unbind(2), BAND_EDGES, strict=False):
        yield f"band from {low}", band


def similarity_features(
    spaces: Mapping[str, Tensor], histories: Histories, candidates: Tensor, is_in_order: bool
) -> Named:
    """Summarise a candidate's cosines to the items of the history, in each space of (items, width) unit vectors."""
    device, order = candidates.device, histories.lengths.argsort(stable=True)
    parts: dict[str, list[Tensor]] = {}
    for group in order.split(GROUP_USERS):
        width = min(MAX_COMPARED, max(3, int(histories.lengths[group].max())))
        latest = _latest_items(histories.select(group), width).to(device)
        is_event, padded, items = latest >= 0, latest.clamp(min=0), candidates[group]
        n_events = is_event.sum(dim=1, keepdim=True).clamp(min=1)
        for space, vectors in spaces.items():
            cosines = embedding(items, vectors) @ (embedding(padded, vectors) * is_event[..., None]).mT
            positive = cosines.relu()
            squares = positive.square()
            summaries = {
                "largest": positive.amax(dim=2),
                "mean": cosines.sum(dim=2) / n_events,
                "root mean square": (squares.sum(dim=2) / n_events).sqrt(),
                "8-norm": squares.square().square_().sum(dim=2) ** (1 / 8),
            }
            if is_in_order:
                summaries |= {f"{back + 1} back": cosines[..., back] for back in range(3)}
                summaries["decayed"] = squares @ SIMILARITY_DECAY ** torch.arange(width, device=device)
            for name, summary in summaries.items():
                parts.setdefault(f"{space} similarity, {name}", []).append(summary)
    position = order.argsort()
    for name, groups in parts.items():
        yield name, groups[0] if len(histories) == 1 else torch.cat(groups)[position]


def transition_features(statistics: Mapping[str, Tensor], histories: Histories, candidates: Tensor) -> Named:
    """Count how often a candidate came after, or before, each of the history's last two items."""
    degree = statistics["degree"]
    for back, item in enumerate(_latest_items(histories, 2).to(candidates.device).T[..., None], start=1):
        yield f"popularity, {back} back", degree[item].log1p() * (item >= 0)
        # Where the history is too short, the pair is negative and matches nothing.
        wanted = item * len(degree) + candidates
        for name in TRANSITION_LAGS:
            found = torch.searchsorted(statistics[f"{name}_pairs"], wanted)
            counts = statistics[f"{name}_counts"][found] * (statistics[f"{name}_pairs"][found] == wanted)
            yield f"transitions {name}, {back} back", counts.log1p()


def time_features(statistics: Mapping[str, Tensor], histories: Histories, candidates: Tensor) -> Named:
    """Describe how new and how sought after a candidate is, and how long ago the user's last event was."""
    for half_life, trend in zip(HALF_LIVES, statistics["trends"][candidates].unbind(2), strict=True):
        yield f"trend, half-life {half_life:.3f}", (trend + 0.01).log()
    yield "item age", statistics["age"][candidates].sqrt()
    yield "item idle time", statistics["idle"][candidates].sqrt()
    # A history without times is a session that is going on now.
    idle = torch.zeros(len(histories))
    if histories.timestamps is not None:
        ages = relative_ages(histories.timestamps, statistics["end"].cpu(), statistics["span"].cpu())
        idle.scatter_reduce_(0, histories.rows, ages, "amin", include_self=False)
    yield "user idle time", idle.sqrt()[:, None].to(candidates.device)


def _latest_items(histories: Histories, width: int) -> Tensor:
    """Return the (users, width) latest items of each history, newest first and padded with -1."""
    if len(histories) == 1:
        items = histories.items[-width:].flip(0).long()
        return pad(items, (0, width - len(items)), value=-1)[None]
    steps = histories.steps_from_end
    is_recent = steps < width
    latest = torch.full((len(histories), width), -1)
    return latest.index_put_((histories.rows[is_recent], steps[is_recent]), histories.items[is_recent])
