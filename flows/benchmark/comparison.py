"""The statistics of one table: means over runs, and each model against the best baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from scipy.stats import wilcoxon

from recmodels.evaluation.metrics import LOWER_IS_BETTER, MEASURES, Array

Run = Mapping[str, Any]


@dataclass
class Figure:
    """One metric of one row, over the runs in which it is defined."""

    runs: int
    mean: float
    # The sample standard deviation, which one run does not have.
    spread: float | None
    published: float | None = None
    # For a row that is no baseline. The improvement is a share of the baseline's mean, and positive if better.
    against: str | None = None
    improvement: float | None = None
    users: int | None = None
    users_better: int | None = None
    p: float | None = None
    p_holm: float | None = None


@dataclass
class RowFigures:
    label: str
    model: str
    baseline: bool
    # By part ("test", "warm", "cold", "catalogue"), then by metric.
    parts: dict[str, dict[str, Figure]] = field(default_factory=dict)


def compare(runs: Sequence[Run], predictions: Sequence[Path]) -> list[RowFigures]:
    """The runs of one table, with each one's predictions.parquet."""
    of_row: dict[str, list[int]] = {}
    for number, run in enumerate(runs):
        of_row.setdefault(run["row"], []).append(number)
    rows = [_averaged([runs[number] for number in numbers]) for numbers in of_row.values()]
    baselines, others = ([row for row in rows if row.baseline == wanted] for wanted in (True, False))
    if not baselines or not others:
        return rows
    by_user = {label: _by_user([predictions[number] for number in numbers]) for label, numbers in of_row.items()}
    tested = []
    for metric in rows[0].parts["test"]:
        sign = -1 if metric in LOWER_IS_BETTER else 1
        best = baselines[int(np.argmax([sign * row.parts["test"][metric].mean for row in baselines]))]
        to_beat = best.parts["test"][metric].mean
        for row in others:
            figure = row.parts["test"][metric]
            gains = sign * (by_user[row.label][metric] - by_user[best.label][metric])
            gains = gains[~np.isnan(gains)]
            figure.against, figure.users, figure.users_better = best.label, len(gains), int((gains > 0).sum())
            figure.improvement = sign * (figure.mean - to_beat) / to_beat if to_beat else None
            figure.p = float(wilcoxon(gains).pvalue) if gains.any() else 1.0
            tested.append(figure)
    for figure, corrected in zip(tested, holm([figure.p or 0.0 for figure in tested]), strict=True):
        figure.p_holm = corrected
    return rows


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(p) for p in corrected[np.argsort(order)]]


def _averaged(runs: Sequence[Run]) -> RowFigures:
    values: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        for part, figures in {"test": run["metrics"]["test"], **run["breakdown"]}.items():
            for metric, value in figures.items():
                values.setdefault((part, metric), []).append(value)
    row = RowFigures(runs[0]["row"], runs[0]["model"], runs[0]["baseline"])
    for (part, metric), found in values.items():
        spread = float(np.std(found, ddof=1)) if len(found) > 1 else None
        published = runs[0]["published"].get(metric) if part == "test" else None
        row.parts.setdefault(part, {})[metric] = Figure(len(found), float(np.mean(found)), spread, published)
    return row


def _by_user(files: Sequence[Path]) -> dict[str, Array]:
    """Each metric of each user's test rows, as its mean over the runs in which it is defined, or else NaN."""
    users, values = [], []
    for file in files:
        table = pq.read_table(file)
        task, target = ("labels", "label") if "label" in table.column_names else ("ratings", "rating")
        user, truth, score = (table[name].to_numpy() for name in ("user_idx", target, "score"))
        users.append(np.unique(user))
        values.append({name: measure(user, truth, score).values for name, measure in MEASURES[task].items()})
    user, means = np.concatenate(users), {}
    for metric in values[0]:
        value = np.concatenate([run[metric] for run in values])
        counts = np.bincount(user, ~np.isnan(value))
        means[metric] = np.bincount(user, np.nan_to_num(value)) / np.where(counts, counts, np.nan)
    return means
