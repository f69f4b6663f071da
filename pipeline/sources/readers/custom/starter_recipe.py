"""Write the commented recipe that `recmill init` offers for a folder of a user's own tables."""

import json
from collections.abc import Iterator, Sequence

from pipeline.config.recipe import Recipe
from pipeline.config.schema import LABEL, RATING, SPLIT, TIMESTAMP, TITLE
from pipeline.config.task import Task, is_sequential, predicts_lists
from pipeline.sources.catalog import CUSTOM, HELD_OUT_ROWS, INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.custom.attributes import CATEGORIES, LISTS, NUMBERS, TEXT, attribute_kinds
from pipeline.sources.readers.custom.columns import Header, match_tables
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.table_reader import TableReader

_KIND_COMMENTS = {
    CATEGORIES: "One attribute for each value.",
    LISTS: "One attribute for each member of a|b, of [a, b] or of a Parquet list.",
    NUMBERS: "The number is the attribute's weight. Move a column of whole numbers here if they are amounts.",
    TEXT: "One attribute for each word.",
}


def starter_recipe(files: SourceFiles, recipe: Recipe, source_path: str) -> tuple[str, list[str]]:
    """Compose a recipe that states each column found in the files.

    Args:
        files: The user's tables.
        recipe: The settings so far. Its task, [source] and [columns] are carried over.
        source_path: The value to write for source.path.

    Returns:
        The recipe as TOML, and the names of the settings that the user must still fill in.
    """
    reader = TableReader(files, recipe.source, recipe.columns.names)
    headers = match_tables(reader, recipe.columns, predicts_lists(recipe.task))
    kinds = {
        table: attribute_kinds(reader, table, headers[table], recipe.columns)
        for table in (USER_ROWS, ITEM_ROWS)
        if table in headers and not headers[table].missing
    }
    reading = recipe.source.model_dump(exclude={"name", "path"}, exclude_defaults=True)
    lines = ["# A recmill recipe. Give its path to recmill prepare or recmill train. Lines after a # have no effect."]
    for table, parts in files.parts.items():
        more = " and more" if len(parts) > 3 else ""
        lines.append(f"# {table}: {_to_toml([part.member for part in parts[:3]])}{more}")
    lines += [
        f"extends = {_to_toml(CUSTOM)}",
        "seed = 0",
        "# ratings or labels predict a value for a pair, ranking a user's top items, and next-item what comes next.",
        "# auto is ratings if there are any and labels.enabled is false, and otherwise labels.",
        f"task = {_to_toml(recipe.task)}",
        "\n[source]",
        f"path = {_to_toml(source_path)}",
        *(f"{name} = {_to_toml(value)}" for name, value in reading.items()),
        *_columns_section(headers, kinds, recipe),
        *_other_sections(headers, recipe.task, has_held_out_files=bool(files.parts.keys() & set(HELD_OUT_ROWS))),
        *_text_section(headers.get(ITEM_ROWS), kinds.get(ITEM_ROWS, {})),
    ]
    missing = dict.fromkeys(f"columns.{role}" for header in headers.values() for role in header.missing)
    return "\n".join(lines) + "\n", list(missing)


def _columns_section(
    headers: dict[str, Header], table_kinds: dict[str, dict[str, str]], recipe: Recipe
) -> Iterator[str]:
    yield "\n[columns]"
    if recipe.columns.names:
        yield f"names = {_to_toml(recipe.columns.names)}"
    yield "# A usual name is still found in a table that lacks the one given here."
    names: dict[str, str] = {}
    for header in headers.values():
        for role, column in header.known.items():
            names.setdefault(role, getattr(recipe.columns, role) or column.headers[0])
    yield from (f"{role} = {_to_toml(name)}" for role, name in names.items())
    for table, header in headers.items():
        yield from (f'# {role} = ""  # Fill in: {table} has {_to_toml(header.others)}.' for role in header.missing)
    if others := headers[INTERACTION_ROWS].others:
        yield f"# Not used so far: {_to_toml(others)}. Name each as rating, label, timestamp or split, or in ignore."

    kinds_by_name: dict[str, set[str]] = {}
    for of_table in table_kinds.values():
        for name, kind in of_table.items():
            kinds_by_name.setdefault(name, set()).add(kind)
    # A name that has one kind for users and another for items cannot be stated, so its kind stays inferred.
    if any(len(kinds) == 1 for kinds in kinds_by_name.values()):
        for kind, comment in _KIND_COMMENTS.items():
            yield f"# {comment}"
            yield f"{kind} = {_to_toml([name for name, kinds in kinds_by_name.items() if kinds == {kind}])}"
    if "list_separator" in recipe.columns.model_fields_set:
        yield f"list_separator = {_to_toml(recipe.columns.list_separator)}"
    yield f"ignore = {_to_toml(recipe.columns.ignore)}"


def _other_sections(headers: dict[str, Header], task: Task, has_held_out_files: bool) -> Iterator[str]:
    roles = headers[INTERACTION_ROWS].known
    if RATING in roles and task == "auto":
        yield "\n[labels]"
        yield "# true makes a positive of each rating above the threshold, and draws negatives."
        yield "enabled = false\nthreshold = 3"
    elif RATING in roles and task != "ratings":
        yield "\n[labels]\n# A rating above this is a positive.\nthreshold = 3"
    yield "\n[filter]"
    yield "# Keep only users and items with at least this many rows. 0 keeps everyone.\nk_core = 0"
    yield "\n[split]"
    if SPLIT in roles or has_held_out_files:
        yield "# Unless a kind is set, the source's own split is used."
    elif is_sequential(task):
        yield "# Unless a kind is set, each user's last row is tested, and the one before it validates."
    else:
        yield "# Unless a kind is set, each user is split at random."
    if TIMESTAMP in roles:
        yield '# kind = "time"  # Train on the past and test on the future.'
    if not is_sequential(task):
        yield '# kind = "hash"  # A pair keeps its split as the data grows.'
    yield "valid = 0.2\n# 0 holds out no test rows, for a model that is to be served.\ntest = 0.2"
    if not predicts_lists(task):
        default = "none is drawn if some labels are 0" if LABEL in roles else "a positive gets one"
        yield f"\n[negatives]\n# Unless this is set, {default}.\n# per_positive = 4"
    if TAG_ROWS in headers:
        yield "\n[word2vec]"
        yield '# "train" learns from the tags, and "google-news" downloads 1.7 GB.\nenabled = false\nvectors = "train"'
        yield "\n[bert]\n# true downloads bert-base-uncased (440 MB).\nenabled = false"
    yield "\n[audit]\n# Stop a scheduled run on an export that was cut short.\n# min_rows = 1000"


def _text_section(items: Header | None, kinds: dict[str, str]) -> Iterator[str]:
    title = [items.known[TITLE].headers[0]] if items and TITLE in items.known else []
    if columns := dict.fromkeys([*title, *(name for name, kind in kinds.items() if kind == TEXT)]):
        yield "\n[text]"
        yield "# true downloads a sentence encoder, and embeds these columns of each item with it and with TF-IDF."
        yield f"enabled = false\ncolumns = {_to_toml(list(columns))}"


def _to_toml(value: str | Sequence[str]) -> str:
    """Format a string or a list on one line. JSON's syntax for them is valid TOML."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
