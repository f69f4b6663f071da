"""The statistics of one table: means over runs, and each model against the best baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow.parquet as pq
from scipy.stats import rankdata, wilcoxon

from recmodels.evaluation.metrics import Array
from recmodels.tasks import Task, find_task

Run = Mapping[str, Any]
SIGNIFICANCE_LEVEL = 0.05


@dataclass
class MetricSummary:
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
    # It is None unless `p_holm` is below the significance level, and the test and the means point the same way.
    significantly: Literal["better", "worse"] | None = None
    # Whether no row has a better mean, to the four decimals that are printed.
    best: bool = False


@dataclass
class RowSummary:
    """All metrics of one row."""

    label: str
    model: str
    baseline: bool
    # By part ("test", "warm", "cold", "valid_catalogue", "catalogue"), then by metric.
    parts: dict[str, dict[str, MetricSummary]] = field(default_factory=dict)


def compare_rows(runs: Sequence[Run], predictions: Sequence[Path], split: str = "test") -> list[RowSummary]:
    """Summarise one table's runs by row, and test each row against the best baseline.

    Args:
        runs: The runs, as results.json describes them.
        predictions: The predictions.parquet of each run.
        split: The split to compare them on.
    """
    if not runs:
        return []
    task = find_task(runs[0]["task"])
    runs_by_row: dict[str, list[int]] = {}
    for number, run in enumerate(runs):
        runs_by_row.setdefault(run["row"], []).append(number)
    rows = [_average_runs([runs[number] for number in numbers], split) for numbers in runs_by_row.values()]
    _mark_best(rows, task)
    if split == "test" and len({row.baseline for row in rows}) == 2:
        by_user = {
            label: _metrics_by_user(task, [predictions[number] for number in numbers])
            for label, numbers in runs_by_row.items()
        }
        _test_against_baselines(rows, by_user, task, split)
    return rows


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by Holm's method."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(p) for p in corrected[np.argsort(order)]]


def _sign(task: Task, metric: str) -> int:
    """Return 1 if higher is better, -1 if lower is, and 0 for a count."""
    if metric in task.metrics:
        return 1 if task.metrics[metric].higher_is_better else -1
    return int("@" in metric)


def _mark_best(rows: Sequence[RowSummary], task: Task) -> None:
    columns: dict[tuple[str, str], list[MetricSummary]] = {}
    for row in rows:
        for part, metrics in row.parts.items():
            for metric, summary in metrics.items():
                columns.setdefault((part, metric), []).append(summary)
    for (_, metric), summaries in columns.items():
        if sign := _sign(task, metric):
            best = max(round(sign * summary.mean, 4) for summary in summaries)
            for summary in summaries:
                summary.best = round(sign * summary.mean, 4) == best


def _test_against_baselines(
    rows: Sequence[RowSummary], by_user: Mapping[str, Mapping[str, Array]], task: Task, split: str
) -> None:
    baselines, others = ([row for row in rows if row.baseline == wanted] for wanted in (True, False))
    tested = []
    for metric in rows[0].parts[split]:
        sign = _sign(task, metric)
        best = baselines[int(np.argmax([sign * row.parts[split][metric].mean for row in baselines]))]
        to_beat = best.parts[split][metric].mean
        for row in others:
            summary = row.parts[split][metric]
            gains = sign * (by_user[row.label][metric] - by_user[best.label][metric])
            gains = gains[~np.isnan(gains)]
            summary.against, summary.users, summary.users_better = best.label, len(gains), int((gains > 0).sum())
            summary.improvement = sign * (summary.mean - to_beat) / to_beat if to_beat else None
            summary.p, direction = _signed_rank_test(gains)
            tested.append((summary, direction if direction * sign * (summary.mean - to_beat) > 0 else 0))
    corrected = holm_correction([summary.p or 0.0 for summary, _ in tested])
    for (summary, direction), p_holm in zip(tested, corrected, strict=True):
        summary.p_holm = p_holm
        if direction and p_holm < SIGNIFICANCE_LEVEL:
            summary.significantly = "better" if direction > 0 else "worse"


def _signed_rank_test(gains: Array) -> tuple[float, float]:
    """Return the two-sided p-value of the (users,) gains, and a number that is positive if they lean above zero."""
    nonzero = gains[gains != 0]
    if not len(nonzero):
        return 1.0, 0.0
    return float(wilcoxon(gains).pvalue), float(np.sign(nonzero) @ rankdata(np.abs(nonzero)))


def _average_runs(runs: Sequence[Run], split: str) -> RowSummary:
    values: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        for part, metrics in {split: run["metrics"][split], **run["breakdown"]}.items():
            for metric, value in metrics.items():
                # The table's notes say whether a part is inflated.
                if metric != "inflated":
                    values.setdefault((part, metric), []).append(value)
    row = RowSummary(runs[0]["row"], runs[0]["model"], runs[0]["baseline"])
    for (part, metric), found in values.items():
        spread = float(np.std(found, ddof=1)) if len(found) > 1 else None
        published = runs[0]["published"].get(metric) if part == "test" else None
        row.parts.setdefault(part, {})[metric] = MetricSummary(len(found), float(np.mean(found)), spread, published)
    return row


def _metrics_by_user(task: Task, files: Sequence[Path]) -> dict[str, Array]:
    """Average each user's metrics over the runs in which they are defined. A user with no such run gets NaN."""
    users, values = [], []
    for file in files:
        table = pq.read_table(file)
        user, truth, score = (table[name].to_numpy() for name in ("user_idx", task.target_column, "score"))
        users.append(np.unique(user))
        values.append({name: metric.per_user(user, truth, score).values for name, metric in task.metrics.items()})
    user, means = np.concatenate(users), {}
    for name in values[0]:
        value = np.concatenate([run[name] for run in values])
        counts = np.bincount(user, ~np.isnan(value))
        means[name] = np.bincount(user, np.nan_to_num(value)) / np.where(counts, counts, np.nan)
    return means
