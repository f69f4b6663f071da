"""The imdb-match stage: each movie's IMDb title, from the release's links or else by title and year."""

from functools import partial

import polars as pl

from pipeline import tables
from pipeline.imdb.titles import names_of, title_key
from pipeline.imdb.tsv import read_selection, whole_numbers
from pipeline.schema import IMDB_ID, IMDB_MATCH, ITEM_ID, MATCHES, RAW_ITEMS, TITLE, YEAR
from pipeline.store.stage import Job, Report

BASICS_COLUMNS = ("tconst", "titleType", "primaryTitle", "originalTitle", "startYear")

# What speaks against a candidate. A year that is off by one counts 1, and series and episodes never match.
TYPE_PENALTY = {"movie": 0, "tvmovie": 1, "video": 1, "tvminiseries": 1, "tvspecial": 1, "short": 2, "tvshort": 2}

_KEY, _PENALTY, _IMDB_YEAR = "key", "penalty", "startYear"


def build(job: Job) -> Report:
    items = tables.read(job, RAW_ITEMS)
    linked = items.drop_nulls(IMDB_ID).select(ITEM_ID, IMDB_ID, pl.lit("links").alias(IMDB_MATCH))
    names = name_keys(items.filter(pl.col(IMDB_ID).is_null()))
    matches = [linked]
    if names.height:
        basics = job.inputs["title.basics"]
        candidates = read_selection(basics, BASICS_COLUMNS, partial(candidates_for, keys=names[_KEY]), job.out)
        matches.append(best_matches(names, candidates.with_columns(whole_numbers(candidates[_IMDB_YEAR], basics))))
    tables.write(job, MATCHES, tables.in_id_order(pl.concat(matches), ITEM_ID))
    return {}


def name_keys(items: pl.DataFrame) -> pl.DataFrame:
    """A row for each name of each movie that has a year."""
    dated = items.drop_nulls([TITLE, YEAR])
    names = pl.Series(TITLE, [names_of(title) for title in dated[TITLE]], dtype=pl.List(pl.String))
    keys = dated.with_columns(names).explode(TITLE).select(ITEM_ID, YEAR, title_key(pl.col(TITLE)).alias(_KEY))
    return keys.filter(pl.col(_KEY) != "").unique()


def candidates_for(basics: pl.LazyFrame, keys: pl.Series) -> pl.LazyFrame:
    kind = pl.col("titleType").str.strip_chars().str.to_lowercase()
    films = basics.filter(kind.is_in(list(TYPE_PENALTY)))
    return (
        films.select(
            pl.col("tconst").alias(IMDB_ID),
            kind.replace_strict(TYPE_PENALTY, default=None).alias(_PENALTY),
            _IMDB_YEAR,
            pl.concat_list(title_key(pl.col("primaryTitle")), title_key(pl.col("originalTitle"))).alias(_KEY),
        )
        .explode(_KEY)
        .filter(pl.col(_KEY).is_in(keys.implode()))
    )


def best_matches(names: pl.DataFrame, candidates: pl.DataFrame) -> pl.DataFrame:
    """For each movie, the candidate with the least against it. A tie is recorded as ambiguous, with no id."""
    year_gap = (pl.col(YEAR) - pl.col(_IMDB_YEAR)).abs()
    scored = (
        names.join(candidates.unique(), on=_KEY)
        .filter(year_gap <= 1)
        .group_by(ITEM_ID, IMDB_ID)
        .agg((pl.col(_PENALTY) + year_gap).min(), names_shared=pl.len())
        .filter(pl.col("names_shared") == pl.col("names_shared").max().over(ITEM_ID))
        .filter(pl.col(_PENALTY) == pl.col(_PENALTY).min().over(ITEM_ID))
        # "Fear, The (1995)" is not the "Fear" of 1996 if the release has that film too.
        .with_columns(outbid=pl.col(_PENALTY) > pl.col(_PENALTY).min().over(IMDB_ID))
    )
    certain = (pl.len() == 1) & ~pl.col("outbid").any()
    return scored.group_by(ITEM_ID).agg(
        pl.when(certain).then(pl.col(IMDB_ID).first()).alias(IMDB_ID),
        pl.when(certain).then(pl.lit("title")).otherwise(pl.lit("ambiguous")).alias(IMDB_MATCH),
    )
