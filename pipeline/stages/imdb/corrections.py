"""Apply a user's corrections to the IMDb matches, and list the unmatched titles that corrections start from."""

from pathlib import Path

import polars as pl

from pipeline.config.schema import IMDB_ID, IMDB_MATCH, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.errors import RecmillError
from pipeline.sorting import sort_by_id
from pipeline.sources.catalog import LINK_ROWS, Layout
from pipeline.sources.tables import values
from pipeline.sources.tables.archive import Archive, Part
from pipeline.sources.tables.columns import Column, TextFormat
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages import tables
from pipeline.stages.read.stage import Reading
from pipeline.store.stage import BuildContext, StageReport

# A correction has this in place of an id if the movie is not on IMDb.
NO_MATCH = "none"


def _parse_correction(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    says_none = values.null_unless(texts.str.to_lowercase(), texts.str.to_lowercase() == NO_MATCH)
    return values.imdb_id(texts, text_format).fill_null(says_none)


_COLUMNS = (
    Column(ITEM_ID, (ITEM_ID, "movieId"), values.any_id, "an id", finish=values.without_float_suffix),
    Column(IMDB_ID, (IMDB_ID,), _parse_correction, f"an IMDb id or {NO_MATCH}", may_be_empty=True),
)


def build(context: BuildContext) -> StageReport:
    """Validate the corrections, and write the matches with those items overridden."""
    path, item_ids = context.inputs["imdb.corrections"], tables.read(context, RAW_ITEMS)[ITEM_ID]
    files = SourceFiles(Layout(), {LINK_ROWS: [Part(Archive(path), path.name)]})
    try:
        rows = TableReader(files, Reading()).read(LINK_ROWS, _COLUMNS).drop_nulls(IMDB_ID)
    except RecmillError as error:
        # The reader's remedies are source.* settings, which do not apply to this file.
        problem = str(error).splitlines()[0]
        raise RecmillError(
            f"{problem}\nFix the file, which must be a UTF-8 table with the columns {ITEM_ID} and {IMDB_ID}."
        ) from None
    escaped_ids = pl.select(_escape_formula(pl.lit(item_ids))).to_series()
    rows = rows.with_columns(pl.col(ITEM_ID).replace(escaped_ids, item_ids)).unique(maintain_order=True)
    problems = {
        "is not in the source": rows.filter(~pl.col(ITEM_ID).is_in(item_ids.implode())),
        "is given two different titles": rows.filter(pl.col(ITEM_ID).is_duplicated()),
    }
    for problem, bad_rows in problems.items():
        if bad_rows.height:
            raise RecmillError(f"{path}: item {bad_rows[ITEM_ID][0]!r} {problem}.\nFix or remove its line.")
    corrected = rows.with_columns(pl.col(IMDB_ID).replace(NO_MATCH, None), pl.lit("manual").alias(IMDB_MATCH))
    others = tables.read(context, MATCHES).join(corrected, on=ITEM_ID, how="anti")
    tables.write(context, MATCHES, sort_by_id(pl.concat([others, corrected]), ITEM_ID))
    return {}


def write_unmatched(items: pl.DataFrame, path: Path) -> int:
    """Write the unmatched items as a CSV file, and return their number.

    With its imdb_id column filled in, a copy of the file serves as imdb.corrections.
    """
    unmatched = items.filter(pl.col(IMDB_ID).is_null(), pl.col(IMDB_MATCH) != "manual")
    listed = unmatched.select(
        _escape_formula(pl.col(ITEM_ID)), IMDB_ID, _escape_formula(pl.col(TITLE)), YEAR, IMDB_MATCH
    )
    with path.open("wb") as stream:
        # The BOM tells a spreadsheet the encoding.
        listed.write_csv(stream, include_bom=True)
    return listed.height


def _escape_formula(cell: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to a cell that a spreadsheet would otherwise evaluate as a formula."""
    return cell.str.replace(r"^([-=+@\t\r])", "'${1}")
