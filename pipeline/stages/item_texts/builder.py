"""Compose each item's text from its title, its other text, its attributes and the tags of its profile."""

from collections.abc import Mapping, Sequence

import polars as pl

from pipeline.config.schema import (
    FIELD,
    ID_FIELD,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TEXTS,
    ITEMS,
    N_TAGS,
    PROFILE_TAGS,
    RAW_ITEM_TEXTS,
    RAW_ITEMS,
    TAG,
    TEXT,
    TITLE,
    VALUE,
    WEIGHT,
    YEAR,
)
from pipeline.errors import RecmillError
from pipeline.sources.readers.custom.columns import format_names
from pipeline.stages import tables
from pipeline.stages.item_texts.composition import as_text, join_columns
from pipeline.stages.item_texts.stage import TAGS, find_column
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, text: Mapping[str, Sequence[str]], has_tags: bool) -> StageReport:
    """Write the texts. `text["columns"]` names their parts, and `has_tags` lets an error suggest the tags."""
    items = tables.read(context, ITEMS.table, ITEM_IDX, ITEM_ID)
    whole, lists = _whole_columns(context, items), _attribute_columns(context)
    tags = None
    if PROFILE_TAGS.file in context.inputs:
        tags = tables.read(context, PROFILE_TAGS).join(items, on=ITEM_ID).select(ITEM_IDX, pl.col(TAG).alias(VALUE))
        # The items table may have a column of tags too.
        lists[TAGS] = pl.concat([lists.get(TAGS, tags.clear()), tags])
    # Of a text column, the attributes have only the first words, and of the year only its bucket.
    values = lists | whole
    known = sorted({*values, TAGS} if has_tags else values)
    names = list(dict.fromkeys(_resolve(wanted, known) for wanted in text["columns"]))

    texts = items.with_columns(join_columns([values[name] for name in names], items.height))
    if not texts[TEXT].count():
        raise RecmillError(f"No item has any text in {', '.join(names)}.\nName other columns in text.columns.")
    if tags is not None:
        counts = tags.group_by(ITEM_IDX).agg(pl.col(VALUE).n_unique().alias(N_TAGS))
        texts = texts.join(counts, on=ITEM_IDX, how="left", maintain_order="left").fill_null(0)
    tables.write(context, ITEM_TEXTS, texts)
    return {
        "item_texts": {
            "columns": names,
            "lists": [name for name in names if name not in whole],
            "items_without_text": texts[TEXT].null_count(),
        }
    }


def _whole_columns(context: BuildContext, items: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the item indexes and values of each column whose cells are taken as they are."""
    listed = items.join(tables.read(context, RAW_ITEMS), on=ITEM_ID, how="left")
    columns = _by_field(items.join(tables.read(context, RAW_ITEM_TEXTS), on=ITEM_ID))
    for name in (TITLE, YEAR, ITEM_ID):
        if listed[name].count():
            columns[name] = listed.select(ITEM_IDX, as_text(listed[name]).alias(VALUE))
    return columns


def _attribute_columns(context: BuildContext) -> dict[str, pl.DataFrame]:
    """Return the item indexes and values of each attribute field."""
    rows = tables.read(context, ITEMS.attributes).filter(pl.col(FIELD) != ID_FIELD)
    # A number has an empty value, and stands in the weight.
    return _by_field(rows.with_columns(pl.col(VALUE).replace("", None).fill_null(as_text(rows[WEIGHT]))))


def _by_field(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {field: part.select(ITEM_IDX, VALUE) for (field,), part in rows.partition_by(FIELD, as_dict=True).items()}


def _resolve(wanted: str, names: list[str]) -> str:
    if name := find_column(wanted, names):
        return name
    raise RecmillError(
        f"text.columns names {wanted!r}, which no item has.\n"
        f"The columns are {format_names(names)}. Name some with --set text.columns=NAME,NAME."
    )
