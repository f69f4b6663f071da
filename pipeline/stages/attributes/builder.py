"""Write the user and item tables, and the field-value pairs that describe each user and item."""

import polars as pl

from pipeline.config.schema import (
    ATTRIBUTE_IDX,
    CREDITS,
    FIELD,
    ID_FIELD,
    IMDB_ID,
    IMDB_MATCH,
    IMDB_UNMATCHED_FILE,
    ITEM_ID,
    ITEMS,
    MATCHES,
    RAW_ITEMS,
    TITLE,
    USERS,
    VALUE,
    WEIGHT,
    YEAR,
    Side,
)
from pipeline.progress import log
from pipeline.sorting import sort_by_id, sort_by_index
from pipeline.stages import tables
from pipeline.stages.attributes.stage import AttributeSettings
from pipeline.stages.imdb.corrections import write_unmatched
from pipeline.stages.imdb.credits import CAST, DIRECTOR
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, attributes: AttributeSettings) -> StageReport:
    """Write the tables and attributes of both sides. Items also get IMDb's credits if those are among the inputs."""
    users = tables.read(context, USERS.index)
    raw_items = tables.read(context, RAW_ITEMS).drop(IMDB_ID)
    items = tables.read(context, ITEMS.index).join(raw_items, on=ITEM_ID, how="left", maintain_order="left")
    user_fields = [tables.read(context, USERS.raw_fields)]
    item_fields = [tables.read(context, ITEMS.raw_fields), year_buckets(items, attributes.year_bucket)]
    report: StageReport = {}
    if MATCHES.file in context.inputs:
        credits = tables.read(context, CREDITS)
        items = items.join(tables.read(context, MATCHES), on=ITEM_ID, how="left", maintain_order="left")
        items = items.with_columns(pl.col(IMDB_MATCH).fill_null("unmatched"))
        item_fields.append(credits)
        context.rows[IMDB_UNMATCHED_FILE] = write_unmatched(items, context.out / IMDB_UNMATCHED_FILE)
        report["imdb"] = imdb_coverage(items, credits)
        log.info("attributes: IMDb gave directors for %d of %d items", report["imdb"]["with_director"], items.height)

    counts = {"items_without_title": items[TITLE].null_count()}
    first_attribute = 0
    for side, rows, fields in ((USERS, users, user_fields), (ITEMS, items, item_fields)):
        pairs = attribute_pairs(side, rows, fields, first_attribute)
        first_attribute += pairs[ATTRIBUTE_IDX].n_unique()
        counts[f"{side.name}s_with_id_only"] = int(pairs[side.idx].is_unique().sum())
        tables.write(context, side.table, rows)
        tables.write(context, side.attributes, pairs)
    return {**report, "attributes": {"distinct": first_attribute, **counts}}


def year_buckets(items: pl.DataFrame, year_bucket: int) -> pl.DataFrame:
    """Return a `year` attribute, such as "1990-1994", for each item that has a year."""
    first = pl.col(YEAR) // year_bucket * year_bucket
    bucket = first.cast(pl.String) if year_bucket == 1 else pl.format("{}-{}", first, first + year_bucket - 1)
    return items.drop_nulls(YEAR).select(ITEM_ID, pl.lit(YEAR).alias(FIELD), bucket.alias(VALUE))


def attribute_pairs(side: Side, index: pl.DataFrame, fields: list[pl.DataFrame], first_attribute: int) -> pl.DataFrame:
    """Return one row for each attribute of each user or item, its id included.

    Args:
        side: The users or the items.
        index: The ids and indexes of those that were kept, in the order of both.
        fields: Tables of id, field, value and optionally weight.
        first_attribute: The index of the first distinct attribute. Users and items share one range of indexes.
    """
    columns = pl.DataFrame(schema={side.id: pl.String, FIELD: pl.String, VALUE: pl.String, WEIGHT: pl.Float32})
    pairs = pl.concat([columns, *fields], how="diagonal_relaxed").join(index.select(side.id, side.idx), on=side.id)
    # A user's own tables may repeat a director from IMDb, or a year from a title.
    pairs = pairs.select(side.idx, FIELD, VALUE, pl.col(WEIGHT).fill_null(1)).unique()
    # The ids may be many millions, and are in order already. So one entry stands for them while the others are sorted.
    ids = index.select(side.idx, pl.lit(ID_FIELD).alias(FIELD), pl.col(side.id).alias(VALUE), pl.lit(1.0).alias(WEIGHT))
    vocabulary = sort_by_id(
        pl.concat(rows.select(FIELD, VALUE) for rows in (ids.head(1), pairs)).unique(), FIELD, VALUE
    )
    sizes = pl.when(pl.col(FIELD) == ID_FIELD).then(ids.height).otherwise(1).cast(pl.Int64)
    vocabulary = vocabulary.with_columns((first_attribute + sizes.cum_sum() - sizes).alias(ATTRIBUTE_IDX))
    first_id = vocabulary.filter(pl.col(FIELD) == ID_FIELD)[ATTRIBUTE_IDX].item()
    numbered = [
        ids.with_columns((first_id + pl.col(side.idx)).alias(ATTRIBUTE_IDX)),
        pairs.join(vocabulary, on=[FIELD, VALUE]),
    ]
    return sort_by_index(pl.concat(numbered, how="vertical_relaxed"), side.idx, ATTRIBUTE_IDX)


def imdb_coverage(items: pl.DataFrame, credits: pl.DataFrame) -> StageReport:
    """Count the items that have an IMDb id, a director and a cast."""
    credited = credits.join(items, on=ITEM_ID, how="semi")
    matched = items[IMDB_ID].count()
    return {
        "items": items.height,
        "matched": matched,
        "coverage": matched / items.height,
        "by_match": dict(sorted(items[IMDB_MATCH].value_counts().rows())),
        "with_director": credited.filter(pl.col(FIELD) == DIRECTOR)[ITEM_ID].n_unique(),
        "with_cast": credited.filter(pl.col(FIELD) == CAST)[ITEM_ID].n_unique(),
    }
