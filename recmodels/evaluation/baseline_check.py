"""Warnings of a model that has learned nothing that a baseline does not know. Only validation rows are used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from recmodels.evaluation.metrics import Array, Metric
from recmodels.evaluation.significance import paired_test

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset

# The rows are dealt into this many groups, whose spread gives the standard error of a lead.
N_GROUPS = 20
MIN_STANDARD_ERRORS = 2.0


def list_warnings(metric: str, own: Array, popularity: Array) -> Iterator[str]:
    """Yield a warning unless a model's (validation users,) values of a metric are significantly above popularity's."""
    lead = paired_test(own, popularity) if len(own) > 1 else {"low": 0.0, "high": 0.0}
    if lead["low"] <= 0:
        verdict = (
            "worse than popularity, over" if lead["high"] < 0 else "no better than popularity, within the noise of"
        )
        yield (
            f"The model is {verdict} {len(own):,} validation users: its {metric} is {own.mean():.4f}, and popularity's "
            f"is {popularity.mean():.4f}. Check the data, or try recmill tune or another model."
        )


def pair_warnings(dataset: Dataset, predictions: Array, popularity: Array, results: Mapping[str, Any]) -> Iterator[str]:
    """Yield a warning for each way in which a model fails to beat popularity.

    Args:
        dataset: The dataset.
        predictions: The model's (validation rows,) predictions.
        popularity: Those of the popularity baseline.
        results: The metrics of both, as metrics.json holds them.
    """
    task, valid = dataset.features.task, dataset.splits["valid"]
    name, users, targets = task.headline_metric, valid.user.numpy(), valid.target.numpy()
    # On targets that are noise, popularity fits the noise and is easy to beat, but a constant is not.
    baselines = [popularity, np.full(len(valid), dataset.features.target_mean)]
    if not all(_is_clearly_better(task.metrics[name], targets, predictions, other) for other in baselines):
        own, popular, constant = (task.metrics[name].overall(users, targets, one) for one in (predictions, *baselines))
        yield (
            f"The model is no better than popularity or a constant, given the noise of {len(valid):,} validation "
            f"rows: its {name} is {own:.4f}, and theirs are {popular:.4f} and {constant:.4f}. Check the data, or try "
            "recmill tune or another model."
        )
    # Only with drawn negatives is a model trained to pick items out of the catalogue.
    elif valid.sampled.any() and "valid_catalogue" in results["breakdown"]:
        own, popular = (results[key]["valid_catalogue"]["ndcg@10"] for key in ("breakdown", "popularity_breakdown"))
        if own <= popular:
            yield (
                f"The model's lists are no better than popularity's: over the whole catalogue, its validation ndcg@10 "
                f"is {own:.4f}, against {popular:.4f}. Try recmill tune or another model."
            )


def _is_clearly_better(metric: Metric, targets: Array, predictions: Array, baseline: Array) -> bool:
    groups = np.random.default_rng(0).permutation(len(targets)) % N_GROUPS
    own, other = (metric.per_user(groups, targets, values).values for values in (predictions, baseline))
    leads = own - other if metric.higher_is_better else other - own
    leads = leads[~np.isnan(leads)]
    return len(leads) > 1 and bool(leads.mean() > MIN_STANDARD_ERRORS * leads.std(ddof=1) / np.sqrt(len(leads)))
