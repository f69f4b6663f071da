"""The base class of tasks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.errors import ModelError
from recmodels.evaluation.evaluator import Evaluator
from recmodels.evaluation.held_out import describe_candidates, measure_rows
from recmodels.evaluation.metrics import Array, Metric
from recmodels.evaluation.pair_evaluator import PairEvaluator
from recmodels.nn.device import to_device
from recmodels.tasks.losses import Loss

if TYPE_CHECKING:
    from recmodels.data.dataset import Features, Interactions, ItemTotals
    from recmodels.models.neural import NeuralRecommender
    from recmodels.recommender import Recommender

# A block holds about this many scores, or else one user's, so memory does not grow with the number of users.
SCORES_PER_BLOCK = 1 << 20


class Task(ABC):
    """Everything that differs between kinds of problem. No other code asks which kind it has."""

    name: str
    # The column of interactions.parquet that models learn to predict.
    target_column: str
    target_dtype: torch.dtype
    loss: Loss
    # Whether every row is a positive, so that the mere presence of a pair among the training rows is its target.
    has_only_positives = False
    # Whether a row is to be predicted only from the user's earlier rows.
    has_order = False
    # The metrics of held-out rows, by the names under which they are reported.
    metrics: Mapping[str, Metric]
    # Early stopping and tuning follow this one.
    stopping_metric: str
    # A model must beat the baselines in this one.
    headline_metric: str
    # These are also reported as a mean over users, in metrics.json.
    metrics_by_user: tuple[str, ...] = ()
    evaluator: type[Evaluator] = PairEvaluator
    # Whether train.refit_before_test=auto refits where the validation rows were taken from a given training file.
    learns_all_given_rows = False

    def training_batches(self, train: Interactions, batch_size: int) -> Sequence[Tensor]:
        """Return one epoch's batches, each a tensor of positions among the training rows."""
        positions = torch.repeat_interleave(train.repeat)
        return torch.split(positions[torch.randperm(len(positions))], batch_size)

    def training_loss(
        self, model: NeuralRecommender, rows: Interactions, batch: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        """Return the mean loss of the rows in the (batch,) positions, and the model's penalty to add to it."""
        scores, penalty = model.training_scores(rows, batch)
        with torch.autocast(scores.device.type, enabled=False):
            targets = to_device(scores, rows.target.index_select(0, batch) / model.scale)
            return self.loss.function(scores.float() / model.scale, targets), penalty

    def validate(self, recommender: Recommender, train: Interactions, valid: Interactions) -> dict[str, float]:
        """Measure a model on the validation rows, quickly enough to do so after every epoch."""
        return measure_rows(recommender, valid)

    def describe_validation(self, recommender: Recommender, valid: Interactions) -> str:
        """Say what `validate` computes its metrics over."""
        return describe_candidates(valid)

    def measure_trial(self, recommender: Recommender, train: Interactions, valid: Interactions) -> dict[str, float]:
        """Return the metrics that evaluation would report for the validation rows, for tuning."""
        return self.validate(recommender, train, valid)

    def users_per_block(self, n_items: int) -> int:
        """Return for how many users a model scores the whole catalogue in one call."""
        return max(1, SCORES_PER_BLOCK // n_items)

    def event_weights(self, targets: Tensor) -> Tensor | None:
        """Return the weights that histories give to interactions with these targets, or None if all count alike."""
        return None

    def measure(self, users: Array, targets: Array, predictions: Array) -> dict[str, float]:
        """Compute the task's metrics from three (rows,) arrays."""
        return {name: metric.overall(users, targets, predictions) for name, metric in self.metrics.items()}

    def metric_names(self, cutoffs: Sequence[int]) -> list[str]:
        """Return the names of the metrics that are reported for the validation and test rows."""
        return list(self.metrics)

    def tuning_metric(self, given: str | None, cutoffs: Sequence[int]) -> tuple[str, bool]:
        """Return the given metric, or else the stopping metric, and whether higher is better."""
        metric, names = (given or self.stopping_metric).lower(), self.metric_names(cutoffs)
        if metric in names:
            return metric, self.higher_is_better(metric)
        remedy, cutoff = f"Choose one of {', '.join(names)}.", metric.partition("@")[2]
        if cutoff.isdecimal() and metric in self.metric_names([int(cutoff)]):
            remedy = f"Add --set train.cutoffs={cutoff}."
        raise ModelError(f'"{given}" is not among the validation metrics of the task {self.name}.\n{remedy}')

    def higher_is_better(self, metric: str) -> bool:
        """Tell in which direction one of the reported metrics improves."""
        return self.metrics[metric].higher_is_better

    def objective(self, metrics: Mapping[str, float]) -> float:
        """Return the stopping metric, signed so that lower is better."""
        value = metrics[self.stopping_metric]
        return -value if self.higher_is_better(self.stopping_metric) else value

    def score_offset(self, features: Features) -> float:
        """Return what to add to a network's output, which starts near zero."""
        return 0.0

    def score_unit(self, features: Features) -> float:
        """Return what to multiply a network's output by. Its loss is computed in this unit too."""
        return 1.0

    def score_scale(self, targets: Tensor) -> float:
        """Return what to multiply a standardised output by to make it a score."""
        return 1.0

    def default_score(self, features: Features, rating: float | None, stars: float) -> float:
        """Return the score of a pair that a model knows nothing about.

        Args:
            features: The statistics of the training rows.
            rating: The rating that the user has chosen for such pairs, if any.
            stars: The rating to predict otherwise, on a scale of five stars.
        """
        return 0.0

    @abstractmethod
    def check_targets(self, targets: Tensor, split: str) -> None:
        """Refuse a split whose targets cannot be learned or measured."""

    @abstractmethod
    def is_interaction(self, targets: Tensor) -> Tensor:
        """Return a mask of the rows in which the user chose the item. They make up histories and graph edges."""

    @abstractmethod
    def is_relevant(self, targets: Tensor, features: Features) -> Tensor:
        """Return a mask of the held-out rows that count as hits when the catalogue is ranked."""

    @abstractmethod
    def to_predictions(self, scores: Tensor, features: Features) -> Tensor:
        """Convert a model's scores to what users are shown: probabilities or ratings."""

    @abstractmethod
    def popularity_scores(self, train: ItemTotals, features: Features) -> Tensor:
        """Return the (items,) scores of the baseline that ranks alike for every user."""
