"""Look up the directors and leading cast of the matched titles."""

from collections.abc import Mapping

import polars as pl

from pipeline.config.schema import CREDITS, FIELD, IMDB_ID, ITEM_ID, MATCHES, VALUE
from pipeline.sorting import sort_by_id
from pipeline.stages import tables
from pipeline.stages.imdb.source import ImdbTables
from pipeline.store.stage import BuildContext, StageReport

DIRECTOR, CAST = "director", "cast"
CAST_CATEGORIES = ["actor", "actress", "self"]

_TITLE, _PERSON, _NAME = "tconst", "nconst", "primaryName"


def build(context: BuildContext, imdb: Mapping[str, int]) -> StageReport:
    """Write each item's directors and cast. `imdb["cast"]` is the number of cast members to keep."""
    source = ImdbTables(context)
    matches = tables.read(context, MATCHES).drop_nulls(IMDB_ID)
    crew = source.read_by_id(matches[IMDB_ID], "title.crew", _TITLE, "directors")
    principals = source.read_by_id(matches[IMDB_ID], "title.principals", _TITLE, "ordering", _PERSON, "category")
    principals = principals.with_columns(source.parse_integers("title.principals", principals["ordering"]))
    people = pl.concat([all_directors(crew, principals), leading_cast(principals, imdb["cast"])])
    names = display_names(people[_PERSON], source.read_by_id(people[_PERSON], "name.basics", _PERSON, _NAME))
    credits = matches.join(people, left_on=IMDB_ID, right_on=_TITLE).join(names, on=_PERSON)
    tables.write(context, CREDITS, sort_by_id(credits.sort(FIELD, VALUE), ITEM_ID))
    return {}


def all_directors(crew: pl.DataFrame, principals: pl.DataFrame) -> pl.DataFrame:
    """Return the directors from both tables: title.principals omits some co-directors, and they can be a day apart."""
    listed = crew.select(_TITLE, pl.col("directors").str.split(",").alias(_PERSON)).explode(_PERSON)
    billed = principals.filter(pl.col("category") == "director").select(_TITLE, _PERSON)
    directors = pl.concat([listed, billed]).drop_nulls().unique()
    return directors.with_columns(pl.lit(DIRECTOR).alias(FIELD))


def leading_cast(principals: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return each title's first `count` cast members in billing order. Someone with two roles counts once."""
    billed = (
        principals.filter(pl.col("category").is_in(CAST_CATEGORIES))
        .drop_nulls(_PERSON)
        .sort("ordering", _PERSON, nulls_last=True)
        .unique([_TITLE, _PERSON], keep="first", maintain_order=True)
    )
    leading = billed.filter(pl.int_range(pl.len()).over(_TITLE) < count)
    return leading.select(_TITLE, _PERSON, pl.lit(CAST).alias(FIELD))


def display_names(people: pl.Series, names: pl.DataFrame) -> pl.DataFrame:
    """Return a unique value for each person: the name, with the id added if it is shared, or else the id alone."""
    known = people.unique().to_frame().join(names.unique(_PERSON, keep="first"), on=_PERSON, how="left")
    name, person = pl.col(_NAME), pl.col(_PERSON)
    distinct = pl.when(name.is_duplicated()).then(name + " (" + person + ")").otherwise(name)
    return known.select(_PERSON, distinct.fill_null(person).alias(VALUE))
