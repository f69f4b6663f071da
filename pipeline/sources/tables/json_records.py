"""Read JSON as a table: one record on each line, an array of records, or an object that maps each id to a list."""

import ast
import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from types import NoneType
from typing import Any

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.arrow import normalise_cells, opaque_cells
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, TableStream

BLOCK_RECORDS = 1 << 14

# The number of a line or entry, and its record. That is None if it cannot be parsed or is no object.
Numbered = tuple[int, dict[str, Any] | None]

_DECODER = json.JSONDecoder(strict=False)
_NON_BLANK = re.compile(r"[^\s\ufeff]")
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_SCALARS = {str, int, float, bool, NoneType}
_FORMS = "Give one object on each line, or an array of objects, whose keys are the column names."


@dataclass(frozen=True)
class _Survey:
    """Holds whether a file has a record on each line, and the dtype of each key that any record has."""

    has_lines: bool
    dtypes: dict[str, pl.DataType]


def open_json(part: Part, stream: io.BufferedIOBase, skips_bad_rows: bool) -> TableStream:
    """Open a JSON file as a table, in which a key that a record lacks is a missing cell.

    Args:
        part: The file.
        stream: Its bytes.
        skips_bad_rows: Whether a line that is no record becomes a row without fields. Otherwise it raises.
    """
    survey, file_name = _survey(part), str(part)
    header, row_prefix = list(survey.dtypes), f"{file_name}, {'line' if survey.has_lines else 'entry'}"

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        for block in _record_blocks(stream, file_name, survey.has_lines):
            if not skips_bad_rows and (bad := [number for number, record in block if record is None]):
                raise RecmillError(
                    f"{row_prefix} {bad[0]}: it is not a whole JSON object in UTF-8.\n"
                    "Fix the line, or skip such lines with --set source.bad_rows=skip."
                )
            columns = [
                pl.Series(LINE, [number for number, _ in block], pl.UInt32),
                pl.Series(FIELD_COUNT, [0 if record is None else len(header) for _, record in block], pl.UInt32),
            ]
            for name, index in positions.items():
                key = header[index]
                cells = _to_series([record.get(key) if record else None for _, record in block], survey.dtypes[key])
                columns.append(normalise_cells(cells).alias(name))
            yield pl.DataFrame(columns)

    return TableStream(row_prefix, header, blocks, dtype=survey.dtypes.__getitem__)


@lru_cache(maxsize=256)
def _survey(part: Part) -> _Survey:
    """Read all records, since a key may first occur in the last. A file is opened many times, but surveyed once."""
    types: dict[str, set[type]] = {}
    member_types: dict[str, set[type]] = {}
    with part.open() as stream:
        has_lines = _has_lines(stream)
        for block in _record_blocks(stream, str(part), has_lines):
            records = [record for _, record in block if record]
            pairs = chain.from_iterable(zip(record, map(type, record.values()), strict=True) for record in records)
            for key, value_type in dict.fromkeys(pairs):
                types.setdefault(key, set()).add(value_type)
                if value_type is list:
                    lists = (cell for record in records if isinstance(cell := record.get(key), list))
                    member_types.setdefault(key, set()).update(map(type, chain.from_iterable(lists)))
    return _Survey(has_lines, {key: _dtype(found, member_types.get(key, set())) for key, found in types.items()})


def _dtype(types: set[type], member_types: set[type]) -> pl.DataType:
    """Return the dtype for values of these types. Whole numbers stay text, which keeps every digit of an id."""
    types = types - {NoneType}
    is_vector = float in member_types and str not in member_types
    if is_vector or not (types <= {*_SCALARS, list} and member_types <= _SCALARS):
        return opaque_cells([]).dtype
    if list in types:
        return pl.List(pl.String)
    return pl.Float64() if float in types and types <= {int, float} else pl.String()


def _to_series(cells: list[Any], dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Float64:
        return pl.Series(cells, dtype=dtype, strict=False)
    if dtype == pl.String:
        return pl.Series([_to_text(cell) for cell in cells], dtype=dtype)
    if dtype == pl.List(pl.String):
        lists = (cell if isinstance(cell, list) else [cell] for cell in cells)
        return pl.Series([[_to_text(member) for member in members] for members in lists], dtype=dtype)
    return opaque_cells(cell is not None for cell in cells)


def _to_text(value: Any) -> str | None:
    if isinstance(value, str):
        # JSON can escape half of an emoji, as in a review that was cut short, and UTF-8 cannot hold that.
        return value if value.isascii() else value.encode(errors="replace").decode()
    # Python writes a missing value as NaN, which differs from itself.
    return None if value is None or value != value else str(value).lower()


def _has_lines(stream: io.BufferedIOBase) -> bool:
    """Return whether the file has several lines, of which the first or the second is a record."""
    first = list(islice((line for line in stream if line.strip()), 2))
    is_array = bool(first) and first[0].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
    if len(first) == 1:
        return _is_python_dict(first[0])
    return not is_array and any(_parse_line(line) is not None for line in first)


def _record_blocks(stream: io.BufferedIOBase, file_name: str, has_lines: bool) -> Iterator[list[Numbered]]:
    stream.seek(0)
    if has_lines:
        lines = ((number, line) for number, line in enumerate(stream, 1) if not line.isspace())
        while numbered := dict(islice(lines, BLOCK_RECORDS)):
            yield list(zip(numbered, _parse_lines(list(numbered.values())), strict=True))
    else:
        entries = enumerate(_parse_document(stream.read(), file_name), 1)
        while block := list(islice(entries, BLOCK_RECORDS)):
            yield block


def _parse_lines(lines: list[bytes]) -> list[dict[str, Any] | None]:
    """Parse sound lines as one array, which is faster than parsing each."""
    with suppress(*_PARSE_ERRORS):
        records: list[dict[str, Any] | None] = json.loads(b"[" + b",".join(lines) + b"]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    return [_parse_line(line) for line in lines]


def _is_python_dict(line: bytes) -> bool:
    return line.startswith((b"{'", b"{u'"))


def _parse_line(line: bytes) -> dict[str, Any] | None:
    with suppress(*_PARSE_ERRORS):
        # Files that were joined with cat repeat their BOM.
        text = line.removeprefix(codecs.BOM_UTF8).decode()
        if _is_python_dict(line):
            # Amazon's items of 2014 and Steam's reviews are published as Python prints them.
            return {str(key): value for key, value in dict(ast.literal_eval(text)).items()}
        if isinstance(record := _DECODER.decode(text), dict):
            return record
    return None


def _parse_document(content: bytes, file_name: str) -> Iterable[dict[str, Any] | None]:
    """Return the records of a file that is parsed whole. It may have several arrays or objects, as jq prints them."""
    documents, end = [], 0
    try:
        text = content.decode()
        while start := _NON_BLANK.search(text, end):
            document, end = _DECODER.raw_decode(text, start.start())
            documents.append(document)
    except _PARSE_ERRORS as error:
        raise RecmillError(f"{file_name} is truncated, or is not JSON in UTF-8 ({error}).\n{_FORMS}") from None
    if len(documents) == 1 and isinstance(sole := documents[0], dict):
        if all(isinstance(cell, list) and not any(map(_is_nested, cell)) for cell in sole.values()):
            # S3-Rec publishes its items' categories in this form.
            return [{"id": key, "categories": [*map(_to_text, members)]} for key, members in sole.items()]
        if all(map(_is_nested, sole.values())):
            raise RecmillError(f"{file_name} is one JSON object of nested values, and not a table.\n{_FORMS}")
    entries = [entry for document in documents for entry in (document if isinstance(document, list) else [document])]
    if entries and not any(isinstance(entry, dict) for entry in entries):
        raise RecmillError(f"{file_name} holds no JSON objects.\n{_FORMS}")
    return [entry if isinstance(entry, dict) else None for entry in entries]


def _is_nested(value: object) -> bool:
    return isinstance(value, list | dict)
