"""Metrics of held-out rows: all together, and the warm and the cold ones apart."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from recmodels.evaluation.notes import held_out_note
from recmodels.recommender import Recommender
from recmodels.serving.ranking import predict_pairs

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset, Interactions


def measure_rows(recommender: Recommender, rows: Interactions) -> dict[str, float]:
    """Predict the rows, and compute the task's metrics on them."""
    predictions = predict_pairs(recommender, rows.user, rows.item)
    return recommender.task.measure(rows.user.numpy(), rows.target.numpy(), predictions)


def describe_candidates(rows: Interactions) -> str:
    """Say what the metrics of these held-out rows are computed over."""
    return held_out_note(len(rows) / len(rows.user.unique()), float(rows.sampled.float().mean()))


def measure_warm_and_cold(
    dataset: Dataset, predictions: NDArray[np.float64], learned: Dataset
) -> dict[str, dict[str, float]]:
    """Measure the warm and the cold test rows apart, leaving out any metric that is undefined for them.

    A test row is cold if its user or its item has no observed row among the training rows of `learned`.
    """
    test, train = dataset.splits["test"], learned.splits["train"]
    is_warm_item = learned.item_totals().observed_rows > 0
    is_warm = (torch.isin(test.user, train.user[~train.sampled]) & is_warm_item[test.item]).numpy()
    parts = {}
    for name, mask in (("warm", is_warm), ("cold", ~is_warm)):
        if mask.any():
            found = dataset.features.task.measure(test.user.numpy()[mask], test.target.numpy()[mask], predictions[mask])
            defined = {metric: value for metric, value in found.items() if not math.isnan(value)}
            parts[name] = {"rows": int(mask.sum()), **defined}
    return parts
