"""The base class of each task's evaluation, and what an evaluation leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from recmodels.data.model_folder import METRICS, PREDICTIONS, REPORTED, USER_METRICS, write_json
from recmodels.settings import Settings, cutoffs_in

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset
    from recmodels.recommender import Recommender


@dataclass(frozen=True)
class Evaluation:
    """What metrics.json, predictions.parquet and, for lists, user_metrics.parquet hold."""

    results: dict[str, Any]
    predictions: pa.Table
    user_metrics: pa.Table | None = None

    def save(self, folder: Path) -> None:
        """Write them into a folder."""
        write_json(folder / METRICS, self.results)
        pq.write_table(self.predictions, folder / PREDICTIONS)
        if self.user_metrics is not None:
            pq.write_table(self.user_metrics, folder / USER_METRICS, compression="zstd")


class Evaluator(ABC):
    """Collects the metrics of a model and of the popularity baseline. Each split may be measured with another fit.

    Args:
        dataset: The dataset.
        settings: The settings of evaluation.
        seed: The seed of any sample of users.
        training_log: The log of the model's first fit.
    """

    def __init__(self, dataset: Dataset, settings: Settings, seed: int, training_log: Mapping[str, Any]) -> None:
        self.dataset, self.settings, self.seed, self.training_log = dataset, settings, seed, training_log
        self.cutoffs = cutoffs_in(settings.cutoffs)
        self.results: dict[str, Any] = {name: {} for name in REPORTED} | {"warnings": []}

    @abstractmethod
    def measure(self, model: Recommender, baseline: Recommender, learned: Dataset, splits: Sequence[str]) -> None:
        """Measure a model and the baseline on some held-out splits. Both have fitted `learned`'s training rows."""

    @abstractmethod
    def finish(self) -> Evaluation:
        """Return the evaluation, once every split has been measured."""
