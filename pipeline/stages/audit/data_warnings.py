"""Find what makes a dataset's results doubtful without failing its audit. Each warning ends in its remedy."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import ITEM_ID, ITEM_TEXTS, RATING, SPLIT, TEST, TEXT, USER_ID, USER_IDX, VALID
from pipeline.partitioned import COUNT
from pipeline.stages.audit.dataset import AuditedDataset
from pipeline.stages.audit.files import PAIR, AuditedPartition
from pipeline.stages.audit.row_checks import identical_rows_in_two_splits
from pipeline.stages.audit.stage import NEGATIVES_LEAK, negatives_avoid_held_out
from pipeline.stages.filter.stage import threshold_below
from pipeline.stages.split.stage import PER_USER_KINDS, TIME_KINDS

Warnings = Iterator[str]

# At most this share of the ratings at either end can be outliers, and fewer ratings than this show no scale.
_OUTLIER_SHARE, _MIN_RATINGS = 0.05, 10
# An outlier lies beyond a gap that is this many times the scale of the ratings before it.
_OUTLIER_GAP = 3
# Most catalogues have a few items without a title, which the manifest counts.
_SHARE_WITHOUT_TEXT = 0.1


def large_losses(data: AuditedDataset) -> Warnings:
    """Repeat what the read and filter stages found, such as a join that matched few ids."""
    for stage in ("read", "filter"):
        yield from data.manifest.get(stage, {}).get("warnings", ())


def leaking_negatives(data: AuditedDataset) -> Warnings:
    """Warn if the training negatives were drawn to avoid the held-out rows."""
    if negatives_avoid_held_out(data.manifest):
        yield NEGATIVES_LEAK


def identical_rows_across_given_splits(data: AuditedDataset) -> Warnings:
    """Warn if a source's own split puts copies of a row into two splits."""
    is_log_with_own_split = data.split_kind.startswith("given") and data.manifest["read"]["repeats"] == "keep"
    if not is_log_with_own_split or data.has_lists:
        return
    if count := sum(data.partitions.map(identical_rows_in_two_splits).map(len)):
        yield (
            f"The source's split column puts identical rows into two splits ({count:,} distinct ones). If they are "
            "copies of one event, every held-out metric is inflated.\n"
            "Fix the split column, add timestamps that tell the rows apart, or set split.kind=user-ratio."
        )


def constant_ratings(data: AuditedDataset) -> Warnings:
    """Warn if all ratings are equal, which usually means that the rows are implicit feedback."""
    if RATING not in data.columns:
        return
    ratings = data.totals(RATING)[RATING]
    if data.counts["rows"] > 1 and len(ratings) == 1 and (rating := ratings[0]) is not None:
        yield (
            f"Every rating is the same, {rating:g}, so there is nothing to predict and any model looks perfect.\n"
            "If each row means that the user liked the item, make them positives with --set task=labels "
            f"--set labels.threshold={threshold_below(rating):g}."
        )


def outlying_ratings(data: AuditedDataset) -> Warnings:
    """Warn if a few ratings lie far outside the rest, and name the farthest."""
    if RATING not in data.columns:
        return
    counts = data.totals(RATING).filter(pl.col(RATING).is_finite()).sort(RATING)
    if counts[COUNT].sum() < _MIN_RATINGS:
        return
    low, high = usual_range(counts[RATING].to_numpy().astype(np.float64), counts[COUNT].to_numpy())
    distance = pl.max_horizontal(low - pl.col(RATING).cast(pl.Float64), pl.col(RATING).cast(pl.Float64) - high)
    if n_outliers := int(counts.filter(distance > 0)[COUNT].sum()):
        is_farthest = distance == counts.select(distance.max()).item()
        farthest = data.with_ids(data.rows.map(lambda rows: rows.filter(is_farthest)).first_row()).row(0, named=True)
        others = f" It is the farthest of {n_outliers:,} such ratings." if n_outliers > 1 else ""
        yield (
            f"The rating {farthest[RATING]:g} of user {farthest[USER_ID]!r} for item {farthest[ITEM_ID]!r} lies far "
            f"outside the rest, which run from {low:g} to {high:g}, and will dominate training and RMSE.{others}\n"
            "If it is a typing error or stands for a missing rating, correct or remove it in the source."
        )


def usual_range(values: NDArray[np.float64], counts: NDArray[np.integer]) -> tuple[float, float]:
    """Return the lowest and the highest rating that are not outliers.

    The range grows outwards from the central ratings, and ends at the first wide gap. A long tail without gaps, such
    as that of play counts, therefore has no outliers.

    Args:
        values: The (distinct,) ratings, in ascending order.
        counts: The (distinct,) number of rows that have each.

    >>> usual_range(np.array([1.0, 3.0, 5.0, 55.0]), np.array([4, 9, 6, 1]))
    (1.0, 5.0)
    """
    return -_last_before_gap(-values[::-1], counts[::-1]) + 0.0, _last_before_gap(values, counts)


def _last_before_gap(values: NDArray[np.float64], counts: NDArray[np.integer]) -> float:
    """Return the highest of the ascending `values` that no wide gap separates from the central ones."""
    total = int(counts.sum())
    trimmed = max(1, int(total * _OUTLIER_SHARE))
    first, last = np.searchsorted(counts.cumsum(), [trimmed, total - 1 - trimmed], side="right")
    tail = values[last:]
    # The distance from 0 counts too, or a single 1 among ratings of 4.5 and 5 would be an outlier.
    scale = np.maximum(tail[:-1], 0) - min(values[first], 0)
    gaps = np.flatnonzero((np.diff(tail) > _OUTLIER_GAP * scale) & (scale > 0))
    return float(tail[gaps[0]] if len(gaps) else tail[-1])


def empty_splits(data: AuditedDataset) -> Warnings:
    """Warn if a held-out split that the recipe asks for has no rows, and say what would give it some."""
    kind, shares = data.split_kind, data.recipe["split"]
    present = {name for name in (VALID, TEST) if data.counts[f"observed {name}"]}
    if kind == "given":
        if VALID not in present and shares[VALID]:
            yield (
                "The source's split column has no valid rows, which training needs.\n"
                "Take them from the training rows with --set split.kind=given-test."
            )
        return
    wanted = [VALID] if shares[VALID] else []
    if kind != "given-test" and shares[TEST]:
        wanted.append(TEST)
    if not (empty := [name for name in wanted if name not in present]):
        return
    problem = f"The dataset has no {' or '.join(empty)} rows"
    most_rows = max(data.partitions.map(_most_events_of_a_user))
    if kind in PER_USER_KINDS and most_rows <= len(wanted):
        yield (
            f"{problem}, because no user has more than {'one row' if most_rows <= 1 else 'two rows'} to split, and "
            f"split.kind={kind} leaves each user one for training.\n"
            "Check that the user column names users and not rows, or split all rows together with "
            "--set split.kind=global-ratio."
        )
    else:
        yield (
            f"{problem}, because its share of so few rows is none.\n"
            f"Prepare it with more data, or a larger {' and '.join(f'split.{name}' for name in empty)}."
        )


def _most_events_of_a_user(data: AuditedPartition) -> int:
    """Return the greatest number of distinct rows that the split had to divide for one user."""
    rows = data.observed.filter(pl.col(SPLIT) != TEST) if data.split_kind == "given-test" else data.observed
    # Under the list tasks, a random split keeps all rows of a pair together.
    event = PAIR if data.has_lists and data.split_kind not in TIME_KINDS else [*PAIR, *data.time_columns]
    return rows.unique(event).group_by(USER_IDX).len().select(pl.max("len")).item() or 0


def encoder_warnings(data: AuditedDataset) -> Warnings:
    """Warn if many items have no text, and repeat what the encoders found, so that a cached run shows it too."""
    if ITEM_TEXTS in data:
        texts = data.read(ITEM_TEXTS)[TEXT]
        if texts.null_count() > _SHARE_WITHOUT_TEXT * len(texts):
            yield (
                f"{texts.null_count():,} of the {len(texts):,} items have no text, so their vectors are zeros.\n"
                "Check that the items table lists them, or name more columns in text.columns."
            )
    for report in data.manifest.get("encoders", {}).values():
        yield from report.get("warnings", ())


WARNINGS: tuple[Callable[[AuditedDataset], Warnings], ...] = (
    large_losses,
    leaking_negatives,
    identical_rows_across_given_splits,
    constant_ratings,
    outlying_ratings,
    empty_splits,
    encoder_warnings,
)
