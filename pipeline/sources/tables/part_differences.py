"""Warn of the differences between a table's parts that stop nothing, but that may not be what the user wants."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pipeline.progress import log
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.part_reader import PartReader, ReadPart

FIRST_BYTES = 1 << 16


def warn_of_differences(reader: PartReader, parts: Mapping[Part, ReadPart]) -> None:
    """Log one warning for each kind of difference between the `parts` that `reader` has read."""
    keys = {part: set(map(header_key, read.header)) for part, read in parts.items() if read.parsed.rows_in}
    if not keys:
        return
    if empty := [part for part in parts if part not in keys]:
        log.warning("read: there are no rows in %s.", _some_of(empty))

    for first, *copies in _identical_parts({part: parts[part] for part in keys}):
        log.warning("read: %s is repeated byte for byte in %s, so its rows are read twice.", first, _some_of(copies))

    for name in reader.condition.names if reader.condition else ():
        if lacking := [part for part, found in keys.items() if header_key(name) not in found]:
            log.warning(
                "read: the column %r is not in %s, so source.where takes it for null there, and no comparison with "
                "null is true.",
                name,
                _some_of(lacking),
            )

    dated = [part for part, read in parts.items() if read.rows_dated_by_folder]
    count = sum(read.rows_dated_by_folder for read in parts.values())
    if 0 < count < sum(read.height for read in parts.values()):
        log.warning("read: %s rows of %s have no time, and get their folder's date.", f"{count:,}", _some_of(dated))


def new_columns(parts: Mapping[Part, ReadPart]) -> dict[str, Part]:
    """Return each column that the first part with rows lacks, and the first part that has it."""
    headers = {part: read.header for part, read in parts.items() if read.parsed.rows_in}
    known = {"", *map(header_key, next(iter(headers.values()), []))}
    found: dict[str, Part] = {}
    for part, header in headers.items():
        found |= {name: part for name in header if header_key(name) not in known}
        known.update(map(header_key, header))
    return found


def _identical_parts(parts: Mapping[Part, ReadPart]) -> list[list[Part]]:
    """Return the groups of parts that have the same bytes, as when a day's file is delivered twice."""

    def first_bytes(part: Part) -> bytes:
        with part.open() as stream:
            return stream.read(FIRST_BYTES)

    def digest(part: Part) -> bytes:
        with part.open() as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    groups = [list(parts)]
    # Each comparison costs more than the one before it, and is made only among the parts that are still alike.
    for key in (lambda part: (parts[part].parsed.rows_in, part.sheet), first_bytes, digest):
        alike = defaultdict(list)
        for number, group in enumerate(groups):
            for part in group:
                alike[number, key(part)].append(part)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _some_of(parts: Sequence[Part]) -> str:
    others = len(parts) - 1
    return f"{parts[0]} and {others:,} other part{'s' if others > 1 else ''}" if others else str(parts[0])
