"""The evaluation of the tasks `labels` and `ratings`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch

from recmodels.evaluation.baseline_check import pair_warnings
from recmodels.evaluation.catalogue import CATALOGUE_PARTS, CatalogueEvaluator, affordable_users
from recmodels.evaluation.evaluator import Evaluation, Evaluator
from recmodels.evaluation.held_out import describe_candidates, measure_warm_and_cold
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.notes import catalogue_note
from recmodels.serving.ranking import predict_pairs

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset
    from recmodels.recommender import Recommender


class PairEvaluator(Evaluator):
    """Predicts the held-out rows, and ranks the whole catalogue for as many users as is affordable."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._catalogue: CatalogueEvaluator | None = None
        self._test_predictions: Array = np.zeros(0)

    def measure(self, model: Recommender, baseline: Recommender, learned: Dataset, splits: Sequence[str]) -> None:
        results, predictions = self.results, []
        self._catalogue = self._catalogue or self._catalogue_for(model)
        for recommender, metrics, breakdown in (
            (model, results["metrics"], results["breakdown"]),
            (baseline, results["popularity"], results["popularity_breakdown"]),
        ):
            by_split = {}
            for split in splits:
                rows = self.dataset.splits[split]
                by_split[split] = predict_pairs(recommender, rows.user, rows.item)
                metrics[split] = model.task.measure(rows.user.numpy(), rows.target.numpy(), by_split[split])
            if "test" in splits:
                breakdown |= measure_warm_and_cold(self.dataset, by_split["test"], learned)
            breakdown |= self._catalogue.measure(recommender, splits)
            predictions.append(by_split)
        own, popular = predictions
        self._test_predictions = own.get("test", self._test_predictions)
        if isinstance(model, type(baseline)):
            return
        # Popularity's ranking does not depend on which negatives were drawn.
        if self.dataset.has_leaking_negatives:
            for part in results["breakdown"].keys() & CATALOGUE_PARTS.values():
                results["breakdown"][part]["inflated"] = True
        if "valid" in splits:
            results["warnings"] += pair_warnings(self.dataset, own["valid"], popular["valid"], results)

    def finish(self) -> Evaluation:
        results, task, split = self.results, self.dataset.features.task, self.dataset.held_out_splits[-1]
        rows = self.dataset.splits[split]
        results["notes"] = {"held_out": describe_candidates(rows)}
        if part := results["breakdown"].get(CATALOGUE_PARTS[split]):
            results["notes"]["catalogue"] = catalogue_note(part, split)
        test = rows if split == "test" else rows.select(torch.arange(0))
        for name in task.metrics_by_user if len(test) else ():
            found = task.metrics[name].per_user(test.user.numpy(), test.target.numpy(), self._test_predictions)
            summary = {"mean": found.mean, "users": found.users, "skipped": found.skipped}
            results[f"test_user_{name}"] = summary if found.users else None
        columns = {
            "row_id": test.row_id.numpy(),
            "user_idx": test.user.int().numpy(),
            "item_idx": test.item.int().numpy(),
            task.target_column: test.target.to(task.target_dtype).numpy(),
            "score": self._test_predictions,
        }
        return Evaluation(results, pa.table(columns))

    def _catalogue_for(self, model: Recommender) -> CatalogueEvaluator:
        users = self.settings.catalogue_users
        if users < 0:
            epochs = self.training_log.get("epochs")
            users = affordable_users(model, len(epochs) if isinstance(epochs, list) else 1)
        return CatalogueEvaluator(self.dataset, users, self.seed, self.cutoffs)
