"""Match each movie to its IMDb title, by the release's links or else by title and year."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import IMDB_ID, IMDB_MATCH, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.sorting import sort_by_id
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages import tables
from pipeline.stages.imdb.candidates import IMDB_YEAR, PENALTY, TitleFilter, candidates_by_aka, candidates_by_title
from pipeline.stages.imdb.source import ImdbTables
from pipeline.stages.imdb.titles import title_key, title_variants
from pipeline.store.stage import BuildContext, StageReport

KEY = "key"


def build(context: BuildContext) -> StageReport:
    """Write the matches, trying links first, then IMDb's main titles, then its alternative titles."""
    items, imdb = tables.read(context, RAW_ITEMS), ImdbTables(context)
    matches = items.drop_nulls(IMDB_ID).select(ITEM_ID, IMDB_ID, pl.lit("links").alias(IMDB_MATCH))
    if (names := unmatched_names(items, matches)).height:
        matches = pl.concat(
            [matches, best_matches(names, _candidates_with_same_key(candidates_by_title, imdb, names), "title")]
        )
    if IMDB_AKAS in imdb and (names := unmatched_names(items, matches)).height:
        films = drop_matched_films(_candidates_with_same_key(candidates_by_aka, imdb, names), matches)
        matches = pl.concat([matches, best_matches(names, films, "aka")])
    tables.write(context, MATCHES, sort_by_id(matches, ITEM_ID))
    return {}


def unmatched_names(items: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each title variant of each movie that has a year and is neither matched nor ambiguous."""
    dated = items.join(matches, on=ITEM_ID, how="anti").drop_nulls([TITLE, YEAR])
    names = pl.Series(TITLE, [title_variants(title) for title in dated[TITLE]], dtype=pl.List(pl.String))
    keys = dated.with_columns(names).explode(TITLE).select(ITEM_ID, YEAR, title_key(pl.col(TITLE)).alias(KEY))
    return keys.filter(pl.col(KEY) != "").unique()


def drop_matched_films(films: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """Drop the films that are matched already, since a second, weaker match is more likely wrong than right."""
    return films.join(matches, on=IMDB_ID, how="anti")


def _candidates_with_same_key(
    list_candidates: Callable[[ImdbTables, TitleFilter], pl.DataFrame], imdb: ImdbTables, names: pl.DataFrame
) -> pl.DataFrame:
    films = list_candidates(imdb, lambda name: title_key(name).is_in(names[KEY].implode()))
    return films.with_columns(title_key(pl.col(TITLE)).alias(KEY))


def best_matches(names: pl.DataFrame, candidates: pl.DataFrame, method: str) -> pl.DataFrame:
    """Choose each movie's best candidate: the one that shares the most titles, and then has the lowest penalty.

    Args:
        names: The movies' title keys and years, from `unmatched_names`.
        candidates: IMDb's films, with their title keys.
        method: The value of `imdb_match` for a match. A tie is recorded as "ambiguous", without an id.
    """
    year_gap = (pl.col(YEAR) - pl.col(IMDB_YEAR)).abs()
    scored = (
        names.join(candidates.drop(TITLE).unique(), on=KEY)
        .filter(year_gap <= 1)
        .group_by(ITEM_ID, IMDB_ID)
        .agg((pl.col(PENALTY) + year_gap).min(), names_shared=pl.len())
        .filter(pl.col("names_shared") == pl.col("names_shared").max().over(ITEM_ID))
        .filter(pl.col(PENALTY) == pl.col(PENALTY).min().over(ITEM_ID))
        # "Fear, The (1995)" is not the "Fear" of 1996 if the release has that film too.
        .with_columns(has_better_claim=pl.col(PENALTY) > pl.col(PENALTY).min().over(IMDB_ID))
    )
    is_unambiguous = (pl.len() == 1) & ~pl.col("has_better_claim").any()
    return scored.group_by(ITEM_ID).agg(
        pl.when(is_unambiguous).then(pl.col(IMDB_ID).first()).alias(IMDB_ID),
        pl.when(is_unambiguous).then(pl.lit(method)).otherwise(pl.lit("ambiguous")).alias(IMDB_MATCH),
    )
