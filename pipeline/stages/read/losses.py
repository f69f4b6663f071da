"""Warn when reading or joining a source's tables loses much of the data.

The warnings go into the manifest, from which the audit repeats them, so that a cached run shows them too.
"""

import logging
from collections.abc import Iterator, Mapping

import polars as pl

from pipeline.config.schema import ITEM_ID, USER_ID
from pipeline.partitioned import COUNT
from pipeline.progress import log
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables.row_filter import OUTSIDE_WHERE
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages.id_mismatch import find_mismatch
from pipeline.stages.read.interactions import WrittenInteractions

# The shares from which a loss is large. Rows that the recipe leaves out on purpose have the highest.
FAULTY_SHARE, UNMATCHED_SHARE, INTENDED_SHARE = 0.1, 0.2, 0.5


def loss_warnings(reader: TableReader, raw: RawTables, written: WrittenInteractions) -> list[str]:
    """Return a warning for each large loss. Its first line has the counts and examples, and its second the remedy.

    Args:
        reader: The source's reader, after it has read all tables.
        raw: What it has read.
        written: What was kept of the interactions.
    """
    warnings = [*_rows_left_out(reader, raw), *_repeated_pairs(raw.interactions.height, written)]
    for table, id_column, listed in ((USER_ROWS, USER_ID, raw.users), (ITEM_ROWS, ITEM_ID, raw.items)):
        if table in reader.files.parts and id_column in listed.columns:
            counts = raw.interactions.counts(id_column)
            warnings += unlisted_ids(reader.files.name(table), table, counts, listed[id_column])
        if raw.tags.height and id_column in raw.tags.columns:
            others = (raw.interactions.counts(id_column), listed)
            used = pl.concat([_distinct(rows[id_column]) for rows in others if id_column in rows])
            warnings += _unmatched_tags(reader.files.name(TAG_ROWS), table, raw.tags[id_column].drop_nulls(), used)
    return warnings


def log_rows_left_out(dropped: Mapping[str, int], reader: TableReader) -> None:
    """Log each count of rows that were left out. It is no warning if the recipe asks for that."""
    for name, count in dropped.items():
        table, _, reason = name.partition("_")
        if count:
            level = logging.INFO if _is_intended(reason, reader) else logging.WARNING
            words = "outside source.where" if reason == OUTSIDE_WHERE else reason.replace("_", " ", 1)
            log.log(level, "read: left out %s rows of the %s (%s)", f"{count:,}", table, words)


def _is_intended(reason: str, reader: TableReader) -> bool:
    """Tell whether rows are left out on purpose: by a condition, or as guests, whose empty cell can be no one's id."""
    return reason == OUTSIDE_WHERE or (reason == f"missing_{USER_ID}" and list(reader.reading.missing) == [""])


def _distinct(ids: pl.Series) -> pl.Series:
    return ids.unique().cast(pl.String)


def _rows_left_out(reader: TableReader, raw: RawTables) -> Iterator[str]:
    rows_of = {USER_ROWS: raw.users, ITEM_ROWS: raw.items, TAG_ROWS: raw.tags}
    for name, count in reader.dropped.items():
        table, _, reason = name.partition("_")
        if reason == OUTSIDE_WHERE:
            share, what, remedy = INTENDED_SHARE, "by source.where", "Check that the condition says what is meant."
        elif reason == "bad_row":
            share, what = FAULTY_SHARE, "as bad rows"
            remedy = "So many usually share one cause. Run without source.bad_rows=skip to be told its remedy."
        elif reason.startswith("missing_"):
            share = INTENDED_SHARE if _is_intended(reason, reader) else FAULTY_SHARE
            what = f"for a {reason.replace('_', ' ', 1)}"
            remedy = "Check that source.missing names only what stands for a missing value."
        else:
            continue
        if not count or count < share * reader.rows_in[table]:
            continue
        example = f" The first is {reader.examples[name]}." if name in reader.examples else ""
        example = reader.files.without_folders(example)
        kept = rows_of.get(table, pl.DataFrame())
        if table == INTERACTION_ROWS:
            kept = raw.interactions.partitions().first_row()
        example += f" A row that was kept has {_describe_row(kept)}." if kept.height else ""
        counts = f"{count:,} of the {reader.rows_in[table]:,} rows"
        yield f"{counts} of {reader.files.name(table)} were left out {what}.{example}\n{remedy}"


def _describe_row(rows: pl.DataFrame) -> str:
    """Name the user and the item of the first row."""
    sides = {"user": USER_ID, "item": ITEM_ID}
    return " and ".join(f"{side} {rows[name][0]!r}" for side, name in sides.items() if name in rows.columns)


def _repeated_pairs(n_rows: int, written: WrittenInteractions) -> Iterator[str]:
    if (n_repeats := n_rows - written.height) > INTENDED_SHARE * n_rows:
        commonest = written.commonest_pair()
        yield (
            f"{n_repeats:,} of the {n_rows:,} interactions were left out, because only the {written.repeats} row of "
            f"each pair is kept. For example, {_describe_row(commonest)} had {commonest[COUNT][0]:,} rows.\n"
            "Check that the columns of users and items are the right ones. For a log of events, use --set task=ranking."
        )


def unlisted_ids(file_name: str, table: str, counts: pl.DataFrame, listed: pl.Series) -> Iterator[str]:
    """Warn if the table of users or items lacks many of the interactions' ids, or spells some of them differently.

    `counts` has each id of the interactions in its first column, and the COUNT of its rows.
    """
    counts, listed = counts.select(COUNT, id=pl.first().cast(pl.String)), _distinct(listed)
    total = int(counts[COUNT].sum())
    unlisted = counts.filter(~pl.col("id").is_in(listed.implode()))
    if unlisted.is_empty():
        return
    n_rows, unused = int(unlisted[COUNT].sum()), listed.filter(~listed.is_in(counts["id"].implode()))
    problem = f"{file_name} has no row for {unlisted.height:,} of the {counts.height:,} {table} in the interactions"
    is_large = unlisted.height >= UNMATCHED_SHARE * counts.height or n_rows >= UNMATCHED_SHARE * total
    effect = f"They have {n_rows:,} of the {total:,} rows, and get no attributes from it."
    if mismatch := find_mismatch(unlisted["id"], unused):
        yield (
            f"{problem}, such as {mismatch.example[0]!r}. {effect} It has {mismatch.example[1]!r}, and "
            f"{mismatch.count:,} of them differ from one of its ids only in {mismatch.cause}.\n{mismatch.remedy}"
        )
    elif is_large:
        other = (unused if len(unused) else listed).min()
        example = f"Its own ids are like {other!r}." if len(listed) else "It has no rows."
        yield (
            f"{problem}, such as {unlisted['id'].min()!r}. {effect} {example}\n"
            "Check that it is complete, and that its column of ids is the one that the interactions refer to."
        )
    else:
        log.warning("read: %s, such as %r", problem, unlisted["id"].min())


def _unmatched_tags(file_name: str, side: str, ids: pl.Series, known: pl.Series) -> Iterator[str]:
    """Warn if most tags are of users or items that no other table has, or if some of those are spelled differently."""
    ids = ids.cast(pl.String)
    unmatched = ids.filter(~ids.is_in(known.implode()))
    if unmatched.is_empty():
        return
    untagged = known.filter(~known.is_in(ids.unique().implode())).unique()
    problem = f"{len(unmatched):,} of the {len(ids):,} tags in {file_name} are of {side} that no other table has"
    if mismatch := find_mismatch(unmatched.unique(), untagged):
        yield (
            f"{problem}, such as {mismatch.example[0]!r}. The others have {mismatch.example[1]!r}, and "
            f"{mismatch.count:,} of these ids differ from theirs only in {mismatch.cause}.\n{mismatch.remedy}"
        )
    elif len(unmatched) > INTENDED_SHARE * len(ids):
        yield (
            f"{problem}, such as {unmatched.min()!r}. The others' ids are like "
            f"{(untagged if len(untagged) else known).min()!r}.\nCheck that the tags have the interactions' ids."
        )
