"""List IMDb's films under each of their titles, as the candidates that a movie is matched against."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import IMDB_ID, TITLE
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages.imdb.source import ImdbTables

# The candidate with the lowest penalty wins. A year that is off by one adds 1. Series and episodes never match.
TYPE_PENALTY = {"movie": 0, "tvmovie": 1, "video": 1, "tvminiseries": 1, "tvspecial": 1, "short": 2, "tvshort": 2}
PENALTY, IMDB_YEAR = "penalty", "startYear"

_BASICS = "title.basics"

# It maps a column of titles to a mask of those to keep.
TitleFilter = Callable[[pl.Expr], pl.Expr]


def candidates_by_title(imdb: ImdbTables, is_wanted: TitleFilter) -> pl.DataFrame:
    """Return the id, penalty, year and title for each primary or original title that `is_wanted` keeps."""

    def select(basics: pl.LazyFrame) -> pl.LazyFrame:
        names = _films(basics).with_columns(pl.concat_list("primaryTitle", "originalTitle").alias(TITLE)).explode(TITLE)
        return names.filter(is_wanted(pl.col(TITLE))).select(IMDB_ID, PENALTY, IMDB_YEAR, TITLE)

    films = imdb.read(_BASICS, ("tconst", "titleType", "primaryTitle", "originalTitle", IMDB_YEAR), select)
    return films.with_columns(imdb.parse_integers(_BASICS, films[IMDB_YEAR]))


def candidates_by_aka(imdb: ImdbTables, is_wanted: TitleFilter) -> pl.DataFrame:
    """Return the same for the alternative titles in title.akas, with the year and type from title.basics."""
    akas = imdb.read(IMDB_AKAS, ("titleId", TITLE), lambda rows: rows.filter(is_wanted(pl.col(TITLE))))
    films = _films(imdb.read_by_id(akas["titleId"], _BASICS, "tconst", "titleType", IMDB_YEAR).lazy()).collect()
    named = films.join(akas, left_on=IMDB_ID, right_on="titleId").select(IMDB_ID, PENALTY, IMDB_YEAR, TITLE)
    return named.with_columns(imdb.parse_integers(_BASICS, named[IMDB_YEAR]))


def _films(basics: pl.LazyFrame) -> pl.LazyFrame:
    # cinemagoer writes tvShort as "tv short".
    kind = pl.col("titleType").str.replace_all(r"\s", "").str.to_lowercase()
    films = basics.filter(kind.is_in(list(TYPE_PENALTY))).rename({"tconst": IMDB_ID})
    return films.with_columns(kind.replace_strict(TYPE_PENALTY, default=None).alias(PENALTY))
