"""Define the audit's checks. Each yields a message for each failure, and shares no code with the stage it checks."""

from collections.abc import Callable, Iterator

import polars as pl

from pipeline.config.schema import (
    FIELD,
    ID_FIELD,
    INTERACTIONS,
    IS_TARGET,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TEXTS,
    ITEMS,
    LABEL,
    N_TAGS,
    NANOSECOND,
    PROFILE_TAGS,
    RATING,
    REPEAT,
    ROW_ID,
    SAMPLED,
    SEEN,
    SIDES,
    SPLIT,
    TAG,
    TAG_VECTORS,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_ID,
    USER_IDX,
    VALID,
    WEIGHT,
)
from pipeline.sources.catalog import INTERACTION_ROWS, TAG_ROWS
from pipeline.stages.audit.dataset import (
    IS_HELD_OUT,
    PAIR,
    PAIR_KEY,
    SPLIT_ORDER,
    AuditedDataset,
    is_duplicated,
    repeats_of_earlier_splits,
)
from pipeline.stages.audit.stage import negatives_avoid_held_out
from pipeline.stages.split.stage import TIME_KINDS

Failures = Iterator[str]


def sampled_negatives(data: AuditedDataset) -> Failures:
    """Check that no sampled negative is a pair that its split knows as a positive, a logged negative or rated.

    A split knows its own rows and those of the earlier splits, or all rows if the negatives avoid held-out ones.
    """
    if SAMPLED not in data.rows.columns:
        return
    order = pl.lit(0) if negatives_avoid_held_out(data.manifest) else SPLIT_ORDER
    # Only these rows can conflict, and leaving out the others saves most of the joins' time.
    suspects = is_duplicated(data.rows, PAIR_KEY) | (data.rows[SAMPLED] & (data.rows[LABEL] == 1))
    rows = data.rows.filter(suspects).select(*PAIR, LABEL, SAMPLED, order=order)
    is_known = pl.col("order_right") <= pl.col("order")
    for what, others in (
        ("a positive", rows.filter(pl.col(LABEL) == 1)),
        ("a logged negative", rows.filter(pl.col(LABEL) == 0, ~pl.col(SAMPLED))),
    ):
        known = rows.filter(SAMPLED).join(others, on=PAIR).filter(is_known).unique([*PAIR, "order"])
        yield from fail_if_any(data, f"a sampled negative is {what}", known)
    if data.recipe["negatives"]["pool"] == "unrated":
        # The rated pairs that have a row were checked above. The others are low ratings, which every split knows.
        low_ratings = data.read(SEEN).join(data.observed, on=PAIR, how="anti")
        rated = data.rows.filter(SAMPLED).join(low_ratings, on=PAIR, how="semi")
        yield from fail_if_any(data, "a sampled negative was rated", rated)


def disjoint_splits(data: AuditedDataset) -> Failures:
    """Check that each row is in one known split, and that no row id, pair or row of a log is repeated across them."""
    rows = data.rows
    yield from fail_if_any(
        data, "a row is in no split", rows.filter(~pl.col(SPLIT).is_in([TRAIN, VALID, TEST]).fill_null(False))
    )
    yield from fail_if_any(data, "a row_id occurs twice", rows.filter(is_duplicated(rows, pl.col(ROW_ID))))
    repeated = rows.filter(is_duplicated(rows, PAIR_KEY))
    is_given = data.split_kind.startswith("given")
    if SAMPLED in rows.columns:
        # The splits draw independently unless they avoid held-out rows. sampled_negatives compares with observed rows.
        one_draw = PAIR if negatives_avoid_held_out(data.manifest) else [*PAIR, SPLIT]
        drawn_twice = repeated.filter(SAMPLED).filter(pl.len().over(one_draw) > 1)
        yield from fail_if_any(data, "a negative was sampled twice", drawn_twice.unique(PAIR))
        repeated = repeated.filter(~pl.col(SAMPLED)).filter(pl.len().over(PAIR) > 1)
    if data.manifest["read"]["repeats"] == "keep":
        if data.has_lists:
            # A split by time, or the source's own, may hold out a repeat, which only gets a warning.
            if not is_given and data.split_kind not in TIME_KINDS:
                yield from fail_if_any(
                    data, "a pair is in two splits", repeats_of_earlier_splits(repeated).unique(PAIR)
                )
        # In a source's own split they may be separate events, so there they only get a warning.
        elif not is_given:
            yield from fail_if_any(data, "identical rows are in two splits", identical_rows_in_two_splits(data))
        return
    in_two_splits = pl.col(SPLIT).n_unique().over(PAIR) > 1
    remedy = " (fix the split column, or set source.repeats=keep for a log)" if is_given else ""
    yield from fail_if_any(
        data, f"an interaction is in two splits{remedy}", repeated.filter(in_two_splits).unique(PAIR)
    )
    yield from fail_if_any(data, "an interaction occurs twice", repeated.filter(~in_two_splits).unique(PAIR))


def identical_rows_in_two_splits(data: AuditedDataset) -> pl.DataFrame:
    """Return each observed row that has a copy in another split. A model that trains on it has seen the answer."""
    repeated = data.observed.filter(is_duplicated(data.observed, PAIR_KEY))
    same_row = [*PAIR, *data.time_columns, LABEL if LABEL in repeated.columns else RATING]
    return repeated.filter(pl.col(SPLIT).n_unique().over(same_row) > 1).unique(same_row)


def split_protocol(data: AuditedDataset) -> Failures:
    """Check that training has no cold item, and under a split by time no row later than a held-out one."""
    if data.split_kind == "cold-items":
        shared = data.rows.filter(~IS_HELD_OUT).join(data.rows.filter(IS_HELD_OUT), on=ITEM_IDX, how="semi")
        yield from fail_if_any(data, "a cold item is trained on", shared)
    if data.is_split_by_timestamps:
        training = _with_first_held_out_time(data, data.rows.filter(~IS_HELD_OUT))
        is_late = pl.col(TIMESTAMP) > pl.col("first_held_out")
        if NANOSECOND in data.time_columns:
            in_same_second = pl.col(TIMESTAMP) == pl.col("first_held_out")
            is_late |= in_same_second & (pl.col(NANOSECOND) > pl.col("first_held_out_nanosecond"))
        yield from fail_if_any(data, "a training row is later than a held-out one", training.filter(is_late))
    if data.has_lists and data.split_kind in TIME_KINDS:
        yield from fail_if_any(data, "a row follows one of a later split", rows_after_a_later_split(data.rows))
    if data.is_sequential and data.split_kind == "given-test":
        late = rows_after_a_later_split(data.rows.filter(pl.col(SPLIT) != TEST))
        yield from fail_if_any(data, "a training row follows the validation row", late)


def rows_after_a_later_split(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a list dataset that follow a row of the same user in a later split."""
    is_same_user = pl.col(USER_IDX) == pl.col(USER_IDX).shift()
    return rows.filter(is_same_user, SPLIT_ORDER.diff() < 0)


def histories(data: AuditedDataset) -> Failures:
    """Check that a list dataset has only positives, in the order of user and time, and that they count as seen."""
    if not data.has_lists:
        return
    rows = data.rows
    for name in (LABEL, RATING, SAMPLED):
        if name in rows.columns:
            yield f"{INTERACTIONS.file} has a column {name}, but the task has only positives"
    # The comparison is built from the finest column outwards. A missing time counts as the earliest.
    is_before_previous = pl.lit(False)
    for name in reversed([USER_IDX, *data.time_columns]):
        value = pl.col(name).cast(pl.Int64).fill_null(-(2**63))
        is_before_previous = (value < value.shift()) | ((value == value.shift()) & is_before_previous)
    is_misplaced = is_before_previous | (pl.col(ROW_ID) <= pl.col(ROW_ID).shift())
    yield from fail_if_any(data, "a row is out of the order of user, time and row_id", rows.filter(is_misplaced))
    yield from fail_if_any(data, "a row is oversampled", rows.filter(pl.col(REPEAT) > 1))
    seen = data.read(SEEN).select(PAIR_KEY).to_series().sort()
    targets = rows.filter(IS_TARGET) if IS_TARGET in rows.columns else rows
    # The rows are in the order of their users, so a binary search is several times quicker than a hash table.
    pairs = targets.select(PAIR_KEY).to_series()
    nearest = seen.extend_constant(None, 1).gather(seen.search_sorted(pairs))
    yield from fail_if_any(data, f"a pair is not in {SEEN.file}", targets.filter(nearest.ne_missing(pairs)))


def profile_tags(data: AuditedDataset) -> Failures:
    """Check that no tag of a held-out pair or time is in a profile, and that just the listed tags were embedded."""
    if PROFILE_TAGS not in data:
        return
    tags = data.with_indexes(data.read(PROFILE_TAGS))
    leaked = tags.join(data.rows.filter(IS_HELD_OUT), on=PAIR, how="semi")
    yield from fail_if_any(data, "a held-out pair's tag is in a profile", leaked)
    if data.is_split_by_timestamps:
        is_late = pl.col(TIMESTAMP).is_null() | (pl.col(TIMESTAMP) >= pl.col("first_held_out"))
        yield from fail_if_any(
            data, "a tag from the held-out time is in a profile", _with_first_held_out_time(data, tags).filter(is_late)
        )
    # The checks above would mean nothing if the encoders had embedded other tags than the listed ones.
    for encoder in data.tag_encoders:
        unlisted = data.read(TAG_VECTORS[encoder]).join(tags, on=TAG, how="anti")
        yield from fail_if_any(data, f"{encoder} embedded a tag that {PROFILE_TAGS.file} lacks", unlisted)
        for side in SIDES:
            listed = tags.group_by(side.idx).agg(listed=pl.col(TAG).n_unique())
            counted = data.read(side.vectors(encoder)).join(listed, on=side.idx, how="left")
            differing = counted.filter(pl.col(N_TAGS).ne_missing(pl.col("listed").fill_null(0)))
            yield from fail_if_any(
                data, f"a {encoder} profile has other tags than {PROFILE_TAGS.file} lists", differing
            )


def oversampling(data: AuditedDataset) -> Failures:
    """Check that only training rows are repeated, and that every row counts at least once."""
    repeat = pl.col(REPEAT).fill_null(0)
    yield from fail_if_any(data, "a held-out row is oversampled", data.rows.filter(IS_HELD_OUT, repeat > 1))
    yield from fail_if_any(data, "a row has a repeat below 1", data.rows.filter(repeat < 1))


def indexes(data: AuditedDataset) -> Failures:
    """Check that the indexes are contiguous, and that all tables agree on the users and items."""
    seen = data.read(SEEN)
    for side in SIDES:
        index = data.read(side.table).select(side.idx, side.id)
        is_invalid = pl.col(side.idx).ne_missing(pl.int_range(pl.len())) | pl.col(side.id).is_duplicated()
        invalid = index.filter(is_invalid)
        yield from fail_if_any(data, f"{side.table.file} skips an index or repeats an id", invalid)
        # A valid index has every number below its length, so only the other rows need the join.
        is_listed = pl.col(side.idx).is_between(0, -1 if invalid.height else index.height - 1).fill_null(False)
        attributes = data.read(side.attributes)
        per_index = [side.vectors(encoder) for encoder in side.encoders(data.files)]
        if side == ITEMS and ITEM_TEXTS in data:
            per_index.append(ITEM_TEXTS)
        vectors = {table.file: data.read(table) for table in per_index}
        referencing = {INTERACTIONS.file: data.rows, SEEN.file: seen, side.attributes.file: attributes, **vectors}
        for file, rows in referencing.items():
            unknown = rows.select(side.idx).filter(~is_listed).unique().join(index, on=side.idx, how="anti")
            yield from fail_if_any(data, f"{file} has an index without its row in {side.table.file}", unknown)
        for file, rows in {side.attributes.file: attributes.filter(pl.col(FIELD) == ID_FIELD), **vectors}.items():
            once = rows.filter(pl.col(side.idx).is_unique())
            yield from fail_if_any(
                data, f"an index is without its one row in {file}", index.join(once, on=side.idx, how="anti")
            )


def finite_values(data: AuditedDataset) -> Failures:
    """Check that vectors, weights and ratings are finite, and that labels are 0 or 1."""
    for table in data.vector_tables:
        if count := sum(int((~_is_finite_vector(batch)).sum()) for batch in data.vector_batches(table)):
            yield f"{table.file} has a vector that is not finite ({count:,} in all)"
    for side in SIDES:
        weights = data.read(side.attributes).filter(~pl.col(WEIGHT).is_finite().fill_null(False))
        yield from fail_if_any(data, "an attribute's weight is not finite", weights)
    if data.has_lists:
        is_positive = pl.col(WEIGHT).is_finite() & (pl.col(WEIGHT) > 0)
        yield from fail_if_any(
            data, "a row's weight is not a finite, positive number", data.rows.filter(~is_positive.fill_null(False))
        )
        return
    is_valid = pl.col(RATING).is_finite() if RATING in data.rows.columns else pl.col(LABEL).is_in([0, 1])
    yield from fail_if_any(
        data, "a rating is not finite, or a label is not 0 or 1", data.rows.filter(~is_valid.fill_null(False))
    )


def row_counts(data: AuditedDataset) -> Failures:
    """Check that the rows read, which were counted line by line, equal the rows kept plus the rows dropped."""
    manifest = data.manifest
    read, dropped = manifest["read"], manifest["dropped"]
    later = {INTERACTION_ROWS: (data.observed.height, dropped["filter"])}
    if PROFILE_TAGS in data:
        later[TAG_ROWS] = (data.read(PROFILE_TAGS).height, dropped["profiles"])
    for table, rows_in in read["rows_in"].items():
        if table not in later:
            continue
        kept, dropped_later = later[table]
        dropped_in_read = sum(count for reason, count in dropped["read"].items() if reason.startswith(f"{table}_"))
        n_dropped = dropped_in_read + sum(dropped_later.values())
        if rows_in != kept + n_dropped:
            yield f"{rows_in:,} rows of {table} came in, but {kept:,} are kept and {n_dropped:,} dropped"
    drawn, sampled = manifest.get("negatives", {}).get("drawn", 0), data.rows.height - data.observed.height
    if drawn != sampled:
        yield f"{drawn:,} negatives were drawn, but {sampled:,} rows are marked as sampled"


# The functions' names are keys of the manifest and of --json, so they must not change.
CHECKS: tuple[Callable[[AuditedDataset], Failures], ...] = (
    sampled_negatives,
    disjoint_splits,
    split_protocol,
    histories,
    profile_tags,
    oversampling,
    indexes,
    finite_values,
    row_counts,
)


def _with_first_held_out_time(data: AuditedDataset, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the time of the first held-out row: of all rows under `time`, and otherwise of the row's user."""
    held_out, first = data.rows.filter(IS_HELD_OUT), [pl.col(TIMESTAMP).min().alias("first_held_out")]
    if NANOSECOND in data.time_columns:
        in_first_second = pl.col(NANOSECOND).filter(pl.col(TIMESTAMP) == pl.col(TIMESTAMP).min())
        first.append(in_first_second.min().alias("first_held_out_nanosecond"))
    if data.split_kind == "time":
        return rows.join(held_out.select(first), how="cross")
    return rows.join(held_out.group_by(USER_IDX).agg(first), on=USER_IDX, how="left")


def _is_finite_vector(vectors: pl.Series) -> pl.Series:
    lists = vectors.cast(pl.List(pl.Float32))
    return lists.list.eval(pl.element().is_finite().fill_null(False)).list.all().fill_null(False)


def fail_if_any(data: AuditedDataset, message: str, rows: pl.DataFrame) -> Failures:
    """Yield `message` with an example and a count, if there are any offending `rows`."""
    if rows.height:
        first = data.with_ids(rows.sort(rows.columns).head(1)).row(0, named=True)
        names = [name for name in (USER_ID, ITEM_ID, TAG) if first.get(name) is not None]
        if not names:
            names = [name for name in PAIR if name in first]
        example = ", ".join(f"{name} {first[name]!r}" for name in names)
        yield f"{message}: {example} ({rows.height:,} in all)"
