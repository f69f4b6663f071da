"""The statistics of one table: means over runs, intervals over users, and each model against the best baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy.stats import rankdata, wilcoxon

from recmodels.evaluation.metrics import Array
from recmodels.evaluation.significance import confidence_interval, paired_test
from recmodels.recommender import LIST_TASKS
from recmodels.tasks import Task, find_task

Run = Mapping[str, Any]
SIGNIFICANCE_LEVEL = 0.05
COUNTS = ("rows", "users", "all_users")
USER = "user_idx"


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
    # Whether no row has a better mean and some row has a worse one, to the four decimals that are printed.
    best: bool = False
    # The ends of the 95% confidence interval over users, for the metrics of lists.
    low: float | None = None
    high: float | None = None


@dataclass
class RowSummary:
    """All metrics of one row."""

    label: str
    model: str
    baseline: bool
    # By part (the split, or a key of the runs' `breakdown`), then by metric.
    parts: dict[str, dict[str, MetricSummary]] = field(default_factory=dict)
    # The settings that tuning chose in each run.
    tuned: list[dict[str, Any]] = field(default_factory=list)


def compare_rows(runs: Sequence[Run], files: Sequence[Path], split: str, metrics: Sequence[str]) -> list[RowSummary]:
    """Summarise one table's runs by row, and test each row against the best baseline.

    Args:
        runs: The runs, as results.json describes them.
        files: For each run, the user_metrics.parquet of a list task, or else its predictions.parquet.
        split: The split to compare them on.
        metrics: The metrics to test.
    """
    task = find_task(runs[0]["task"])
    runs_by_row: dict[str, list[int]] = {}
    for number, run in enumerate(runs):
        runs_by_row.setdefault(run["row"], []).append(number)
    rows = [_average_runs([runs[number] for number in numbers], split) for numbers in runs_by_row.values()]
    _mark_best(rows, task)

    of_lists = task.name in LIST_TASKS
    # Only test rows have their predictions stored.
    is_tested = len({row.baseline for row in rows}) == 2 and (of_lists or split == "test")
    if not (of_lists or is_tested):
        return rows
    by_user = {}
    for row in rows:
        own = [files[number] for number in runs_by_row[row.label]]
        by_user[row.label] = _average_by_user([_read_lists(f, split) if of_lists else _measure(f, task) for f in own])
        if of_lists:
            _add_intervals(row.parts[split], by_user[row.label])
    if is_tested:
        _test_against_baselines(rows, by_user, task, split, metrics)
    return rows


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by Holm's method."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(p) for p in corrected[np.argsort(order)]]


def _average_runs(runs: Sequence[Run], split: str) -> RowSummary:
    values: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        for part, metrics in {split: run["metrics"][split], **run["breakdown"]}.items():
            for metric, value in metrics.items():
                # The table's notes say whether a part is inflated.
                if metric != "inflated":
                    values.setdefault((part, metric), []).append(value)
    tuned = [run["tuned"] for run in runs if run["tuned"]]
    row = RowSummary(runs[0]["row"], runs[0]["model"], runs[0]["baseline"], tuned=tuned)
    for (part, metric), found in values.items():
        spread = float(np.std(found, ddof=1)) if len(found) > 1 else None
        published = runs[0]["published"].get(metric) if part == "test" else None
        row.parts.setdefault(part, {})[metric] = MetricSummary(len(found), float(np.mean(found)), spread, published)
    return row


def _mark_best(rows: Sequence[RowSummary], task: Task) -> None:
    columns: dict[tuple[str, str], list[MetricSummary]] = {}
    for row in rows:
        for part, metrics in row.parts.items():
            for metric in metrics.keys() - COUNTS:
                columns.setdefault((part, metric), []).append(metrics[metric])
    for (part, metric), summaries in columns.items():
        # Figures from different samples of the users cannot be ranked against each other.
        if len({row.parts[part]["users"].mean for row in rows if "users" in row.parts.get(part, {})}) > 1:
            continue
        sign = 1 if part.endswith("catalogue") or task.higher_is_better(metric) else -1
        printed = [round(sign * summary.mean, 4) for summary in summaries]
        for summary, value in zip(summaries, printed, strict=True):
            summary.best = min(printed) < value == max(printed)


def _read_lists(file: Path, split: str) -> pl.DataFrame:
    """Return the metrics of each user's list."""
    return pl.read_parquet(file, glob=False).filter(split=split).drop("split")


def _measure(file: Path, task: Task) -> pl.DataFrame:
    """Compute each user's metrics on their own test rows. One that is not defined for a user is null."""
    rows = pl.read_parquet(file, glob=False)
    user, truth, score = (rows[name].to_numpy() for name in (USER, task.target_column, "score"))
    values = {name: metric.per_user(user, truth, score).values for name, metric in task.metrics.items()}
    return pl.DataFrame({USER: np.unique(user), **values}, nan_to_null=True)


def _average_by_user(runs: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Average each user's metrics over the runs in which they are defined."""
    return pl.concat(runs).group_by(USER).mean().sort(USER)


def _add_intervals(summaries: Mapping[str, MetricSummary], by_user: pl.DataFrame) -> None:
    for metric in summaries.keys() & by_user.columns if by_user.height > 1 else ():
        low, high = confidence_interval(by_user[metric].to_numpy())
        # Where the runs have different users, the mean of the runs is not quite the mean of the users.
        summary, margin = summaries[metric], (high - low) / 2
        summary.low, summary.high = summary.mean - margin, summary.mean + margin


def _test_against_baselines(
    rows: Sequence[RowSummary], by_user: Mapping[str, pl.DataFrame], task: Task, split: str, metrics: Sequence[str]
) -> None:
    baselines, others = ([row for row in rows if row.baseline == wanted] for wanted in (True, False))
    # A list metric is a mean over users, which is what a t-test tests. AUC and RMSE are not.
    test = _t_test if task.name in LIST_TASKS else _signed_rank_test
    tested = []
    for metric in metrics:
        sign = 1 if task.higher_is_better(metric) else -1
        best = baselines[int(np.argmax([sign * row.parts[split][metric].mean for row in baselines]))]
        to_beat = best.parts[split][metric].mean
        for row in others:
            summary = row.parts[split][metric]
            gain = sign * (summary.mean - to_beat)
            summary.against, summary.improvement = best.label, gain / to_beat if to_beat else None
            # Coverage belongs to all lists together.
            if metric not in by_user[row.label].columns:
                continue
            gains = sign * _differences(by_user[row.label], by_user[best.label], metric)
            summary.users, summary.users_better = len(gains), int((gains > 0).sum())
            summary.p, direction = test(gains) if len(gains) > 1 and gains.any() else (1.0, 0.0)
            tested.append((summary, direction if direction * gain > 0 else 0))
    corrected = holm_correction([summary.p or 0.0 for summary, _ in tested])
    for (summary, direction), p_holm in zip(tested, corrected, strict=True):
        summary.p_holm = p_holm
        if direction and p_holm < SIGNIFICANCE_LEVEL:
            summary.significantly = "better" if direction > 0 else "worse"


def _differences(row: pl.DataFrame, baseline: pl.DataFrame, metric: str) -> Array:
    """Return a row's metric less the baseline's, for each user who has both."""
    pairs = row.select(USER, own=metric).join(baseline.select(USER, other=metric), on=USER, maintain_order="left")
    return (pairs["own"] - pairs["other"]).drop_nulls().to_numpy()


def _t_test(gains: Array) -> tuple[float, float]:
    """Return the two-sided p-value of the (users,) gains, and their mean."""
    result = paired_test(gains, np.zeros_like(gains))
    return result["p"], result["difference"]


def _signed_rank_test(gains: Array) -> tuple[float, float]:
    """Return the two-sided p-value of the (users,) gains, and the sum of their signed ranks."""
    nonzero = gains[gains != 0]
    return float(wilcoxon(gains).pvalue), float(np.sign(nonzero) @ rankdata(np.abs(nonzero)))
