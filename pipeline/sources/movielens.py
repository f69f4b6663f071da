"""MovieLens: the "::" releases (1M, 10M) and the CSV ones (latest-small, 20M, 25M, 32M)."""

import html
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from pipeline.errors import RecmillError
from pipeline.imdb.titles import TRAILING_YEAR
from pipeline.schema import FIELD, IMDB_ID, ITEM_ID, RATING, TAG, TIMESTAMP, TITLE, USER_ID, VALUE, YEAR
from pipeline.sources.archive import Archive
from pipeline.sources.records import Column, RecordReader
from pipeline.sources.release import RawTables

# What the codes of users.dat stand for, by the release's README.
AGES = {"1": "under 18", "18": "18-24", "25": "25-34", "35": "35-44", "45": "45-49", "50": "50-55", "56": "56+"}
OCCUPATIONS = (
    *("other", "academic/educator", "artist", "clerical/admin", "college/grad student", "customer service"),
    *("doctor/health care", "executive/managerial", "farmer", "homemaker", "K-12 student", "lawyer"),
    *("programmer", "retired", "sales/marketing", "scientist", "self-employed", "technician/engineer"),
    *("tradesman/craftsman", "unemployed", "writer"),
)
NO_GENRES = "(no genres listed)"
_GENRES = "genres"


def _digits(text: pl.Expr) -> pl.Expr:
    # pandas writes 12 as 12.0 once its column has a gap.
    digits = text.str.strip_suffix(".0")
    return pl.when(digits.str.contains(r"^[0-9]+$")).then(digits)


def _seconds(text: pl.Expr) -> pl.Expr:
    # Anything larger would be thousands of years away, so it is in milliseconds.
    seconds = text.str.strip_suffix(".0").cast(pl.Int64, strict=False)
    return pl.when(seconds < 10**11).then(seconds)


def _stars(text: pl.Expr) -> pl.Expr:
    # No rating reaches a thousand, so a comma can only be a decimal one.
    stars = text.str.replace(",", ".", literal=True).cast(pl.Float32, strict=False)
    return pl.when(stars.is_between(0.5, 5)).then(stars)


def _imdb_id(text: pl.Expr) -> pl.Expr:
    # Spreadsheets drop the leading zeros, which IMDb's ids have up to seven digits.
    return "tt" + _digits(text.str.strip_prefix("tt")).str.zfill(7)


def _decoded(meanings: Mapping[str, str]) -> Callable[[pl.Expr], pl.Expr]:
    return lambda text: text.str.strip_suffix(".0").replace(meanings)


_USER = Column("userId", USER_ID, _digits, "a whole number")
_MOVIE = Column("movieId", ITEM_ID, _digits, "a whole number")
_TIME = Column("timestamp", TIMESTAMP, _seconds, "a Unix time in whole seconds")
RATINGS = (_USER, _MOVIE, Column("rating", RATING, _stars, "a number from 0.5 to 5"), _TIME)
TAGS = (_USER, _MOVIE, Column("tag", TAG, free_text=True), _TIME)
MOVIES = (_MOVIE, Column("title", TITLE, free_text=True), Column("genres", _GENRES))
LINKS = (_MOVIE, Column("imdbId", IMDB_ID, _imdb_id, "an IMDb number", may_be_empty=True))
USERS = (
    _USER,
    Column("gender", "gender"),
    Column("age", "age", _decoded(AGES)),
    Column("occupation", "occupation", _decoded({str(code): name for code, name in enumerate(OCCUPATIONS)})),
    Column("zip", "zip"),
)


def read_dat_release(archive: Archive, records: RecordReader) -> RawTables:
    return _read(archive, records.read_dat, "dat")


def read_csv_release(archive: Archive, records: RecordReader) -> RawTables:
    return _read(archive, records.read_csv, "csv")


def _read(archive: Archive, read_file: Callable[[str, Sequence[Column]], pl.DataFrame], suffix: str) -> RawTables:
    def read(name: str, columns: Sequence[Column]) -> pl.DataFrame:
        if f"{name}.{suffix}" in archive:
            rows = read_file(f"{name}.{suffix}", columns)
            if rows.is_empty() and name not in ("tags", "links"):
                raise RecmillError(
                    f"{archive.describe(f'{name}.{suffix}')} holds no {name} that can be read.\n"
                    "Check that it is complete."
                )
            return rows
        texts = pl.DataFrame(schema={column.name: pl.String for column in columns})
        return texts.select(column.parse(pl.col(column.name)).alias(column.name) for column in columns)

    dropped = {}

    def last_of_each(name: str, columns: Sequence[Column]) -> pl.DataFrame:
        rows = read(name, columns)
        kept = rows.unique(columns[0].name, keep="last", maintain_order=True)
        dropped[f"{name}_repeated_id"] = rows.height - kept.height
        return kept

    movies = last_of_each("movies", MOVIES)
    return RawTables(
        items=_items(movies, last_of_each("links", LINKS)),
        item_fields=_genres(movies),
        user_fields=_demographics(last_of_each("users", USERS)),
        tags=read("tags", TAGS),
        ratings=read("ratings", RATINGS),
        dropped=dropped,
    )


def _items(movies: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    # Only numeric references, which ML-1M has: html.unescape would also turn "Law&copy" into a sign.
    references = {found: html.unescape(found) for found in movies[TITLE].str.extract_all(r"&#\d+;").explode()}
    title = pl.col(TITLE).str.replace_many(references) if references else pl.col(TITLE)
    year = pl.col(TITLE).str.extract(TRAILING_YEAR).cast(pl.Int32)
    return movies.with_columns(title, year.alias(YEAR)).join(links, on=ITEM_ID, how="full", coalesce=True)


def _genres(movies: pl.DataFrame) -> pl.DataFrame:
    genres = movies.select(ITEM_ID, pl.lit("genre").alias(FIELD), pl.col(_GENRES).str.split("|").alias(VALUE))
    stripped = genres.explode(VALUE).with_columns(pl.col(VALUE).str.strip_chars())
    return stripped.filter(~pl.col(VALUE).is_in(["", NO_GENRES]))


def _demographics(users: pl.DataFrame) -> pl.DataFrame:
    fields = users.unpivot(["gender", "age", "occupation"], index=USER_ID, variable_name=FIELD, value_name=VALUE)
    return fields.filter(pl.col(VALUE) != "")
