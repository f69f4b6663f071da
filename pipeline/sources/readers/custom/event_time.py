"""Choose the time of a table that is partitioned by date: an event's own time, and only failing that its folder's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.tables import times, values
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.columns import AmbiguousError, Column, TableStream, TextFormat
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.part_reader import PartReader
from pipeline.sources.tables.partitions import partition_dates

# Events reach a log late or in weekly batches. Dates of birth, release or signing up mostly lie much further off.
MAX_DAYS_FROM_PARTITION = 31
_SAMPLE_ROWS, _DAY = 1000, 86_400


def choose_time(
    reader: PartReader, parts: Sequence[Part], time: Column, folders: Sequence[str], taken: Sequence[str]
) -> Column | None:
    """Return the column of times, whose headers are the files' own column, if any, and then the `folders`.

    Args:
        reader: The table's reader.
        parts: The table's parts, from the first that has rows.
        time: The role of the time, with the names that it may have.
        folders: The partition columns that are dates.
        taken: The columns that have another role, or are ignored.

    Returns:
        The column, or None if the first part has neither a time nor a date.
    """
    usual = list(map(header_key, time.headers))
    folders = sorted(folders, key=lambda name: (*usual, header_key(name)).index(header_key(name)))
    find = partial(_find_own_time, reader, time, folders, taken)
    own = find(parts[0])
    if not own:
        if not partition_dates(parts[0].member):
            return None
        # The first part may predate the column, or hold all the history from before the log was partitioned.
        own = next(filter(None, map(find, _first_with_each_header(reader, parts[1:]))), None)
    return replace(time, headers=(own, *folders) if own else tuple(folders), optional=False)


def _first_with_each_header(reader: PartReader, parts: Sequence[Part]) -> Iterator[Part]:
    headers = set()
    for part in parts:
        if (header := frozenset(reader.header(part))) not in headers and reader.has_rows(part):
            headers.add(header)
            yield part


def _find_own_time(
    reader: PartReader, time: Column, folders: Sequence[str], taken: Sequence[str], part: Part
) -> str | None:
    """Return the part's column that has a usual name for a time, or else whose times are nearest its folder's date."""
    excluded = {"", *map(header_key, taken)}
    names = [name for name in reader.header(part) if header_key(name) not in excluded]
    # Some writers copy the folder's date into the file, under the folder's name.
    others = [name for name in names if header_key(name) not in map(header_key, folders)]
    if (index := time.position_in(others)) is not None:
        return others[index]
    dates = partition_dates(part.member)
    if not others or (date := next((dates[name] for name in folders if name in dates), None)) is None:
        return None
    found = reader.inspect(part, ["days from", date, names], partial(_days_from, date, names, reader.reading))
    if not (near := [name for name, days in found.items() if days <= MAX_DAYS_FROM_PARTITION]):
        return None
    own = min(near, key=found.__getitem__)
    if len(near) > 1:
        log.warning(
            "read: %s all hold times near the date of %s. %r is the nearest, and is used unless columns.timestamp "
            "names another.",
            ", ".join(map(repr, near)),
            part,
            own,
        )
    else:
        log.info("read: %r holds the events' own times, which take precedence over their folders' dates", own)
    return own


def _days_from(date: int, names: Sequence[str], reading: Reading, file: TableStream) -> dict[str, int]:
    """Return, for each of the columns that holds times, their median distance from `date` in whole days."""
    readable = {}
    for name in names:
        with suppress(RecmillError):
            if not file.dtype(name).is_nested():
                readable[name] = file.header.index(name)
    if not readable or (block := next(file.blocks(readable), None)) is None:
        return {}
    distances = {}
    for name in readable:
        cells = block.get_column(name)
        cells = cells.filter(~values.is_missing(cells)).head(_SAMPLE_ROWS)
        try:
            seconds = times.seconds(cells, TextFormat(reading.decimal, reading.date_format)).drop_nulls()
        except AmbiguousError:
            # One day's dates seldom show whether the day or the month comes first. Reading them asks which it is.
            if cells.dtype == pl.String and cells.str.contains("[/-]").all():
                distances[name] = 0
            continue
        # A copy of the folder's date says nothing new.
        if 2 * len(seconds) > len(cells) and (seconds != date).any():
            distances[name] = ((seconds - date) // _DAY).abs().sort()[len(seconds) // 2]
    return distances
