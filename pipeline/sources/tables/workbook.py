"""Read one sheet of a workbook as a table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables import delimited
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, Column, TableStream
from pipeline.sources.tables.sheets import reading_workbook
from pipeline.sources.tables.table_names import tables_by_name

if TYPE_CHECKING:
    from fastexcel import ExcelSheet

# What a spreadsheet shows for each error that fastexcel names.
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Ref": "#REF!", "Name": "#NAME?", "Num": "#NUM!", "Null": "#NULL!"}
_DATE_CELL = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$"
_NUMBER_CELL = r"^-?(0|[1-9]\d*)(\.\d*[1-9])?$"
# A spreadsheet keeps 15 digits of a number.
_LONG_NUMBER = r"^[1-9]\d{15,99}$"


def open_sheet(
    part: Part, table: str, columns: Sequence[Column], column_names: Sequence[str], decimal: str | None
) -> TableStream:
    """Open a sheet as a table. Its header may lie below a title, and empty rows and columns are passed over.

    Args:
        part: The workbook. If it names no sheet, that is the one named as the table, or the only one that fits.
        table: The name of the table, such as INTERACTION_ROWS.
        columns: The columns that are wanted. They help to tell a header from a title.
        column_names: The columns of a sheet that has no header.
        decimal: The decimal mark of the source's text, which does not apply to cells that hold numbers.
    """
    sheet, rows = _choose_sheet(part, table, columns)
    place, cells = f"{part.archive.describe(part.member)}, sheet {sheet!r}", rows.drop(LINE)
    if column_names:
        header = list(column_names)
        if len(header) != cells.width:
            raise RecmillError(
                f"{place} has {cells.width} columns, but columns.names has {len(header)}.\nName each of them."
            )
    elif rows.is_empty():
        header = []
    else:
        top = _top_rows(rows)
        header = max(top, key=lambda row: delimited.header_score(row, columns))
        is_header = pl.all_horizontal(pl.col(name) == text for name, text in zip(cells.columns, header, strict=True))
        rows = rows[top.index(header) + 1 :].filter(~is_header)

    def column(index: int) -> pl.Series:
        return _restore_types(rows[cells.columns[index]], decimal)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        wanted = [column(index).alias(name) for name, index in positions.items()]
        yield pl.DataFrame([rows[LINE], *wanted]).with_columns(pl.lit(len(header)).alias(FIELD_COUNT))

    return TableStream(f"{place}, row", header, blocks, dtype=lambda name: column(header.index(name)).dtype)


def _choose_sheet(part: Part, table: str, columns: Sequence[Column]) -> tuple[str, pl.DataFrame]:
    """Return the only sheet that can be the table. Of several, that is the one whose header has the columns."""
    sheets = _load(part, table)
    if len(sheets) == 1:
        return next(iter(sheets.items()))
    required = [column for column in columns if not column.optional]
    fitting = [
        name
        for name, rows in sheets.items()
        if any(all(column.position_in(row) is not None for column in required) for row in _top_rows(rows))
    ]
    if len(fitting) != 1:
        raise RecmillError(
            f"{part} has the sheets {', '.join(map(repr, sheets))}, and their names do not say which holds the "
            f"{table}.\nRename one to {table}, or choose as in --set "
            f"'source.{table}={PurePosixPath(part.member).name}#{(fitting or [*sheets])[0]}'. A * selects several."
        )
    return fitting[0], sheets[fitting[0]]


def _top_rows(rows: pl.DataFrame) -> list[list[str]]:
    return [list(row) for row in rows.head(delimited.HEADER_LINES).drop(LINE).rows()]


@lru_cache(maxsize=4)
def _load(part: Part, table: str) -> dict[str, pl.DataFrame]:
    """Load the sheet that is named, or else the visible ones with cells. A file is opened often, but loaded once."""
    with reading_workbook(part) as workbook:
        name = part.sheet or tables_by_name(workbook.sheet_names, any_name=False).get(table)
        sheets = [
            workbook.load_sheet(candidate, header_row=None, skip_rows=0, dtypes="string")
            for candidate in ([name] if name else workbook.sheet_names)
        ]
        filled = [sheet for sheet in sheets if sheet.height and sheet.visible == "visible"] or sheets[:1]
        return {sheet.name: _cells_as_text(sheet) for sheet in filled}


def _cells_as_text(sheet: "ExcelSheet") -> pl.DataFrame:
    """Return the rows and columns that have any cell, with LINE."""
    if not sheet.height:
        return pl.DataFrame(schema={LINE: pl.UInt32})
    batch, errors = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).select(pl.all().str.strip_chars().fill_null("")).get_columns()
    by_column: dict[int, dict[int, str]] = {}
    for error in errors.errors if errors else ():
        row, index = error.offset_position
        kind = re.search(r"Error\((\w+)\)", error.detail)
        by_column.setdefault(index, {})[row] = _ERRORS.get(kind[1] if kind else "", "#VALUE!")
    for index, texts in by_column.items():
        columns[index] = columns[index].scatter(list(texts), list(texts.values()))
    rows = pl.DataFrame([cells for cells in columns if (cells != "").any()] or columns[:1]).with_row_index(LINE, 1)
    return rows.filter(pl.any_horizontal(pl.exclude(LINE) != ""))


def _restore_types(texts: pl.Series, decimal: str | None) -> pl.Series:
    """Give a column of dates or numbers its type back, wherever the rules for text would misread it."""
    present = texts.filter(texts != "")
    if present.is_empty():
        return texts
    if present.str.contains(_DATE_CELL).all():
        moments = texts.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="ms", strict=False)
        if moments.count() == len(present):
            return moments.dt.date() if present.str.ends_with(" 00:00:00").all() else moments
    if decimal == "," and present.str.contains(_NUMBER_CELL).all() and present.str.contains(".", literal=True).any():
        return texts.cast(pl.Float64, strict=False)
    long_numbers = present.filter(present.str.contains(_LONG_NUMBER)).unique().to_list()
    if long_numbers and all(map(_may_be_rounded, long_numbers)):
        # They are written as the spreadsheet shows them, which is still a number but is refused as an id.
        return texts.replace({text: f"{float(text):.14E}" for text in long_numbers})
    return texts


def _may_be_rounded(digits: str) -> bool:
    """Return whether a long number is one that a cell of numbers could hold. Nearly all ids stored as text are not."""
    return int(float(digits)) == int(digits) and (int(digits) > 2**53 or digits.endswith("0"))
