"""Write the commented recipe that `recmill init` offers for a folder of a user's own tables."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.config.recipe import Recipe
from pipeline.config.schema import ITEM_ID, LABEL, RATING, SPLIT, TIMESTAMP, TITLE, USER_ID, WEIGHT
from pipeline.config.task import is_sequential, predicts_lists
from pipeline.sources.catalog import CUSTOM, HELD_OUT_ROWS, INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS
from pipeline.sources.readers.custom.attributes import CATEGORIES, LISTS, NUMBERS, TEXT
from pipeline.sources.readers.custom.columns import Header
from pipeline.sources.readers.custom.survey import Survey
from pipeline.sources.snapshots.folder import part_name, snapshot_of

_KIND_COMMENTS = {
    CATEGORIES: "One attribute for each value.",
    LISTS: "One attribute for each member of a|b, of [a, b] or of a Parquet list.",
    NUMBERS: "The number is the attribute's weight. Move a column of whole numbers here if they are amounts.",
    TEXT: "One attribute for each word.",
}
_EVENT_COMMENTS = {
    "weights": "How much each type counts. 0 leaves a type out, and a negative weight marks returns.",
    "targets": "The types that evaluation counts. Without any, all do.",
    "returns": '"cancel" takes a return from the purchase before it, and "drop" leaves that purchase as it is.',
    "half_life_days": "The days in which a weight halves.",
    "repeats": "true lets the lists hold what a user has had before, and counts such repeats in evaluation.",
}
# Fewer distinct times than this, as of a few exports, cannot be split into periods.
MIN_TIMES = 5


def starter_recipe(found: Survey, source_path: str | None) -> str:
    """Return a recipe, as TOML, that states all that was found. `source_path` is None for tables in memory."""
    recipe, files, headers, kinds = found.recipe, found.files, found.headers, found.kinds
    snapshots = {table: snapshot_of(parts[0].archive.path) for table, parts in files.parts.items()}
    in_memory = [table for table, folder in snapshots.items() if folder and folder.is_temporary]
    reading = recipe.source.model_dump(exclude={"name", "path", *in_memory}, exclude_defaults=True)
    lines = ["# A recmill recipe. Give its path to recmill prepare or recmill train. Lines after a # have no effect."]
    for table, parts in files.parts.items():
        more = " and more" if len(parts) > 3 else ""
        lines.append(f"# {table}: {_to_toml([part_name(part) for part in parts[:3]])}{more}")
    lines += [
        f"extends = {_to_toml(CUSTOM)}",
        "seed = 0",
        "# ratings or labels predict a value for a pair, ranking a user's top items, and next-item what comes next.",
        "# auto is ratings if there are any and labels.enabled is false, and otherwise labels.",
        f"task = {_to_toml(recipe.task)}",
        "\n[source]",
        f"path = {_to_toml(source_path)}" if source_path else "# Give the tables in Python, as source=.",
        *_source_settings(reading),
        *_columns_section(headers, kinds, recipe),
        *_events_section(found),
        *_other_sections(found),
        *_text_section(headers.get(ITEM_ROWS, headers[INTERACTION_ROWS]), kinds.get(ITEM_ROWS, {})),
        *_nightly_sections(found),
    ]
    return "\n".join(lines) + "\n"


def _source_settings(reading: Mapping[str, Any]) -> Iterator[str]:
    for name, value in reading.items():
        if name == "missing":
            yield "# A row is left out if its user or item is one of these, as for a guest."
        yield f"{name} = {_to_toml(value)}"
    if "where" not in reading:
        yield "# This SQL condition on your own columns would leave out rows such as postage and fees:"
        yield "# where = \"product_id not in ('POSTAGE', 'FEE')\""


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
            # The items' `id`, for one, would be taken for the item in a table of orders that has none.
            is_open = role in headers[INTERACTION_ROWS].missing
            if not is_open and (role != TIMESTAMP or recipe.columns.timestamp):
                names.setdefault(role, getattr(recipe.columns, role) or column.headers[0])
    yield from (f"{role} = {_to_toml(name)}" for role, name in names.items())
    for table, header in headers.items():
        yield from (f'# {role} = ""  # Fill in: {table} has {_to_toml(header.others)}.' for role in header.missing)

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
    yield "# To use one of these, name it as rating, label, timestamp, event, weight or split instead."
    yield f"ignore = {_to_toml(recipe.columns.ignore)}"


def _events_section(found: Survey) -> Iterator[str]:
    events, rows = found.recipe.events, found.rows
    if not predicts_lists(found.recipe.task) or rows is None:
        return
    settings = events.model_dump(exclude_defaults=True)
    if events.weights:
        settings["targets"] = events.targets
    if min(events.weights.values(), default=0) < 0 or (WEIGHT in rows.columns and (rows[WEIGHT] < 0).any()):
        settings["returns"] = events.returns
    if rows.n_unique([USER_ID, ITEM_ID]) < rows.height:
        settings["repeats"] = bool(events.repeats)
    if settings:
        yield "\n[events]"
    for name, value in settings.items():
        yield f"# {_EVENT_COMMENTS[name]}\n{name} = {_to_toml(value)}"


def _has_own_split(found: Survey) -> bool:
    return SPLIT in found.headers[INTERACTION_ROWS].known or bool(found.files.parts.keys() & set(HELD_OUT_ROWS))


def _tests_latest_period(found: Survey) -> bool:
    """Return whether to hold out the latest days, which is the question that a shop's lists have to answer."""
    if found.recipe.task != "ranking" or _has_own_split(found) or found.rows is None:
        return False
    return TIMESTAMP in found.rows.columns and found.rows[TIMESTAMP].drop_nulls().n_unique() >= MIN_TIMES


def _other_sections(found: Survey) -> Iterator[str]:
    headers, task = found.headers, found.recipe.task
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
    if _has_own_split(found):
        yield "# Unless a kind is set, the source's own split is used."
    elif _tests_latest_period(found):
        yield '# The last week is tested, and the week before it validates.\nkind = "latest"'
    elif is_sequential(task):
        yield "# Unless a kind is set, each user's last row is tested, and the one before it validates."
    else:
        yield "# Unless a kind is set, each user is split at random."
    if TIMESTAMP in roles and not _tests_latest_period(found):
        yield '# kind = "time"  # Train on the past and test on the future.'
    if not (is_sequential(task) or _tests_latest_period(found)):
        yield '# kind = "hash"  # A pair keeps its split as the data grows.'
    yield "# valid = 0.2\n# test = 0.2  # 0 holds out no test rows."
    if not predicts_lists(task):
        default = "none is drawn if some labels are 0" if LABEL in roles else "a positive gets one"
        yield f"\n[negatives]\n# Unless this is set, {default}.\n# per_positive = 4"
    if TAG_ROWS in headers:
        yield "\n[word2vec]"
        yield '# "train" learns from the tags, and "google-news" downloads 1.7 GB.\nenabled = false\nvectors = "train"'
        yield "\n[bert]\n# true downloads bert-base-uncased (440 MB).\nenabled = false"
    yield "\n[audit]\n# Stop a scheduled run on an export that was cut short.\n# min_rows = 1000"
    if _tests_latest_period(found):
        yield "# Stop it if the newest event is old, or if one of the last days has few of its usual rows."
        yield "# max_age_hours = 36\n# min_daily_ratio = 0.2"


def _text_section(items: Header, kinds: dict[str, str]) -> Iterator[str]:
    title = [items.known[TITLE].headers[0]] if TITLE in items.known else []
    if columns := dict.fromkeys([*title, *(name for name, kind in kinds.items() if kind == TEXT)]):
        yield "\n[text]"
        yield "# true downloads a sentence encoder, and embeds these columns of each item with it and with TF-IDF."
        yield f"enabled = false\ncolumns = {_to_toml(list(columns))}"


def _nightly_sections(found: Survey) -> Iterator[str]:
    if _tests_latest_period(found):
        yield "\n[train]\n# Once the model has been measured, it is fitted again on all rows.\nrefit = true"
    yield "\n[latest]"
    yield "# A nightly run tests a model on the latest days, fits it on all rows, and serves it unless it is worse:"
    yield "#     recmill nightly RECIPE --model hybrid --recommend top.parquet\nfresh = true"


def _to_toml(value: Any) -> str:
    """Format a value on one line. Except for a table, JSON's syntax is valid TOML."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_to_toml(key)} = {_to_toml(entry)}" for key, entry in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
