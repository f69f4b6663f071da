"""Declare the inputs and version of the item-texts stage. Its setting is text.columns."""

from collections.abc import Sequence

from pipeline.config import schema
from pipeline.config.schema import ITEMS, TAG, TITLE
from pipeline.sources.tables.headers import header_key
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage

ITEM_TEXTS_STAGE = "item-texts"
TAGS = "tags"


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that `wanted` means. Case, punctuation and a plural's "s" need not agree.

    >>> find_column("Genres", ["title", "genre"])
    'genre'
    """
    key, keys = header_key(wanted), {header_key(name): name for name in names}
    return next((keys[spelling] for spelling in (key, key.removesuffix("s"), f"{key}s") if spelling in keys), None)


def names_tags(columns: Sequence[str]) -> bool:
    """Return whether text.columns asks for the items' tags."""
    return find_column(TAG, columns) is not None


def item_texts_stage(columns: Sequence[str], title_column: str | None, has_tags: bool) -> Stage:
    """Return the stage that composes the items' texts.

    Args:
        columns: The recipe's text.columns.
        title_column: The recipe's columns.title, which is another name for the title.
        has_tags: Whether the source has a table of tags. The profiles stage must then run if `columns` names them.
    """
    inputs = from_stage("read", schema.RAW_ITEMS, schema.RAW_ITEM_TEXTS)
    inputs |= from_stage("attributes", ITEMS.table, ITEMS.attributes)
    if has_tags and names_tags(columns):
        inputs |= from_stage("profiles", schema.PROFILE_TAGS)
    names = [TITLE if title_column and header_key(name) == header_key(title_column) else name for name in columns]
    return Stage(
        ITEM_TEXTS_STAGE,
        version=1,
        builder="pipeline.stages.item_texts.builder:build",
        inputs=inputs,
        settings={"text": {"columns": names}},
        options={"has_tags": has_tags},
    )
