"""The network that reranks the candidates, and its training."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from recmodels.data.histories import Histories
from recmodels.models.hybrid.lists.candidates import Candidates
from recmodels.nn.layers import mlp
from recmodels.progress import track

# They differ only in their random start, and each has its own loss. Their mean is better than any one of them.
N_NETWORKS = 3
QUERIES_PER_STEP, MIN_STEPS_PER_EPOCH = 32, 32
LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.3
# One user in this many is kept from the gradient steps, and chooses the epoch.
STOPPING_ONE_IN = 10
# Fewer than this could not tell a good network from a lucky one, so none is trained.
MIN_STOPPING_QUERIES = 20
# The features' means and deviations are taken from about this many queries.
STATISTICS_QUERIES = 2000
# Minus infinity would give NaN for a user who has seen every item.
MASKED = -100.0
# This keeps the exponential finite.
MAX_LOG_LIFT = 20.0
# `predict` takes about this many candidates at a time.
CPU_CANDIDATES = 2048


@dataclass(frozen=True)
class Examples:
    """The candidates of some queries, and which of them were held out."""

    # (queries, candidates, features)
    features: Tensor
    # A (queries, candidates) mask. It is false for the seen items that fill up a query with too few others.
    is_unseen: Tensor
    # The (queries, candidates) weight of each candidate in the loss. It is 0 unless the candidate was held out.
    relevance: Tensor
    # The (queries,) user indexes, on the CPU.
    users: Tensor
    # The (queries,) relevance that each item would have if the held-out items had been drawn at random.
    chance: Tensor

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        """Join the parts, and empty their list so that the features are not held twice for long."""
        columns = [torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])]
        parts.clear()
        return cls(*columns)

    @classmethod
    def from_candidates(cls, candidates: Candidates, targets: Histories, n_items: int) -> Self:
        """Mark the targets among the candidates, which were chosen from `n_items` items."""
        relevance = relevance_of(candidates.items, candidates.is_unseen, targets, n_items)
        chance = targets.lengths.sqrt().to(relevance) / n_items
        return cls(candidates.features, candidates.is_unseen, relevance, targets.users, chance)

    def with_hits(self) -> Self:
        """Keep the queries that have a held-out item among their candidates."""
        return self.select(self.relevance.any(dim=1))

    def select(self, is_kept: Tensor) -> Self:
        """Keep the queries of a (queries,) mask."""
        return type(self)(*(column[is_kept.cpu()] for column in vars(self).values()))


def relevance_of(items: Tensor, is_candidate: Tensor, targets: Histories, n_items: int) -> Tensor:
    """Return the weight in the loss of each of the (queries, candidates) items, which is 0 unless it is a target."""
    pairs = items + n_items * torch.arange(len(items), device=items.device)[:, None]
    is_hit = torch.isin(pairs, (targets.rows * n_items + targets.items).to(items.device)) & is_candidate
    # Metrics count each user once, yet a user with more hits teaches more. The root lies between the two.
    return is_hit / targets.lengths.sqrt().to(items.device)[:, None]


class Ranker(nn.Module):
    """Scores each candidate from its features, taken both as they are and relative to the query's other candidates.

    The first feature must be the score that chose the candidates. Where there is too little data for the network to
    do better than that score, the ranker returns it.
    """

    INPUTS_PER_FEATURE = 2

    def __init__(self, n_features: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(n_features)), nn.Buffer(torch.ones(n_features))
        self.networks = nn.ModuleList(
            mlp(self.INPUTS_PER_FEATURE * n_features, hidden, layers, 1) for _ in range(N_NETWORKS)
        )
        # This is 1 once the networks have been trained. Adding the two scores did worse than the networks alone.
        self.network_share = nn.Buffer(torch.zeros(()))

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor], hidden: int, layers: int) -> Self:
        """Restore a ranker from its state dict, on that one's device."""
        ranker = cls(len(state["mean"]), hidden, layers).to(state["mean"].device)
        ranker.load_state_dict(state)
        return ranker

    def forward(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        """Map (queries, candidates, features) to (queries, candidates) log-probabilities among the unseen ones."""
        return self._by_network(features, is_unseen).mean(dim=0).log_softmax(dim=1)

    def predict(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        """Do what `forward` does, on a CPU for as many queries at a time as keep the hidden units in its cache."""
        size = max(1, CPU_CANDIDATES // features.shape[1]) if features.is_cpu else len(features)
        return torch.cat([self(*part) for part in zip(features.split(size), is_unseen.split(size), strict=True)])

    def _by_network(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        """Return each network's own log-probabilities, as (networks, queries, candidates)."""
        absolute, relative = self._standardise(features, is_unseen)
        logits = torch.lerp(relative[..., 0], self._outputs(torch.cat([absolute, relative], dim=2)), self.network_share)
        return logits.masked_fill(~is_unseen, MASKED).log_softmax(dim=2)

    def _standardise(self, features: Tensor, is_unseen: Tensor) -> tuple[Tensor, Tensor]:
        """Scale (queries, candidates, features) by all queries' candidates, and by those of their own query."""
        averaging = (is_unseen / is_unseen.sum(dim=1, keepdim=True).clamp(min=1))[:, None]
        absolute = (features - self.mean) / self.deviation
        centred = absolute - averaging @ absolute
        return absolute, centred * (averaging @ centred.square() + 1e-4).rsqrt()

    def _outputs(self, inputs: Tensor) -> Tensor:
        """Map standardised (queries, candidates, inputs) to each network's (queries, candidates) outputs."""
        # Scores have long tails. This bounds them, and costs less than tanh.
        inputs = inputs / inputs.abs().mul_(0.25).add_(1)
        return torch.stack([network(inputs).squeeze(2) for network in self.networks])

    def fit(self, examples: Examples, epochs: int) -> list[float]:
        """Minimise the loss of the held-out items among the candidates, and keep the best epoch.

        Returns:
            The loss of the queries that choose the epoch, before training and after each epoch.
        """
        is_stopping = torch.randperm(int(examples.users.max()) + 1)[examples.users] % STOPPING_ONE_IN == 0
        stopping, training = is_stopping.nonzero().flatten(), (~is_stopping).nonzero().flatten()
        if len(stopping) < MIN_STOPPING_QUERIES or not len(training):
            return []
        sample = slice(None, None, max(1, len(examples.users) // STATISTICS_QUERIES))
        deviation, mean = torch.std_mean(examples.features[sample][examples.is_unseen[sample]], dim=0, correction=0)
        self.mean.copy_(mean)
        # The network learns nothing about a constant feature, so an infinite deviation zeroes it.
        self.deviation.copy_(deviation.where(deviation > 1e-6 * (mean.abs() + 1e-3), torch.inf))

        batch_size = min(QUERIES_PER_STEP, math.ceil(len(training) / MIN_STEPS_PER_EPOCH))
        steps = epochs * math.ceil(len(training) / batch_size)
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
        losses, best = [self._mean_loss(examples, stopping)], copy.deepcopy(self.state_dict())
        self.network_share.fill_(1)
        for _ in track(range(epochs), "ranker", "epochs"):
            for batch in training[torch.randperm(len(training))].split(batch_size):
                optimizer.zero_grad()
                (self._loss(examples, batch) / len(batch)).backward()
                optimizer.step()
                schedule.step()
            losses.append(self._mean_loss(examples, stopping))
            if losses[-1] == min(losses):
                best = copy.deepcopy(self.state_dict())
        self.load_state_dict(best)
        return losses

    def _loss(self, examples: Examples, batch: Tensor) -> Tensor:
        log_probabilities = self._by_network(examples.features[batch], examples.is_unseen[batch]).mean(dim=0)
        return -(log_probabilities * examples.relevance[batch]).sum()

    @torch.no_grad()
    def _mean_loss(self, examples: Examples, queries: Tensor) -> float:
        total = sum(self._loss(examples, batch) for batch in queries.split(QUERIES_PER_STEP))
        return float(total / examples.relevance[queries].sum().clamp(min=1))


class LiftRanker(Ranker):
    """Predicts the logarithm of a candidate's lift: how many times as likely it is to be chosen as an average item.

    A candidate's score does not depend on the others, so it means the same among three new items as among thousands.
    The first feature must be a rough estimate of that logarithm, which the networks correct.
    """

    INPUTS_PER_FEATURE = 1

    def forward(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        """Map (queries, candidates, features) to the (queries, candidates) logarithms of the lifts."""
        return self._by_network(features, is_unseen).mean(dim=0)

    def _by_network(self, features: Tensor, is_unseen: Tensor) -> Tensor:
        return features[..., 0] + self.network_share * self._outputs((features - self.mean) / self.deviation)

    def _loss(self, examples: Examples, batch: Tensor) -> Tensor:
        """Return the Poisson loss, which stays unbiased however the candidates were chosen by their features."""
        log_lifts = self._by_network(examples.features[batch], examples.is_unseen[batch])
        expected = log_lifts.clamp(max=MAX_LOG_LIFT).exp() * examples.chance[batch, None] * examples.is_unseen[batch]
        return (expected - log_lifts * examples.relevance[batch]).mean(dim=0).sum()
