"""Define the audit's checks that need more than one user's rows. row_checks.py has the others.

Each yields a message for each failure, and shares no code with the stage that it checks.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add

import polars as pl

from pipeline.config.schema import (
    FIELD,
    ID_FIELD,
    INTERACTIONS,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TEXTS,
    ITEMS,
    LABEL,
    N_TAGS,
    PROFILE_TAGS,
    RATING,
    SAMPLED,
    SEEN,
    SIDES,
    TAG,
    TAG_VECTORS,
    TIMESTAMP,
    USER_ID,
    WEIGHT,
)
from pipeline.partitioned import Partitioned, count_by
from pipeline.sources.catalog import INTERACTION_ROWS, TAG_ROWS
from pipeline.stages.audit.dataset import AuditedDataset, Offence
from pipeline.stages.audit.files import IS_HELD_OUT, PAIR
from pipeline.stages.audit.row_checks import LATE_TRAINING, late_training_rows, with_first_held_out_time

Failures = Iterator[str]


def split_protocol(data: AuditedDataset) -> Failures:
    """Check that training has no cold item, and under `time` no row that is later than anyone's held-out one."""
    if data.split_kind == "cold-items":
        cold = count_by(data.rows.map(lambda rows: rows.filter(IS_HELD_OUT)), ITEM_IDX)
        shared = data.rows.map(lambda rows: rows.filter(~IS_HELD_OUT).join(cold, on=ITEM_IDX, how="semi"))
        yield from fail_if_any(data, "a cold item is trained on", shared)
    if data.is_split_by_timestamps and data.split_kind == "time":
        late = data.rows.map(partial(late_training_rows, first_held_out=data.first_held_out))
        yield from fail_if_any(data, LATE_TRAINING, late)


def histories(data: AuditedDataset) -> Failures:
    """Check that a list dataset has only positives."""
    for name in (LABEL, RATING, SAMPLED) if data.has_lists else ():
        if name in data.columns:
            yield f"{INTERACTIONS.file} has a column {name}, but the task has only positives"


def profile_tags(data: AuditedDataset) -> Failures:
    """Check that no tag of a held-out pair or time is in a profile, and that just the listed tags were embedded."""
    if PROFILE_TAGS not in data:
        return
    tags = data.with_indexes(data.read(PROFILE_TAGS))
    leaked = data.rows.map(lambda rows: tags.join(rows.filter(IS_HELD_OUT), on=PAIR, how="semi"))
    yield from fail_if_any(data, "a held-out pair's tag is in a profile", leaked)
    if data.is_split_by_timestamps:
        is_late = pl.col(TIMESTAMP).is_null() | (pl.col(TIMESTAMP) >= pl.col(f"first_{TIMESTAMP}"))
        late = with_first_held_out_time(tags, data.first_held_out).filter(is_late)
        yield from fail_if_any(data, "a tag from the held-out time is in a profile", late)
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


def indexes(data: AuditedDataset) -> Failures:
    """Check that the indexes are contiguous, and that all tables agree on the users and items."""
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
        of_pairs = {INTERACTIONS.file: data.totals(side.idx), SEEN.file: data.seen_indexes(side)}
        for file, rows in {**of_pairs, side.attributes.file: attributes, **vectors}.items():
            unknown = rows.select(side.idx).filter(~is_listed).unique().join(index, on=side.idx, how="anti")
            yield from fail_if_any(data, f"{file} has an index without its row in {side.table.file}", unknown)
        for file, rows in {side.attributes.file: attributes.filter(pl.col(FIELD) == ID_FIELD), **vectors}.items():
            once = rows.filter(pl.col(side.idx).is_unique())
            yield from fail_if_any(
                data, f"an index is without its one row in {file}", index.join(once, on=side.idx, how="anti")
            )


def finite_values(data: AuditedDataset) -> Failures:
    """Check that the vectors and the attributes' weights are finite."""
    for table in data.vector_tables:
        if count := sum(int((~_is_finite_vector(batch)).sum()) for batch in data.vector_batches(table)):
            yield f"{table.file} has a vector that is not finite ({count:,} in all)"
    for side in SIDES:
        weights = data.read(side.attributes).filter(~pl.col(WEIGHT).is_finite().fill_null(False))
        yield from fail_if_any(data, "an attribute's weight is not finite", weights)


def row_counts(data: AuditedDataset) -> Failures:
    """Check that the rows read, which were counted line by line, equal the rows kept plus the rows dropped."""
    manifest = data.manifest
    read, dropped = manifest["read"], manifest["dropped"]
    later = {INTERACTION_ROWS: (data.counts["observed"], dropped["filter"])}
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
    drawn, sampled = manifest.get("negatives", {}).get("drawn", 0), data.counts["rows"] - data.counts["observed"]
    if drawn != sampled:
        yield f"{drawn:,} negatives were drawn, but {sampled:,} rows are marked as sampled"


CHECKS: tuple[Callable[[AuditedDataset], Failures], ...] = (
    split_protocol,
    histories,
    profile_tags,
    indexes,
    finite_values,
    row_counts,
)
# These name the checks above and the row checks. They are keys of the manifest and of --json, so they must not change.
CHECK_NAMES = (
    "sampled_negatives",
    "disjoint_splits",
    "split_protocol",
    "histories",
    "profile_tags",
    "oversampling",
    "indexes",
    "finite_values",
    "row_counts",
)


def _is_finite_vector(vectors: pl.Series) -> pl.Series:
    lists = vectors.cast(pl.List(pl.Float32))
    return lists.list.eval(pl.element().is_finite().fill_null(False)).list.all().fill_null(False)


def fail_if_any(data: AuditedDataset, message: str, rows: pl.DataFrame | Partitioned[pl.DataFrame]) -> Failures:
    """Yield `message` with an example and a count, if there are any offending `rows`."""
    partitions = Partitioned([rows]) if isinstance(rows, pl.DataFrame) else rows
    return describe_offence(data, message, reduce(add, partitions.map(Offence.of)))


def describe_offence(data: AuditedDataset, message: str, offence: Offence) -> Failures:
    """Yield `message` with the offence's example and count, unless that is 0."""
    if offence.count:
        first = data.with_ids(offence.example).row(0, named=True)
        names = [name for name in (USER_ID, ITEM_ID, TAG) if first.get(name) is not None]
        if not names:
            names = [name for name in PAIR if name in first]
        example = ", ".join(f"{name} {first[name]!r}" for name in names)
        yield f"{message}: {example} ({offence.count:,} in all)"
