"""Define the audit's checks that need only one user's rows at a time, and so run on each partition.

Each yields a message with the rows that break a rule, and shares no code with the stage that it checks.
"""

from collections.abc import Callable, Iterator

import polars as pl

from pipeline.config.schema import (
    IS_TARGET,
    LABEL,
    NANOSECOND,
    RATING,
    REPEAT,
    ROW_ID,
    SAMPLED,
    SEEN,
    SPLIT,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_IDX,
    VALID,
    WEIGHT,
)
from pipeline.stages.audit.files import (
    IS_HELD_OUT,
    PAIR,
    PAIR_KEY,
    SPLIT_ORDER,
    AuditedPartition,
    is_duplicated,
    rows_after_a_later_split,
)
from pipeline.stages.audit.stage import negatives_avoid_held_out
from pipeline.stages.split.stage import TIME_KINDS

Offences = Iterator[tuple[str, pl.DataFrame]]
LATE_TRAINING = "a training row is later than a held-out one"


def sampled_negatives(data: AuditedPartition) -> Offences:
    """Check that no sampled negative is a pair that its split knows as a positive, a logged negative or rated.

    A split knows its own rows and those of the earlier splits, or all rows if the negatives avoid held-out ones.
    """
    if SAMPLED not in data.rows.columns:
        return
    order = pl.lit(0) if negatives_avoid_held_out(data.manifest) else SPLIT_ORDER
    # Only these rows can conflict, and leaving out the others saves most of the joins' time.
    suspects = data.is_repeated | (data.rows[SAMPLED] & (data.rows[LABEL] == 1))
    rows = data.rows.filter(suspects).select(*PAIR, LABEL, SAMPLED, order=order)
    is_known = pl.col("order_right") <= pl.col("order")
    for what, others in (
        ("a positive", rows.filter(pl.col(LABEL) == 1)),
        ("a logged negative", rows.filter(pl.col(LABEL) == 0, ~pl.col(SAMPLED))),
    ):
        known = rows.filter(SAMPLED).join(others, on=PAIR).filter(is_known).unique([*PAIR, "order"])
        yield f"a sampled negative is {what}", known
    if data.recipe["negatives"]["pool"] == "unrated":
        # The rated pairs that have a row were checked above. The others are low ratings, which every split knows.
        low_ratings = data.read_seen().join(data.observed, on=PAIR, how="anti")
        rated = data.rows.filter(SAMPLED).join(low_ratings, on=PAIR, how="semi")
        yield "a sampled negative was rated", rated


def disjoint_splits(data: AuditedPartition) -> Offences:
    """Check that each row is in one known split, and that no row id, pair or row of a log is repeated across them."""
    rows = data.rows
    yield "a row is in no split", rows.filter(~pl.col(SPLIT).is_in([TRAIN, VALID, TEST]).fill_null(False))
    yield "a row_id occurs twice", rows.filter(is_duplicated(rows, pl.col(ROW_ID)))
    repeated = rows.filter(data.is_repeated)
    is_given = data.split_kind.startswith("given")
    if SAMPLED in rows.columns:
        # The splits draw independently unless they avoid held-out rows. sampled_negatives compares with observed rows.
        one_draw = PAIR if negatives_avoid_held_out(data.manifest) else [*PAIR, SPLIT]
        drawn_twice = repeated.filter(SAMPLED).filter(pl.len().over(one_draw) > 1)
        yield "a negative was sampled twice", drawn_twice.unique(PAIR)
        repeated = repeated.filter(~pl.col(SAMPLED)).filter(pl.len().over(PAIR) > 1)
    if data.manifest["read"]["repeats"] == "keep":
        if data.has_lists:
            # A split by time, or the source's own, may hold out a repeat, which only gets a warning.
            if not is_given and data.split_kind not in TIME_KINDS:
                yield "a pair is in two splits", data.repeats.unique(PAIR)
        # In a source's own split they may be separate events, so there they only get a warning.
        elif not is_given:
            yield "identical rows are in two splits", identical_rows_in_two_splits(data)
        return
    in_two_splits = pl.col(SPLIT).n_unique().over(PAIR) > 1
    remedy = " (fix the split column, or set source.repeats=keep for a log)" if is_given else ""
    yield f"an interaction is in two splits{remedy}", repeated.filter(in_two_splits).unique(PAIR)
    yield "an interaction occurs twice", repeated.filter(~in_two_splits).unique(PAIR)


def identical_rows_in_two_splits(data: AuditedPartition) -> pl.DataFrame:
    """Return each observed row that has a copy in another split. A model that trains on it has seen the answer."""
    repeated = data.observed.filter(is_duplicated(data.observed, PAIR_KEY))
    same_row = [*PAIR, *data.time_columns, LABEL if LABEL in repeated.columns else RATING]
    return repeated.filter(pl.col(SPLIT).n_unique().over(same_row) > 1).unique(same_row)


def split_protocol(data: AuditedPartition) -> Offences:
    """Check that under a split by each user's time, no row is later than one of a later split."""
    if data.is_split_by_timestamps and data.split_kind != "time":
        yield LATE_TRAINING, late_training_rows(data.rows, first_held_out_times(data.rows, per_user=True))
    if data.has_lists and data.split_kind in TIME_KINDS:
        yield "a row follows one of a later split", rows_after_a_later_split(data.rows)
    if data.is_sequential and data.split_kind == "given-test":
        late = rows_after_a_later_split(data.rows.filter(pl.col(SPLIT) != TEST))
        yield "a training row follows the validation row", late


def first_held_out_times(rows: pl.DataFrame, per_user: bool) -> pl.DataFrame:
    """Return the time of the first held-out row: of each user, or else one row for all."""
    first = [pl.col(TIMESTAMP).min()]
    if NANOSECOND in rows.columns:
        first.append(pl.col(NANOSECOND).filter(pl.col(TIMESTAMP) == pl.col(TIMESTAMP).min()).min())
    # The result has the split too, so that the results of several partitions can be given to this function again.
    first.append(pl.lit(TEST).alias(SPLIT))
    held_out = rows.filter(IS_HELD_OUT)
    return held_out.group_by(USER_IDX).agg(first) if per_user else held_out.select(first)


def with_first_held_out_time(rows: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `first_held_out_times` to the rows, with the prefix `first_`."""
    times = times.drop(SPLIT).rename(lambda name: name if name == USER_IDX else f"first_{name}")
    return rows.join(times, on=USER_IDX, how="left") if USER_IDX in times.columns else rows.join(times, how="cross")


def late_training_rows(rows: pl.DataFrame, first_held_out: pl.DataFrame) -> pl.DataFrame:
    """Return the training rows that are later than the `first_held_out_times`."""
    seconds, first = pl.col(TIMESTAMP), pl.col(f"first_{TIMESTAMP}")
    is_late = seconds > first
    if NANOSECOND in rows.columns:
        is_late |= (seconds == first) & (pl.col(NANOSECOND) > pl.col(f"first_{NANOSECOND}"))
    return with_first_held_out_time(rows.filter(~IS_HELD_OUT), first_held_out).filter(is_late)


def histories(data: AuditedPartition) -> Offences:
    """Check that a list dataset's rows are in the order of user and time, and that they count as seen."""
    if not data.has_lists:
        return
    rows = data.rows
    # The comparison is built from the finest column outwards. A missing time counts as the earliest.
    is_before_previous = pl.lit(False)
    for name in reversed([USER_IDX, *data.time_columns]):
        value = pl.col(name).cast(pl.Int64).fill_null(-(2**63))
        is_before_previous = (value < value.shift()) | ((value == value.shift()) & is_before_previous)
    is_misplaced = is_before_previous | (pl.col(ROW_ID) <= pl.col(ROW_ID).shift())
    yield "a row is out of the order of user, time and row_id", rows.filter(is_misplaced)
    yield "a row is oversampled", rows.filter(pl.col(REPEAT) > 1)
    seen = data.read_seen().select(PAIR_KEY).to_series().sort()
    targets = rows.filter(IS_TARGET) if IS_TARGET in rows.columns else rows
    # The rows are in the order of their users, so a binary search is several times quicker than a hash table.
    pairs = targets.select(PAIR_KEY).to_series()
    nearest = seen.extend_constant(None, 1).gather(seen.search_sorted(pairs))
    yield f"a pair is not in {SEEN.file}", targets.filter(nearest.ne_missing(pairs))


def oversampling(data: AuditedPartition) -> Offences:
    """Check that only training rows are repeated, and that every row counts at least once."""
    repeat = pl.col(REPEAT).fill_null(0)
    yield "a held-out row is oversampled", data.rows.filter(IS_HELD_OUT, repeat > 1)
    yield "a row has a repeat below 1", data.rows.filter(repeat < 1)


def finite_values(data: AuditedPartition) -> Offences:
    """Check that weights and ratings are finite, and that labels are 0 or 1."""
    if data.has_lists:
        is_positive = pl.col(WEIGHT).is_finite() & (pl.col(WEIGHT) > 0)
        yield "a row's weight is not a finite, positive number", data.rows.filter(~is_positive.fill_null(False))
        return
    is_valid = pl.col(RATING).is_finite() if RATING in data.rows.columns else pl.col(LABEL).is_in([0, 1])
    yield "a rating is not finite, or a label is not 0 or 1", data.rows.filter(~is_valid.fill_null(False))


# Each is reported under its name, together with any check of the same name that needs the whole dataset.
ROW_CHECKS: tuple[Callable[[AuditedPartition], Offences], ...] = (
    sampled_negatives,
    disjoint_splits,
    split_protocol,
    histories,
    oversampling,
    finite_values,
)
