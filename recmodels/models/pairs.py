"""The base class of the networks that score a pair of a user and an item, and can be trained for every task."""

from dataclasses import replace
from functools import partial
from math import ceil, sqrt
from typing import Any, ClassVar

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.data.model_folder import STREAMED
from recmodels.data.streaming import StreamedDataset
from recmodels.errors import ModelError
from recmodels.models.neural import NeuralRecommender
from recmodels.recommender import LIST_TASKS, PAIR_TASKS, FitContext
from recmodels.settings import Settings
from recmodels.tasks.list_losses import SAMPLED_LOSSES, NegativeSampler, softmax_loss
from recmodels.training.pair_settings import PairSettings
from recmodels.training.streaming_trainer import StreamingTrainer, write_shuffle_file

# A step keeps the activations of all its pairs, which for GMCF take about 20 KB each.
MAX_PAIRS_PER_STEP = 1 << 18
# A small dataset gets smaller batches, so that an epoch makes progress. Besides, a model that reads its training rows
# does without those of the batch, which must leave it most of them.
MIN_BATCHES_PER_EPOCH = 8
# BPR's gradient fades once a positive outscores most items, so it holds out against far less shrinkage than a softmax.
BPR_SHRINKAGE_SHARE = 1 / 6


class PairRecommender(NeuralRecommender):
    """A network whose `forward(user, item)` is all that it needs to learn labels, ratings and lists.

    For lists, each positive is scored beside negatives of its own, and the order of a user's events is ignored.
    """

    tasks: ClassVar[tuple[str, ...]] = (*PAIR_TASKS, *LIST_TASKS)
    settings_class: ClassVar[type[Settings]] = PairSettings
    # With train.shrinkage=-1 and a softmax loss, the shrinkage is this multiple of the level of noise.
    relative_shrinkage: ClassVar[float] = 1.0

    def __init__(self, features: Features, settings: Any) -> None:
        if features.task.has_only_positives:
            batch_size = min(settings.batch_size, ceil(features.n_train / MIN_BATCHES_PER_EPOCH))
            settings = replace(settings, batch_size=batch_size, shrinkage=self._choose_shrinkage(features, settings))
        elif settings.shrinkage < 0:
            raise ModelError(
                f"train.shrinkage cannot be {settings.shrinkage:g} under the task {features.task.name}.\n"
                "Give a number from 0 to 1000000."
            )
        super().__init__(features, settings)

    @classmethod
    def _choose_shrinkage(cls, features: Features, settings: Any) -> float:
        if settings.shrinkage >= 0:
            return float(settings.shrinkage)
        # An L2 penalty on factors drops the directions whose singular values lie below a threshold. This is the
        # largest singular value that the interaction matrix would have by chance alone.
        noise = sqrt(features.n_train / features.n_users) + sqrt(features.n_train / features.n_items)
        share = BPR_SHRINKAGE_SHARE if settings.choose_loss(features.n_items) == "bpr" else 1.0
        return round(cls.relative_shrinkage * share * noise, 3)

    def precompute(self, train: Interactions) -> None:
        self.sampler = NegativeSampler(train.item, self.features.n_items, self.settings.popularity_power)

    @classmethod
    def can_stream(cls) -> bool:
        """Tell whether the network can learn from a stream. One with a `precompute` of its own needs all the rows."""
        return cls.precompute is PairRecommender.precompute

    def fit_stream(self, dataset: StreamedDataset, context: FitContext) -> dict[str, Any]:
        """Do what `fit` does, with training rows that stay on disk."""
        features, stream, n_items = self.features, dataset.stream, self.features.n_items
        self._refuse_overflowing_targets(torch.tensor([features.target_min, features.target_max]))
        self.to(context.device)
        counts = dataset.item_totals().rows
        self.sampler = NegativeSampler(torch.arange(n_items), n_items, self.settings.popularity_power, counts)
        file = write_shuffle_file(stream, context.seed)
        build_trainer = partial(StreamingTrainer, self, file=file, buffer_rows=stream.buffer_rows)
        known, valid = dataset.splits["train"], dataset.splits.get("valid")
        return self._train(build_trainer, features.n_train, len(file), known, valid, context) | {STREAMED: True}

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.scores_and_penalty(rows.user.index_select(0, batch), rows.item.index_select(0, batch))

    def scores_and_penalty(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the (pairs,) scores in a training step, and a penalty to add to their loss."""
        return self(user, item), 0.0

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | float]:
        n_items = self.features.n_items
        loss = self.settings.choose_loss(n_items, max_items_for_softmax=0)
        if loss == "softmax":
            self._refuse_too_many_pairs(len(user), n_items, "set train.loss=sampled-softmax")
            logits, penalty = self._score_candidates(user, torch.arange(n_items).expand(len(user), -1))
            return softmax_loss(logits, item, weights), penalty
        self._refuse_too_many_pairs(len(user), 1 + self.settings.negatives, "lower train.negatives")
        negatives = self.sampler.sample(len(user), self.settings.negatives)
        logits, penalty = self._score_candidates(user, torch.column_stack([item, negatives.items]))
        return SAMPLED_LOSSES[loss](logits[:, 0], logits[:, 1:], item, negatives, weights), penalty

    def _score_candidates(self, user: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor | float]:
        """Score (rows, candidates) items for their (rows,) users, and return scores of that shape with the penalty."""
        scores, penalty = self.scores_and_penalty(user.repeat_interleave(candidates.shape[1]), candidates.flatten())
        return scores.view(candidates.shape), penalty

    def _refuse_too_many_pairs(self, n_rows: int, n_candidates: int, remedy: str) -> None:
        if n_rows * n_candidates > MAX_PAIRS_PER_STEP:
            fitting_rows = MAX_PAIRS_PER_STEP // n_candidates
            smaller_batches = (
                f"Set train.batch_size to at most {fitting_rows}, or " if fitting_rows else "To train it, "
            )
            raise ModelError(
                f"This model would score {n_candidates:,} items for each of a batch's {n_rows:,} rows, and a step can "
                f"hold {MAX_PAIRS_PER_STEP:,} pairs.\n{smaller_batches}{remedy}."
            )
