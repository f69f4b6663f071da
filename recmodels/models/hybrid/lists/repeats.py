"""The hybrid's scores for the items that a user has had before, which a shop's customers often buy again.

They depend on the user's own record with the item far more than on its neighbours, so they have a ranker of their own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.histories import Histories
from recmodels.models.hybrid.lists.candidate_features import Named
from recmodels.models.hybrid.lists.ranker import MASKED, Examples, Ranker, relevance_of
from recmodels.models.hybrid.lists.statistics import relative_ages
from recmodels.nn.linear_algebra import SparseMatrix

# With fewer repeats than this share of the events, they are taken for accidents of the export.
MIN_REPEAT_SHARE = 0.01
# A user's events with an item are counted with these half-lives, in shares of the time that all events span,
HALF_LIVES = (1 / 2, 1 / 8, 1 / 32)
# and with these decays for each later basket of the user.
BASKET_DECAYS = (0.95, 0.8, 0.5)
# A user's or an item's rate of repeats is drawn towards the overall one, as by this many events.
PRIOR_EVENTS = 10


def count_repeats(histories: Histories, n_items: int) -> dict[str, Tensor]:
    """Return the (items,) events of each item that repeat an earlier one of their user."""
    pairs, counts = (histories.rows * n_items + histories.items).unique(return_counts=True)
    return {"repeats": torch.bincount(pairs % n_items, counts - 1.0, n_items).float()}


def has_repeats(histories: Histories, n_items: int) -> bool:
    """Tell whether users come back to items often enough for a model to learn it."""
    return bool(count_repeats(histories, n_items)["repeats"].sum() >= MIN_REPEAT_SHARE * len(histories.items))


class OwnRecords:
    """What each user of a block has done with each of their own items. Every tensor is on the CPU.

    Args:
        histories: The users' events.
        statistics: What `count_statistics` and `count_repeats` returned.
        count: The largest number of a user's items that become candidates.
    """

    def __init__(self, histories: Histories, statistics: Mapping[str, Tensor], count: int) -> None:
        self._histories, self._statistics, self._rows = histories, statistics, histories.rows
        n_items = len(statistics["degree"])
        pairs, self._pair_of_event = (self._rows * n_items + histories.items).unique(return_inverse=True)
        # The (pairs,) users and items, and the logarithm of the odds of a repeat against any new item.
        self.row, self.item = pairs // n_items, pairs % n_items
        self.log_odds = self._estimate_log_odds()
        order = self.log_odds.argsort(descending=True, stable=True)
        order = order[self.row[order].argsort(stable=True)]
        rank = torch.arange(len(order)) - torch.searchsorted(self.row, self.row)
        # The (users, candidates) positions among the pairs. Padding points just past them.
        self._slots = torch.full((len(histories), min(count, int(rank.max()) + 1 if len(rank) else 1)), len(pairs))
        self._slots[self.row[rank < count], rank[rank < count]] = order[rank < count]
        self.is_candidate = self._slots < len(pairs)

    def of_candidates(self, values: Tensor) -> Tensor:
        """Arrange (pairs,) values as (users, candidates), with zeros for padding."""
        return pad(values, (0, 1))[self._slots]

    def features(self) -> Named:
        """Describe the candidates, with the estimate of their log odds first."""
        for name, values in self._pair_features():
            yield name, self.of_candidates(values)

    def _pair_features(self) -> Iterator[tuple[str, Tensor]]:
        histories, later = self._histories, self._later_baskets
        ones = torch.ones_like(later)
        weights = ones if histories.weights is None else histories.weights
        is_target = ones if histories.is_target is None else histories.is_target.float()
        events, first, last = self._sum(ones), self._reduce(later, "amax"), self._reduce(later, "amin")
        baskets = torch.zeros(len(histories)).scatter_reduce(0, self._rows, later + 1, "amax")[self.row]
        yield "estimated log odds", self.log_odds
        yield "events", events.log()
        yield "targets", self._sum(is_target).log1p()
        yield "mean weight", (self._sum(weights) / events).log1p()
        yield "weight against the user's", (self._sum(weights.log1p()) / events) - self._mean_of_user(weights.log1p())
        yield "share of baskets", events / baskets
        yield "share of baskets since the first", events / (first + 1)
        yield "baskets since the last", last.log1p()
        yield "baskets", baskets.log()
        yield "repeat rate of the user", self._repeat_rate_of_user[self.row]
        repeats, degree = (self._statistics[name].cpu()[self.item] for name in ("repeats", "degree"))
        yield (
            "repeat rate of the item",
            (repeats + PRIOR_EVENTS * self._overall_rate) / (repeats + degree + PRIOR_EVENTS),
        )
        for decay in BASKET_DECAYS:
            yield f"events, decay {decay}", self._sum(decay**later).sqrt()
        if "span" in self._statistics:
            ages = self._ages()
            oldest, newest = self._reduce(ages, "amax"), self._reduce(ages, "amin")
            yield "time since the first", oldest.sqrt()
            yield "time since the last", newest.sqrt()
            yield "time between events", ((oldest - newest) / (events - 1).clamp(min=1)).sqrt()
            for half_life in HALF_LIVES:
                yield f"events, half-life {half_life:.3f}", self._sum(0.5 ** (ages / half_life)).sqrt()

    def _estimate_log_odds(self) -> Tensor:
        """Share each user's odds of a repeat among the user's items, by their decayed counts."""
        counts = self._sum(BASKET_DECAYS[0] ** self._later_baskets) + 1e-6
        shares = counts / torch.bincount(self.row, counts, len(self._histories))[self.row]
        return shares.log().float() + self._repeat_rate_of_user.logit()[self.row]

    @cached_property
    def _later_baskets(self) -> Tensor:
        """The (events,) number of later baskets in the same history. A basket is the events of one time."""
        histories = self._histories
        if histories.timestamps is None or not len(histories.items):
            return histories.steps_from_end.float()
        basket = pad((histories.timestamps.diff() != 0).cumsum(0), (1, 0))
        return (basket[histories.offsets[1:][self._rows] - 1] - basket).float()

    @cached_property
    def _overall_rate(self) -> Tensor:
        repeats, degree = (self._statistics[name].sum().cpu() for name in ("repeats", "degree"))
        return (repeats + 1) / (repeats + degree + 2)

    @cached_property
    def _repeat_rate_of_user(self) -> Tensor:
        events = self._histories.lengths
        repeats = events - torch.bincount(self.row, minlength=len(events))
        return (repeats + PRIOR_EVENTS * self._overall_rate) / (events + PRIOR_EVENTS)

    def _ages(self) -> Tensor:
        """Return the (events,) ages. Events without times are those of a session that is going on now."""
        times = self._histories.timestamps
        if times is None:
            return torch.zeros(len(self._rows))
        # A history that is newer than the model counts from its own end.
        now = times[self._histories.offsets[1:][self._rows] - 1].maximum(self._statistics["end"].cpu())
        return relative_ages(times, now, self._statistics["span"].cpu())

    def _sum(self, values: Tensor) -> Tensor:
        return self._reduce(values, "sum")

    def _reduce(self, values: Tensor, how: str) -> Tensor:
        return torch.zeros(len(self.row)).scatter_reduce(0, self._pair_of_event, values, how, include_self=False)

    def _mean_of_user(self, values: Tensor) -> Tensor:
        sums = torch.zeros(len(self._histories)).index_add(0, self._rows, values)
        return (sums / self._histories.lengths)[self.row]


@dataclass(frozen=True)
class RepeatCandidates:
    """The items of a block of histories that are likeliest to come again."""

    records: OwnRecords
    # The records' pairs, as a matrix with the columns of `Candidates`.
    seen: SparseMatrix
    # The (users, candidates) columns, their mask, which is false for padding, and their (users, candidates, features).
    columns: Tensor
    is_candidate: Tensor
    features: Tensor
    feature_names: list[str]

    def examples(self, targets: Histories, new: Examples, n_items: int) -> Examples:
        """Mark the targets among the candidates. `new` holds the same queries' other candidates."""
        # The blocks' examples are joined, so all must have the same width.
        padding = (0, new.relevance.shape[1] - self.columns.shape[1])
        items = pad(self.records.of_candidates(self.records.item).to(self.columns.device), padding)
        is_candidate, features = pad(self.is_candidate, padding), pad(self.features, (0, 0, *padding))
        relevance = relevance_of(items, is_candidate, targets, n_items)
        examples = Examples(features, is_candidate, relevance, targets.users, new.relevance.sum(dim=1))
        return examples.select(self.is_candidate.any(dim=1))

    def write_scores(self, scores: Tensor, log_odds: Tensor) -> None:
        """Put the (users, candidates) log odds into (users, columns) scores. Further own items get their estimate."""
        scores[self.seen.row, self.seen.column] = self.records.log_odds.to(scores) - 1
        row, position = self.is_candidate.nonzero(as_tuple=True)
        scores[row, self.columns[row, position]] = log_odds[row, position]


class RepeatRanker(Ranker):
    """Predicts the log odds of a repeat against all new candidates together, which is the scale of their scores.

    The first feature must be a rough estimate of it, which the networks correct. `Examples.chance` holds the relevance
    of the new candidates.
    """

    def forward(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        """Map (queries, candidates, features) to (queries, candidates) log odds. The mask is false for padding."""
        return self._by_network(features, is_unseen).mean(dim=0)

    def _by_network(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        outputs = self._outputs(torch.cat(self._standardise(features, is_unseen), dim=2))
        return (features[..., 0] + self.network_share * outputs).masked_fill(~is_unseen, MASKED)

    def _loss(self, examples: Examples, batch: Tensor) -> Tensor:
        """Return the softmax loss over a user's own items and one more choice, which is any new candidate."""
        log_odds = self._by_network(examples.features[batch], examples.is_unseen[batch])
        relevance = torch.cat([examples.relevance[batch], examples.chance[batch, None]], dim=1)
        return -(pad(log_odds, (0, 1)).log_softmax(dim=2).mean(dim=0) * relevance).sum()
