"""Read a table of new items, and describe them as a finished dataset describes its own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.config.recipe import Columns, Reading
from pipeline.config.schema import (
    ATTRIBUTE_IDX,
    FIELD,
    ID_FIELD,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TEXTS,
    ITEMS,
    PROFILE_TAGS,
    TAG,
    TEXT,
    TIMESTAMP,
    TITLE,
    VALUE,
    VECTOR,
    WEIGHT,
    YEAR,
)
from pipeline.errors import RecmillError
from pipeline.inspection.tables import read_table
from pipeline.progress import log
from pipeline.sources.catalog import ITEM_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.custom import attributes
from pipeline.sources.readers.custom.columns import Header, format_names, is_among, match_columns
from pipeline.sources.readers.custom.reader import add_year_and_title
from pipeline.sources.readers.custom.side_tables import item_columns_as_read, read_one_row_per_id
from pipeline.sources.tables.item_vectors import read_item_vectors
from pipeline.sources.tables.single_table import reading_table
from pipeline.stages.attributes.builder import year_buckets
from pipeline.stages.embeddings.new_texts import compose_texts
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.stages.item_texts.composition import as_text
from pipeline.stages.item_texts.stage import TAGS, find_column
from pipeline.store.artifact import Artifact

# These columns have roles of their own, and are not read as attributes.
_ROLES = (ITEM_ID, TITLE, YEAR)
_REMEDY = "Give the new items in the form of the source's items, as a table with their ids."


@dataclass(frozen=True)
class NewItems:
    """This holds all that is known of some items that a dataset lacks.

    Attributes:
        rows: Their rows of the dataset's tables, by file. Those have only attributes and tags that the dataset knows.
        texts: Each item's text, as the dataset's text.columns compose it.
        profiles: Each item's distinct tags, sorted.
        own_vectors: The table's (items, dimension) column `vector`, if the dataset has a user's own vectors.
    """

    rows: dict[str, pl.DataFrame]
    texts: list[str | None]
    profiles: list[list[str]]
    own_vectors: Matrix | None

    @property
    def items(self) -> pl.DataFrame:
        """Their item_idx, item_id and title."""
        return self.rows[ITEMS.table.file]


def read_new_items(dataset: Artifact, path: Path, known_ids: pl.Series) -> NewItems:
    """Read a table with the columns of the source's items, and perhaps `tags` and `vector`.

    Args:
        dataset: The dataset, whose recipe says how to read the table.
        path: The table.
        known_ids: The ids of the items so far. Their rows are left out, and the new items are numbered after them.
    """
    manifest, known = dataset.manifest, read_table(dataset, ITEMS.attributes.file).filter(pl.col(FIELD) != ID_FIELD)
    table, values = _read_table(manifest, path, _attribute_kinds(manifest, known), known_ids)
    table = table.with_row_index(ITEM_IDX, len(known_ids))
    items = table.select(pl.col(ITEM_IDX).cast(pl.Int32), ITEM_ID, TITLE)
    if items[TITLE].count() and len(untitled := items.filter(pl.col(TITLE).is_null())[ITEM_ID]):
        log.warning("%s of the new items have no title, such as %r.", f"{len(untitled):,}", untitled[0])
    buckets = year_buckets(table, manifest["recipe"]["attributes"]["year_bucket"])
    pairs = pl.concat([values.attributes, buckets if YEAR in known[FIELD] else buckets.clear()], how="diagonal")
    pairs = pairs.with_columns(pl.col(WEIGHT).fill_null(1)).unique(maintain_order=True).join(items, on=ITEM_ID)
    vocabulary = known.select(FIELD, VALUE, ATTRIBUTE_IDX).unique()
    numbered = _keep_known(pairs, vocabulary, [FIELD, VALUE], "attribute values").sort(ITEM_IDX, ATTRIBUTE_IDX)
    rows = {ITEMS.table.file: items, ITEMS.attributes.file: numbered.select(ITEMS.attributes.columns)}

    tags = values.tags.select(ITEM_ID, pl.col(VALUE).alias(TAG))
    if PROFILE_TAGS.file in manifest["files"]:
        known_tags = _keep_known(tags, read_table(dataset, PROFILE_TAGS.file)[[TAG]].unique(), [TAG], TAGS)
        # Models read the tags in the order of time, and expect the new ones last.
        rows[PROFILE_TAGS.file] = known_tags.with_columns(pl.Int64.max().alias(TIMESTAMP))
    profiles = _lists_by_item(items, tags, pl.col(TAG).unique().sort()).to_list()
    texts: list[str | None] = [None] * items.height
    if "item_texts" in manifest:
        texts = compose_texts(dataset, _text_columns(manifest["item_texts"], table, values))
        rows[ITEM_TEXTS.file] = items.select(ITEM_IDX, pl.Series(TEXT, texts, pl.String))
    has_vectors = values.has_vectors and items.height
    return NewItems(rows, texts, profiles, _read_vectors(manifest, path, items[ITEM_ID]) if has_vectors else None)


@dataclass(frozen=True)
class _Values:
    """These are the (item_id, field, value, weight) rows that a table's cells come to."""

    attributes: pl.DataFrame
    # The attributes have only the first words of a text.
    whole_texts: pl.DataFrame
    tags: pl.DataFrame
    has_vectors: bool


def _attribute_kinds(manifest: Any, known: pl.DataFrame) -> dict[str, str]:
    """Return the kind of each of the dataset's fields. Only a user's own tables have recorded theirs."""
    is_number = known.group_by(FIELD).agg((pl.col(VALUE) == "").all()).filter(pl.col(FIELD) != YEAR).sort(FIELD)
    inferred = {field: attributes.NUMBERS if numeric else attributes.LISTS for field, numeric in is_number.iter_rows()}
    return inferred | dict(manifest["read"].get("attribute_kinds", {}).get(ITEM_ROWS, {}))


def _read_table(manifest: Any, path: Path, kinds: dict[str, str], known_ids: pl.Series) -> tuple[pl.DataFrame, _Values]:
    """Return the id, title and year of the items that are new, and the values of their other columns."""
    recipe, composed = manifest["recipe"], manifest.get("item_texts", {"columns": [], "lists": []})
    columns = item_columns_as_read(Columns(**recipe["columns"]), manifest["read"])
    reading = Reading(**{name: recipe["source"].get(name) for name in ("encoding", "quoting", "decimal")})
    whole = {name: attributes.TEXT for name in composed["columns"] if name not in (*composed["lists"], *_ROLES)}
    tags = {TAGS: attributes.LISTS} if PROFILE_TAGS.file in manifest["files"] else {}
    with reading_table(path, reading, _REMEDY) as reader:
        header = match_columns(reader, ITEM_ROWS, columns)
        if header.missing:
            found = f"its columns are {format_names(header.names)}" if header.names else "it is empty"
            raise RecmillError(f"{path} has no column {ITEM_ID}: {found}.")
        names = {field: _column_of(field, header) for field in whole | tags | kinds}
        wanted = [
            attributes.attribute_column(name, (whole | tags | kinds)[field], columns.list_separator)
            for field, name in names.items()
            if name
        ]
        # The reader would otherwise suggest a setting of the recipe, which can no longer be changed.
        wanted = [replace(column, expected=column.expected.partition(" (")[0]) for column in wanted]
        rows = read_one_row_per_id(reader, ITEM_ROWS, [*header.known.values(), *wanted])
    has_own_vectors = "own" in ITEMS.encoders(manifest["files"])
    has_vectors = has_own_vectors and is_among(VECTOR, header.names)
    absent = [field for field, name in names.items() if not name and field in whole | kinds]
    absent += [TITLE] * (TITLE in composed["columns"] and TITLE not in header.known)
    absent += [VECTOR] * (has_own_vectors and not has_vectors)
    used = [name for name in names.values() if name] + [VECTOR] * has_vectors
    _warn_of_columns(absent, [name for name in header.others if not is_among(name, used)])
    rows = _keep_new(rows, known_ids, reader.dropped[f"{ITEM_ROWS}_repeated_id"])

    def values_of(chosen: dict[str, str], keeps_texts: bool = False) -> pl.DataFrame:
        parts = []
        for field, kind in chosen.items():
            if name := names[field]:
                found = (
                    attributes.whole_texts(rows, ITEM_ID, name)
                    if keeps_texts
                    else attributes.attribute_fields(rows, ITEM_ID, {name: kind})
                )
                parts.append(found.with_columns(pl.lit(field).alias(FIELD)))
        return fields.concat(ITEM_ID, parts)

    values = _Values(values_of(kinds), values_of(whole, keeps_texts=True), values_of(tags), has_vectors)
    return add_year_and_title(rows).select(_ROLES), values


def _column_of(field: str, header: Header) -> str | None:
    """Return the name of the table's column that holds a field, or None if there is none."""
    if field in header.known:
        return header.known[field].headers[0]
    exact = next((name for name in header.names if attributes.field_name(name) == field), None)
    return exact or find_column(field, [name for name in header.names if name])


def _warn_of_columns(absent: list[str], unused: list[str]) -> None:
    if absent:
        log.warning("The new items lack these columns of the dataset's items: %s.", format_names(absent))
    if unused:
        log.warning("The dataset has no use for these columns of the new items: %s.", format_names(unused))


def _keep_new(rows: pl.DataFrame, known_ids: pl.Series, n_repeats: int) -> pl.DataFrame:
    if n_repeats:
        log.warning("%s rows of the new items repeat an id. The last row of each id counts.", f"{n_repeats:,}")
    is_known = rows[ITEM_ID].is_in(known_ids.implode())
    if is_known.any():
        counts, example = f"{is_known.sum():,} of the {rows.height:,}", rows[ITEM_ID].filter(is_known)[0]
        log.warning("The model already has %s new items, such as %r. They stay as they were.", counts, example)
    return rows.filter(~is_known)


def _keep_known(rows: pl.DataFrame, vocabulary: pl.DataFrame, keys: list[str], what: str) -> pl.DataFrame:
    """Join rows to the dataset's vocabulary, and warn of those that it lacks."""
    unknown = rows.join(vocabulary, on=keys, how="anti").select(keys).unique().sort(keys)
    if unknown.height:
        example = "=".join(unknown.row(0))
        log.warning(
            "The dataset does not know %s of the new items' %s, such as %r. Only an encoder can make use of them.",
            f"{unknown.height:,}",
            what,
            example,
        )
    return rows.join(vocabulary, on=keys, maintain_order="left")


def _lists_by_item(items: pl.DataFrame, rows: pl.DataFrame, members: pl.Expr) -> pl.Series:
    lists = rows.group_by(ITEM_ID).agg(members.alias(VALUE))
    return items.select(ITEM_ID).join(lists, on=ITEM_ID, how="left", maintain_order="left")[VALUE].fill_null([])


def _text_columns(composed: Any, table: pl.DataFrame, values: _Values) -> pl.DataFrame:
    """Return the columns that make the items' texts, in the form in which the dataset's stages had them."""
    # A number has an empty value, and stands in the weight.
    number = as_text(values.attributes[WEIGHT])
    listed = values.attributes.with_columns(pl.col(VALUE).replace("", None).fill_null(number)).unique()
    if values.tags.height:
        listed = pl.concat([listed.filter(pl.col(FIELD) != TAGS), values.tags])
    columns = {name: table[name] for name in _ROLES}
    for name in composed["columns"]:
        if name in composed["lists"] or name not in _ROLES:
            rows = listed if name in composed["lists"] else values.whole_texts
            columns[name] = _lists_by_item(table, rows.filter(pl.col(FIELD) == name), pl.col(VALUE))
    return pl.DataFrame(columns)


def _read_vectors(manifest: Any, path: Path, ids: pl.Series) -> Matrix:
    vectors, dimension = read_item_vectors(path, ids)[0], manifest["encoders"]["own"]["dimension"]
    if vectors.shape[1] != dimension:
        raise RecmillError(
            f"{path}: the vectors have {vectors.shape[1]} numbers, and the dataset's have {dimension}.\n"
            "Compute them as those of own_vectors.path were."
        )
    return vectors
