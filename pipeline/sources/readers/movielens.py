"""Read MovieLens: 100K, the "::" releases (1M, 10M) and the CSV releases (latest-small, 20M, 25M, 32M)."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from pipeline.config.schema import IMDB_ID, ITEM_ID, RATING, TIMESTAMP, TITLE, USER_ID, VALUE, YEAR
from pipeline.sources.catalog import ITEM_ROWS, LINK_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import Column, Parser
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages.imdb.titles import extract_year

# The occupation that each code in users.dat stands for, according to the release's README.
OCCUPATIONS = (
    "other",
    "academic/educator",
    "artist",
    "clerical/admin",
    "college/grad student",
    "customer service",
    "doctor/health care",
    "executive/managerial",
    "farmer",
    "homemaker",
    "K-12 student",
    "lawyer",
    "programmer",
    "retired",
    "sales/marketing",
    "scientist",
    "self-employed",
    "technician/engineer",
    "tradesman/craftsman",
    "unemployed",
    "writer",
)
# The flags of u.item, after the one for "unknown".
GENRES_100K = (
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
)
NO_GENRES = "(no genres listed)"
GENRE = "genre"


def _code_parser(names: Mapping[int, str]) -> Parser:
    """Return a parser that replaces each known code by its name."""
    return lambda texts, _: texts.str.strip_suffix(".0").replace({str(code): name for code, name in names.items()})


def _text_column(name: str) -> Column:
    return Column(name, (name,))


_USER = Column(USER_ID, ("userId",), values.digits, "a whole number")
_MOVIE = Column(ITEM_ID, ("movieId", "itemId"), values.digits, "a whole number")
_TIME = Column(TIMESTAMP, ("timestamp",), times.seconds, times.EXPECTED)
_RATING_TIME = replace(_TIME, fraction=times.nanoseconds)
_TITLE = Column(TITLE, ("title",), may_contain_separator=True)
RATINGS = (_USER, _MOVIE, Column(RATING, ("rating",), values.between(0.5, 5), "a number from 0.5 to 5"), _RATING_TIME)
TAGS = (_USER, _MOVIE, values.tag_column("tag"), _TIME)
MOVIES = (_MOVIE, _TITLE, Column(GENRE, ("genres",)))
LINKS = (_MOVIE, Column(IMDB_ID, ("imdbId",), values.imdb_id, "an IMDb number", may_be_empty=True))
USERS_1M = (
    _USER,
    _text_column("gender"),
    Column("age", ("age",), _code_parser(fields.AGE_GROUPS)),
    Column("occupation", ("occupation",), _code_parser(dict(enumerate(OCCUPATIONS)))),
    _text_column("zip"),
)
USERS_100K = (
    _USER,
    Column("age", ("age",), values.between(0, 999), "a number", may_be_empty=True),
    *map(_text_column, ("gender", "occupation", "zip")),
)
MOVIES_100K = (
    _MOVIE,
    _TITLE,
    *map(_text_column, ("released", "video", "url")),
    *(Column(genre, (genre,), values.label, "0 or 1") for genre in ("unknown", *GENRES_100K)),
)


def read_dat(reader: TableReader) -> RawTables:
    """Read ML-1M or ML-10M, whose .dat files have no header and separate fields with "::"."""
    return _read(reader, "::")


def read_csv(reader: TableReader) -> RawTables:
    """Read a release that comes as CSV files with headers."""
    return _read(reader, None)


def read_100k(reader: TableReader) -> RawTables:
    """Read ML-100K, whose genres are one column of flags each."""
    movies = _add_year(reader.read_unique_by_id(ITEM_ROWS, MOVIES_100K, "|"))
    users = reader.read_unique_by_id(USER_ROWS, USERS_100K, "|").with_columns(age=fields.age_group(pl.col("age")))
    genres = pl.concat_list(pl.when(pl.col(genre) == 1).then(pl.lit(genre)) for genre in GENRES_100K)
    released = pl.col("released").str.extract(r"([0-9]{4})$").cast(pl.Int32)
    return RawTables(
        items=movies.with_columns(pl.col(YEAR).fill_null(released)),
        item_fields=fields.lists(movies, ITEM_ID, GENRE, genres),
        user_fields=_demographics(users),
        users=users,
        interactions=reader.read_interactions(RATINGS, "\t"),
    )


def _read(reader: TableReader, separator: str | None) -> RawTables:
    movies = _add_year(reader.read_unique_by_id(ITEM_ROWS, MOVIES, separator))
    genres = fields.lists(movies, ITEM_ID, GENRE, pl.col(GENRE).str.split("|"))
    users = reader.read_unique_by_id(USER_ROWS, USERS_1M, separator)
    return RawTables(
        items=movies.join(reader.read_unique_by_id(LINK_ROWS, LINKS), on=ITEM_ID, how="full", coalesce=True),
        item_fields=genres.filter(pl.col(VALUE) != NO_GENRES),
        user_fields=_demographics(users),
        users=users,
        tags=reader.read(TAG_ROWS, TAGS, separator),
        interactions=reader.read_interactions(RATINGS, separator),
    )


def _add_year(movies: pl.DataFrame) -> pl.DataFrame:
    return movies.with_columns(fields.unescape_html(movies[TITLE]), extract_year(pl.col(TITLE)).alias(YEAR))


def _demographics(users: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(fields.categories(users, USER_ID, field) for field in ("gender", "age", "occupation"))
