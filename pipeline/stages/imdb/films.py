"""IMDb's films under each of their names: the candidates that a movie is matched against."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import IMDB_ID, TITLE
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages.imdb.source import ImdbTables

# What speaks against a candidate. A year that is off by one counts 1, and series and episodes never match.
TYPE_PENALTY = {"movie": 0, "tvmovie": 1, "video": 1, "tvminiseries": 1, "tvspecial": 1, "short": 2, "tvshort": 2}
PENALTY, IMDB_YEAR = "penalty", "startYear"

_BASICS = "title.basics"

# Given a column of names, which of them to keep.
Wanted = Callable[[pl.Expr], pl.Expr]


def by_own_names(imdb: ImdbTables, wanted: Wanted) -> pl.DataFrame:
    """A row for each wanted primary or original title."""

    def select(basics: pl.LazyFrame) -> pl.LazyFrame:
        names = _films(basics).with_columns(pl.concat_list("primaryTitle", "originalTitle").alias(TITLE)).explode(TITLE)
        return names.filter(wanted(pl.col(TITLE))).select(IMDB_ID, PENALTY, IMDB_YEAR, TITLE)

    films = imdb.selection(_BASICS, ("tconst", "titleType", "primaryTitle", "originalTitle", IMDB_YEAR), select)
    return films.with_columns(imdb.whole_numbers(_BASICS, films[IMDB_YEAR]))


def by_other_names(imdb: ImdbTables, wanted: Wanted) -> pl.DataFrame:
    """The same for title.akas, which itself has no year or kind."""
    akas = imdb.selection(IMDB_AKAS, ("titleId", TITLE), lambda rows: rows.filter(wanted(pl.col(TITLE))))
    films = _films(imdb.rows_about(akas["titleId"], _BASICS, "tconst", "titleType", IMDB_YEAR).lazy()).collect()
    named = films.join(akas, left_on=IMDB_ID, right_on="titleId").select(IMDB_ID, PENALTY, IMDB_YEAR, TITLE)
    return named.with_columns(imdb.whole_numbers(_BASICS, named[IMDB_YEAR]))


def _films(basics: pl.LazyFrame) -> pl.LazyFrame:
    # cinemagoer writes tvShort as "tv short".
    kind = pl.col("titleType").str.replace_all(r"\s", "").str.to_lowercase()
    films = basics.filter(kind.is_in(list(TYPE_PENALTY))).rename({"tconst": IMDB_ID})
    return films.with_columns(kind.replace_strict(TYPE_PENALTY, default=None).alias(PENALTY))
