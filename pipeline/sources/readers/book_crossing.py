"""Read Book-Crossing (Ziegler and others, 2005), in its original layout or in Kaggle's."""

import polars as pl

from pipeline.config.schema import ITEM_ID, RATING, TITLE, USER_ID, YEAR
from pipeline.sources.catalog import ITEM_ROWS, USER_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables import values
from pipeline.sources.tables.columns import Column, TextFormat
from pipeline.sources.tables.table_reader import TableReader
from pipeline.sources.tables.validation import Preprocessor

# The crawl was in 2004, and lists some forthcoming books. 0 stands for no year.
PLAUSIBLE_YEARS = (1000, 2006)
AUTHOR, PUBLISHER, LOCATION, AGE = "author", "publisher", "location", "age"


def _isbn(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    # The check digit X is written in either case.
    return values.any_id(texts, text_format).str.to_uppercase()


_USER = Column(USER_ID, ("User-ID",), values.digits, "a whole number")
_BOOK = Column(ITEM_ID, ("ISBN",), _isbn, "an ISBN")
RATINGS = (_USER, _BOOK, Column(RATING, ("Book-Rating", "Rating"), values.between(0, 10), "a number from 0 to 10"))
BOOKS = (
    _BOOK,
    Column(TITLE, ("Book-Title", "Title")),
    Column(AUTHOR, ("Book-Author", "Author")),
    Column(YEAR, ("Year-Of-Publication", "Year"), values.digits, "a year", may_be_empty=True),
    Column(PUBLISHER, ("Publisher",)),
)
USERS = (
    _USER,
    Column(LOCATION, ("Location",)),
    Column(AGE, ("Age",), values.between(0, 999), "a number", may_be_empty=True),
)


def read_original(reader: TableReader) -> RawTables:
    """Read the original BX-*.csv files."""
    return _read(reader)


def read_kaggle(reader: TableReader) -> RawTables:
    """Read Kaggle's copy, undoing the damage from its conversion, which ignored the backslash escapes."""
    return _read(
        reader,
        lambda books: _realign_columns(books).with_columns(
            _restore_quotes(name) for name in (TITLE, AUTHOR, PUBLISHER)
        ),
        lambda users: users.with_columns(_restore_quotes(LOCATION)),
    )


def _read(
    reader: TableReader, fix_books: Preprocessor | None = None, fix_users: Preprocessor | None = None
) -> RawTables:
    books = reader.read_unique_by_id(ITEM_ROWS, BOOKS, preprocess=fix_books)
    users = reader.read_unique_by_id(USER_ROWS, USERS, preprocess=fix_users)
    year = pl.col(YEAR).cast(pl.Int32, strict=False)
    books = books.with_columns(
        *(fields.unescape_html(books[name]) for name in (TITLE, AUTHOR, PUBLISHER)),
        pl.when(year.is_between(*PLAUSIBLE_YEARS)).then(year),
    )
    country = pl.col(LOCATION).str.split(",").list.last().str.strip_chars(' "').str.to_lowercase().replace("n/a", "")
    return RawTables(
        items=books,
        users=users,
        item_fields=pl.concat(
            [
                *(fields.categories(books, ITEM_ID, name, _canonical_spelling(name)) for name in (AUTHOR, PUBLISHER)),
                fields.words(books, ITEM_ID, "title_word", pl.col(TITLE)),
            ]
        ),
        user_fields=pl.concat(
            [
                fields.categories(users, USER_ID, AGE, fields.age_group(pl.col(AGE))),
                fields.categories(users, USER_ID, "country", country),
            ]
        ),
        interactions=reader.read_interactions(RATINGS),
    )


def _canonical_spelling(name: str) -> pl.Expr:
    """Unify spellings that differ only in case. The one that sorts last wins, as it is seldom in capitals."""
    return pl.col(name).max().over(pl.col(name).str.to_lowercase())


def _realign_columns(books: pl.DataFrame) -> pl.DataFrame:
    """Fix the rows whose title ends in a quote: it absorbed the author, and later columns moved one to the left."""
    parts = pl.col(TITLE).str.extract_groups(r'^(.*)\\";(.*)"$').struct
    is_shifted = parts.field("1").is_not_null() & pl.col(AUTHOR).str.contains(r"^[0-9]+$")
    corrected = {TITLE: parts.field("1") + '"', AUTHOR: parts.field("2"), YEAR: pl.col(AUTHOR), PUBLISHER: pl.col(YEAR)}
    return books.with_columns(
        pl.when(is_shifted).then(text).otherwise(name).alias(name) for name, text in corrected.items()
    )


def _restore_quotes(name: str) -> pl.Expr:
    r"""Restore A "B" C, which Kaggle's copy has as A \B\" C" instead."""
    text = pl.col(name)
    is_mangled = text.str.ends_with('"') & text.str.contains("\\", literal=True)
    return pl.when(is_mangled).then(text.str.strip_suffix('"').str.replace_all(r'\\"?', '"')).otherwise(text)
