"""Find the cells that hold no value: those that source.missing names, and a spreadsheet's error cells."""

import json
import re
import shlex
from collections.abc import Sequence

import polars as pl

from pipeline.config.schema import ITEM_ID, USER_ID
from pipeline.progress import log
from pipeline.sources.tables.chunks import ChunkedTable

# The errors of spreadsheets in English, and then the commonest in German, French and Spanish.
ERROR_CELL = (
    r"^(?:#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)"
    r"|#(?:NV|N/D|NOM\?|¿NOMBRE\?|(?:WERT|BEZUG|ZAHL|VALEUR|¡DIV/0|¡VALOR|¡REF)!))$"
)
# What R, pandas and databases write for a missing value. Each may also be somebody's id, so none is assumed.
_USUAL_MARKERS = ("NA", "N/A", "n/a", "NULL", "null", "\\N", "nan", "NaN", "None", "<NA>")


def is_marked(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Flag the cells that are one of `markers`. The marker "" also matches null, and -1 also matches -1.0."""
    texts = pl.Series(markers, dtype=pl.String).str.replace(r"^(-?[0-9]+)\.0+$", "$1")
    if cells.dtype == pl.String:
        whole_numbers = texts.filter(texts.str.contains(r"^-?[0-9]+$"))
        spellings = [whole_numbers + ending for ending in (".0", ",0", ".00", ",00")]
        return cells.is_in(pl.concat([pl.Series(markers, dtype=pl.String), texts, *spellings]).implode())
    if cells.dtype.is_numeric():
        wanted = texts.cast(cells.dtype, strict=False)
    elif cells.dtype in (pl.Date, pl.Datetime):
        cells, wanted = cells.dt.date(), texts.str.to_date("%Y-%m-%d", strict=False, exact=False)
    else:
        return cells.is_null() & ("" in markers)
    return cells.is_in(wanted.drop_nulls().implode()).fill_null("" in markers)


def is_error_cell(text: str) -> bool:
    """Return whether `text` is what a spreadsheet shows for a formula that failed."""
    return bool(re.match(ERROR_CELL, text))


def missing_setting(markers: Sequence[str]) -> str:
    """Return the option that sets source.missing to `markers`, quoted for a shell."""
    return "--set " + shlex.quote(f"source.missing={json.dumps(list(markers), ensure_ascii=False)}")


def warn_of_markers_among_ids(rows: ChunkedTable, file_name: str, markers: Sequence[str]) -> None:
    """Warn if ids such as NA or NULL were read, since the rows of all guests would then be one user's."""
    for name in (USER_ID, ITEM_ID):
        if name not in rows.columns:
            continue
        counts = dict(rows.counts(name).filter(pl.col(name).is_in(_USUAL_MARKERS)).rows())
        if found := [marker for marker in _USUAL_MARKERS if marker in counts]:
            log.warning(
                "read: in %s of the %s rows of %s, %s is %s, which is read as an id. If it stands for a missing value, "
                "leave those rows out with %s",
                f"{sum(counts.values()):,}",
                f"{rows.height:,}",
                file_name,
                name,
                " or ".join(found),
                missing_setting([*markers, *found]),
            )
