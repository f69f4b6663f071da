"""The imdb-match stage: each movie's IMDb title, from the release's links or else by title and year."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import IMDB_ID, IMDB_MATCH, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.ordering import in_id_order
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages import tables
from pipeline.stages.imdb.films import IMDB_YEAR, PENALTY, Wanted, by_other_names, by_own_names
from pipeline.stages.imdb.source import ImdbTables
from pipeline.stages.imdb.titles import names_of, title_key
from pipeline.store.stage import BuildContext, StageReport

KEY = "key"


def build(context: BuildContext) -> StageReport:
    items, imdb = tables.read(context, RAW_ITEMS), ImdbTables(context)
    matches = items.drop_nulls(IMDB_ID).select(ITEM_ID, IMDB_ID, pl.lit("links").alias(IMDB_MATCH))
    if (names := names_left_over(items, matches)).height:
        matches = pl.concat([matches, best_matches(names, _namesakes(by_own_names, imdb, names), "title")])
    if IMDB_AKAS in imdb and (names := names_left_over(items, matches)).height:
        films = unclaimed(_namesakes(by_other_names, imdb, names), matches)
        matches = pl.concat([matches, best_matches(names, films, "aka")])
    tables.write(context, MATCHES, in_id_order(matches, ITEM_ID))
    return {}


def names_left_over(items: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """A row for each name of each movie that has a year, and is neither matched nor ambiguous."""
    dated = items.join(matches, on=ITEM_ID, how="anti").drop_nulls([TITLE, YEAR])
    names = pl.Series(TITLE, [names_of(title) for title in dated[TITLE]], dtype=pl.List(pl.String))
    keys = dated.with_columns(names).explode(TITLE).select(ITEM_ID, YEAR, title_key(pl.col(TITLE)).alias(KEY))
    return keys.filter(pl.col(KEY) != "").unique()


def unclaimed(films: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """On weaker evidence, a film that already is some movie's is more likely a look-alike than listed twice."""
    return films.join(matches, on=IMDB_ID, how="anti")


def _namesakes(
    films_named: Callable[[ImdbTables, Wanted], pl.DataFrame], imdb: ImdbTables, names: pl.DataFrame
) -> pl.DataFrame:
    films = films_named(imdb, lambda name: title_key(name).is_in(names[KEY].implode()))
    return films.with_columns(title_key(pl.col(TITLE)).alias(KEY))


def best_matches(names: pl.DataFrame, candidates: pl.DataFrame, how: str) -> pl.DataFrame:
    """For each movie, the candidate with the least against it. A tie is recorded as ambiguous, with no id."""
    year_gap = (pl.col(YEAR) - pl.col(IMDB_YEAR)).abs()
    scored = (
        names.join(candidates.drop(TITLE).unique(), on=KEY)
        .filter(year_gap <= 1)
        .group_by(ITEM_ID, IMDB_ID)
        .agg((pl.col(PENALTY) + year_gap).min(), names_shared=pl.len())
        .filter(pl.col("names_shared") == pl.col("names_shared").max().over(ITEM_ID))
        .filter(pl.col(PENALTY) == pl.col(PENALTY).min().over(ITEM_ID))
        # "Fear, The (1995)" is not the "Fear" of 1996 if the release has that film too.
        .with_columns(outbid=pl.col(PENALTY) > pl.col(PENALTY).min().over(IMDB_ID))
    )
    certain = (pl.len() == 1) & ~pl.col("outbid").any()
    return scored.group_by(ITEM_ID).agg(
        pl.when(certain).then(pl.col(IMDB_ID).first()).alias(IMDB_ID),
        pl.when(certain).then(pl.lit(how)).otherwise(pl.lit("ambiguous")).alias(IMDB_MATCH),
    )
