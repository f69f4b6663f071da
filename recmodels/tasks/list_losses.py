"""The losses that rank a user's item above the rest of the catalogue, and the sampling of their negatives.

Item indexes are on the CPU, and logits on any device. Every loss is a mean over rows, computed in float32. The
rows of a sampled loss may have any shape.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad, softplus
from torch.utils.checkpoint import checkpoint

from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather, to_float32
from recmodels.settings import Bounds, Settings

# Up to this many items, `auto` is the full softmax for a model that scores them all with one matrix product.
# A model whose steps cost more for each item passes `choose_loss` a lower limit.
DEFAULT_SOFTMAX_LIMIT = 4096
# A group that shares n negatives has this many times n rows. If a large batch shared one draw, that would cost hardly
# less, and the few items drawn would take all of its gradient.
ROWS_PER_NEGATIVE = 4
LOGITS_PER_CHUNK = 1 << 24


class NegativeSettings(Settings):
    """The settings of the sampled negatives. A model that has only one loss derives its settings from these."""

    negatives: Annotated[int, Bounds(1, 1_000_000)] = 256
    """Under the losses `sampled-softmax` and `bpr`, each positive is compared with this many sampled items."""
    popularity_power: Annotated[float, Bounds(0, 2)] = 0.0
    """A negative is drawn in proportion to its training rows plus one, to this power. 0 draws uniformly."""

    def choose_loss(self, n_items: int, max_items_for_softmax: int = DEFAULT_SOFTMAX_LIMIT) -> str:
        """Return the name of the loss for a catalogue of this size."""
        raise NotImplementedError


class ListLossSettings(NegativeSettings):
    """The settings of the loss under the tasks `ranking` and `next-item`."""

    loss: Literal["auto", "softmax", "sampled-softmax", "bpr"] = "auto"
    """It chooses the loss under `ranking` and `next-item`. `auto` is the full `softmax` on a small catalogue, and
    otherwise `sampled-softmax`. See docs/training.md#losses-for-lists."""

    def choose_loss(self, n_items: int, max_items_for_softmax: int = DEFAULT_SOFTMAX_LIMIT) -> str:
        """Return the name of the loss. `auto` samples negatives only where the full softmax would cost more."""
        if self.loss != "auto":
            return self.loss
        return "softmax" if n_items <= max(max_items_for_softmax, self.negatives) else "sampled-softmax"


@dataclass(frozen=True)
class Negatives:
    """Sampled items. Both tensors are (rows, negatives), or broadcast to that where rows share their negatives."""

    items: Tensor
    # The logarithm of the probability with which one draw gives that item.
    log_q: Tensor


class NegativeSampler:
    """Draws items with replacement, from torch's default generator.

    Args:
        training_items: The (rows,) item of each training row. Counting other rows would give held-out items away.
        n_items: The size of the catalogue.
        power: An item's probability is proportional to its number of rows plus one, to this power. The one lets every
            item be drawn, as the logQ correction requires.
        counts: How many rows each of `training_items` stands for, if not one.
    """

    def __init__(self, training_items: Tensor, n_items: int, power: float = 0.0, counts: Tensor | None = None) -> None:
        mass = (torch.bincount(training_items, counts, minlength=n_items).double() + 1) ** power
        probabilities = mass / mass.sum()
        self._log_q = probabilities.log().float()
        self._boundaries = probabilities.cumsum(0)[:-1] if power else None

    def sample(self, *shape: int) -> Negatives:
        """Draw new negatives in this shape."""
        if self._boundaries is None:
            items = torch.randint(len(self._log_q), shape)
        else:
            items = torch.searchsorted(self._boundaries, torch.rand(shape, dtype=torch.float64))
        return Negatives(items, self._log_q[items])


def softmax_loss(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Compute the cross-entropy over the whole catalogue.

    Args:
        logits: The (rows, items) scores of all items.
        targets: The (rows,) positive items.
        weights: The (rows,) weights of the events. Without them, all count alike.
    """
    losses = cross_entropy(to_float32(logits), to_device(logits, targets), reduction="none")
    return _weighted_mean(losses, weights)


def sampled_softmax_loss(
    positive_logits: Tensor,
    negative_logits: Tensor,
    targets: Tensor,
    negatives: Negatives,
    weights: Tensor | None = None,
) -> Tensor:
    """Estimate the cross-entropy over the whole catalogue from sampled negatives, with the logQ correction.

    Each negative's term is divided by the number of times that it is expected to be drawn. The terms then add up to an
    unbiased estimate of the other items' part of the softmax's denominator. The positive's part is known exactly, so
    it is not corrected, and a negative that happens to be the positive is left out.

    Args:
        positive_logits: The (rows,) scores of the positives.
        negative_logits: The (rows, negatives) scores of the negatives.
        targets: The (rows,) positive items.
        negatives: The items that were drawn.
        weights: The (rows,) weights of the events.
    """
    positive_logits, negative_logits = to_float32(positive_logits), to_float32(negative_logits)
    log_expected_draws = negatives.log_q + math.log(negative_logits.shape[-1])
    corrected = negative_logits - to_device(negative_logits, log_expected_draws)
    corrected = corrected.masked_fill_(_accidental_hits(corrected, targets, negatives), -torch.inf)
    logits = torch.cat([positive_logits[..., None], corrected], dim=-1)
    return _weighted_mean(-logits.log_softmax(dim=-1)[..., 0], weights)


def bpr_loss(
    positive_logits: Tensor,
    negative_logits: Tensor,
    targets: Tensor,
    negatives: Negatives,
    weights: Tensor | None = None,
) -> Tensor:
    """Compute the loss of Bayesian personalized ranking, -log sigmoid(positive - negative), as a mean over negatives.

    A negative that happens to be the positive adds nothing. The arguments are those of `sampled_softmax_loss`.
    """
    losses = softplus(to_float32(negative_logits) - to_float32(positive_logits)[..., None])
    return _weighted_mean(losses.masked_fill(_accidental_hits(losses, targets, negatives), 0).mean(dim=-1), weights)


SAMPLED_LOSSES = {"sampled-softmax": sampled_softmax_loss, "bpr": bpr_loss}


def dot_product_loss(
    queries: Tensor,
    item_vectors: Tensor,
    targets: Tensor,
    settings: NegativeSettings,
    sampler: NegativeSampler,
    weights: Tensor | None = None,
) -> Tensor:
    """Compute the chosen loss for a model whose scores are dot products.

    Groups of rows share their negatives, so that one batched matrix product scores them all.

    Args:
        queries: The (rows, width) vectors of the users or histories.
        item_vectors: The (items, width) vectors of the whole catalogue.
        targets: The (rows,) positive items.
        settings: They choose the loss and the number of negatives.
        sampler: It draws the negatives.
        weights: The (rows,) weights of the events.
    """
    loss = settings.choose_loss(len(item_vectors))
    weights = torch.ones(len(targets)) if weights is None else weights
    if loss == "softmax":
        return _softmax_loss_in_chunks(queries, item_vectors, targets, weights)
    n_groups = math.ceil(len(targets) / (ROWS_PER_NEGATIVE * settings.negatives))
    # The last group is filled up with rows that have no weight.
    extra = -len(targets) % n_groups
    weights = pad(weights, (0, extra)).view(n_groups, -1)
    targets = pad(targets, (0, extra)).view(n_groups, -1)
    queries = pad(queries, (0, 0, 0, extra)).view(*targets.shape, -1)
    negatives = sampler.sample(n_groups, 1, settings.negatives)
    # One lookup serves both, since the gradient of each lookup is as large as the whole table.
    items = torch.cat([targets, negatives.items[:, 0]], dim=1)
    vectors = gather(item_vectors, items.flatten()).view(*items.shape, -1)
    positive_vectors, negative_vectors = vectors.split([targets.shape[1], settings.negatives], dim=1)
    positive_logits = (queries * positive_vectors).sum(dim=2)
    return SAMPLED_LOSSES[loss](positive_logits, queries @ negative_vectors.mT, targets, negatives, weights)


def _softmax_loss_in_chunks(queries: Tensor, item_vectors: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Compute the full softmax in bounded memory. The backward pass computes each chunk's logits again."""

    def loss_of(queries: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return softmax_loss(queries @ item_vectors.T, targets, weights)

    size = max(1, LOGITS_PER_CHUNK // len(item_vectors))
    if len(targets) <= size:
        return loss_of(queries, targets, weights)
    shares = weights / weights.sum()
    chunks = zip(queries.split(size), targets.split(size), shares.split(size), strict=True)
    losses = [checkpoint(loss_of, *chunk, use_reentrant=False) * float(chunk[2].sum()) for chunk in chunks]
    return torch.stack(losses).sum()


def _accidental_hits(logits: Tensor, targets: Tensor, negatives: Negatives) -> Tensor:
    """Return a (rows, negatives) mask, on the device of `logits`, of the negatives that are their row's positive."""
    return to_device(logits, negatives.items) == to_device(logits, targets)[..., None]


def _weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return losses.mean()
    return (losses * to_device(losses, weights / weights.sum())).sum()
