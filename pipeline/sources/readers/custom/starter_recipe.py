"""A commented recipe for a folder of the user's own tables."""

import json
from collections.abc import Iterator, Sequence

from pipeline.config.recipe import Recipe
from pipeline.config.schema import LABEL, RATING, SPLIT, TIMESTAMP
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.custom.attributes import CATEGORIES, LISTS, NUMBERS, TEXT, kinds_of
from pipeline.sources.readers.custom.columns import Header, header_of
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.records import RecordReader

_KINDS = {
    CATEGORIES: "One attribute for each value.",
    LISTS: "One attribute for each member of a|b, of [a, b] or of a Parquet list.",
    NUMBERS: "The number is the attribute's weight. Move a column of whole numbers here if they are amounts.",
    TEXT: "One attribute for each word.",
}


def starter_recipe(files: SourceFiles, recipe: Recipe, source_path: str) -> tuple[str, list[str]]:
    """The text, and the settings that the user has yet to fill in. It keeps `recipe`'s [source] and [columns]."""
    records = RecordReader(files, recipe.source)
    headers = {table: header_of(records, table, recipe.columns) for table in files.members}
    reading = recipe.source.model_dump(exclude={"name", "path"}, exclude_defaults=True)
    lines = [
        "# A recmill recipe. Give its path to recmill prepare or recmill train. Lines after a # have no effect.",
        *(f"# {table}: {_toml(parts[:3])}{' and more' * (len(parts) > 3)}" for table, parts in files.members.items()),
        f"extends = {_toml(CUSTOM)}",
        "seed = 0",
        "\n[source]",
        f"path = {_toml(source_path)}",
        *(f"{name} = {_toml(value)}" for name, value in reading.items()),
        *_columns(records, headers, recipe),
        *_protocol(headers),
    ]
    missing = dict.fromkeys(f"columns.{role}" for header in headers.values() for role in header.missing)
    return "\n".join(lines) + "\n", list(missing)


def _columns(records: RecordReader, headers: dict[str, Header], recipe: Recipe) -> Iterator[str]:
    yield "\n[columns]"
    yield "# A usual name is still found in a table that lacks the one given here."
    names: dict[str, str] = {}
    for header in headers.values():
        for role, column in header.known.items():
            names.setdefault(role, getattr(recipe.columns, role) or column.headers[0])
    yield from (f"{role} = {_toml(name)}" for role, name in names.items())
    for table, header in headers.items():
        yield from (f'# {role} = ""  # Fill in: {table} has {_toml(header.others)}.' for role in header.missing)
    if others := headers[INTERACTION_ROWS].others:
        yield f"# Not used so far: {_toml(others)}. Name each as rating, label, timestamp or split, or in ignore."

    kinds = [
        column
        for table in (USER_ROWS, ITEM_ROWS)
        if table in headers and not headers[table].missing
        for column in kinds_of(records, table, headers[table], recipe.columns).items()
    ]
    # A name that is of one kind for users and of another for items is left to its values.
    kinds = [(name, kind) for name, kind in dict.fromkeys(kinds) if {k for n, k in kinds if n == name} == {kind}]
    for kind, meaning in _KINDS.items() if kinds else ():
        yield f"# {meaning}"
        yield f"{kind} = {_toml([name for name, its_kind in kinds if its_kind == kind])}"
    if "list_separator" in recipe.columns.model_fields_set:
        yield f"list_separator = {_toml(recipe.columns.list_separator)}"
    yield f"ignore = {_toml(recipe.columns.ignore)}"


def _protocol(headers: dict[str, Header]) -> Iterator[str]:
    has = headers[INTERACTION_ROWS].known
    if RATING in has:
        yield "\n[labels]"
        yield "# true makes a positive of each rating above the threshold, and draws negatives."
        yield "enabled = false\nthreshold = 3"
    yield "\n[filter]"
    yield "# Keep only users and items with at least this many rows. 0 keeps everyone.\nk_core = 0"
    yield "\n[split]"
    yield f"# Unless a kind is set, {'the split column is used' if SPLIT in has else 'each user is split at random'}."
    if TIMESTAMP in has:
        yield '# kind = "time"  # Train on the past and test on the future.'
    yield '# kind = "hash"  # A pair keeps its split as the data grows.'
    yield "valid = 0.2\ntest = 0.2"
    yield "\n[negatives]"
    yield f"# Unless this is set, {'none is drawn if some labels are 0' if LABEL in has else 'a positive gets one'}."
    yield "# per_positive = 4"
    if TAG_ROWS in headers:
        yield "\n[word2vec]"
        yield '# "train" learns from the tags, and "google-news" downloads 1.7 GB.\nenabled = false\nvectors = "train"'
        yield "\n[bert]\n# true downloads bert-base-uncased (440 MB).\nenabled = false"
    yield "\n[audit]\n# Stop a scheduled run on an export that was cut short.\n# min_rows = 1000"


def _toml(value: str | Sequence[str]) -> str:
    """A JSON string or list is a TOML one too, on one line whatever is in it."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
