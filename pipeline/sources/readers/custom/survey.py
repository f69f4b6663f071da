"""Work out the settings that a user's own tables need, for `recmill init` to show and to write down."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pipeline.config.recipe import Recipe
from pipeline.config.schema import EVENT, ITEM_ID, LABEL, RATING, SPLIT, TIMESTAMP, TITLE, USER_ID, WEIGHT
from pipeline.config.task import predicts_lists
from pipeline.errors import RecmillError
from pipeline.partitioned import value_counts
from pipeline.progress import log
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.custom.attributes import NUMBERS, attribute_column, attribute_kinds
from pipeline.sources.readers.custom.columns import Header, format_names, is_among, match_columns, match_tables
from pipeline.sources.readers.custom.optional_tables import set_aside_tables
from pipeline.sources.readers.custom.side_tables import ID_OF, with_best_id
from pipeline.sources.readers.custom.targets import possible_targets
from pipeline.sources.snapshots.folder import part_name
from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import AmbiguousError, TextFormat
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.partitions import partition_dates
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages.read.losses import unlisted_ids

# A column that has none of a role's usual names gets the role if it is the only one with one of these in its name.
_NAME_PARTS = {USER_ID: "user|customer|client|visitor", ITEM_ID: "item|product|article|sku", TIMESTAMP: "time|date|at$"}
_TITLE_NAME = "(item|prod|product|article|movie|book|game|artist|track)?(name|title)"
# A smaller number, such as a duration or a rating, is not taken for a Unix time.
_MIN_UNIX_TIME = 10**8
# In a file without a header, the rating and the time are looked for among so many first columns.
_MAX_SAMPLED_COLUMNS = 20
PURCHASE_WEIGHT = 5
# The first pattern that a type's name matches gives its weight. Any other type has 1.
_TYPE_WEIGHTS = {
    "refund|^return|cancel": -1,
    "remove|^un(like|follow|save|fav)|dislike|impression": 0,
    "purchase|^buy|bought|^order(ed)?$|transaction": PURCHASE_WEIGHT,
    "cart|basket|checkout|wish|fav|like|save|bookmark": 3,
}
# A column with more values than this holds something other than types.
MAX_TYPES = 50
# With fewer purchases, a held-out period may have none, so every type is left to count in evaluation.
MIN_TARGET_ROWS = 200


@dataclass(frozen=True)
class Survey:
    """Holds what was understood of a user's tables.

    Attributes:
        recipe: The user's settings, with the task and whatever else the tables need.
        files: The files of each table.
        headers: The roles of each table's columns.
        kinds: The kind of each attribute, for the tables of users and items.
        rows: The interactions, unless they cannot be read yet.
        dropped: The number of rows that were left out of those, by reason.
    """

    recipe: Recipe
    files: SourceFiles
    headers: dict[str, Header]
    kinds: dict[str, dict[str, str]]
    rows: pl.DataFrame | None = None
    dropped: dict[str, int] = field(default_factory=dict)

    @property
    def missing(self) -> list[str]:
        """Return the settings that the user must still fill in. Tags are not read until an encoder is enabled."""
        needed = [header for table, header in self.headers.items() if table != TAG_ROWS]
        return list(dict.fromkeys(f"columns.{role}" for header in needed for role in header.missing))


def survey(files: SourceFiles, recipe: Recipe) -> Survey:
    """Read the tables, and complete the `recipe`. No setting that it states is changed."""
    files = _usable_files(files, recipe)
    recipe = _with_item_roles(files, _with_roles(files, _with_column_names(files, recipe)))
    reader = _reader(files, recipe)
    roles = match_tables(reader, recipe.columns, is_log=True)[INTERACTION_ROWS].known
    is_rated = roles.keys() & {RATING, LABEL} and not (recipe.columns.event or recipe.columns.weight)
    if "task" not in recipe.model_fields_set and not is_rated:
        recipe = recipe.model_copy(update={"task": "ranking"})
    usable = [role for role in roles if predicts_lists(recipe.task) or role not in (EVENT, WEIGHT)]
    # A folder's date stays unnamed, so that the rows' own times take its place once they have any.
    folders = partition_dates(files.parts[INTERACTION_ROWS][0].member)
    names = {role: roles[role].headers[0] for role in usable if roles[role].headers[0] not in folders}
    recipe = _changed(recipe, "columns", **names | recipe.columns.model_dump(include=set(names), exclude_none=True))
    headers = match_tables(reader, recipe.columns, predicts_lists(recipe.task))
    kinds = {
        table: attribute_kinds(reader, table, headers[table], recipe.columns)
        for table in (USER_ROWS, ITEM_ROWS)
        if table in headers and not headers[table].missing
    }
    if headers[INTERACTION_ROWS].missing:
        return Survey(recipe, files, headers, kinds)

    recipe = _with_unused_columns_ignored(reader, headers, recipe)
    without_empty = _changed(recipe, "source", missing=tuple(dict.fromkeys([*recipe.source.missing, ""])))
    reader = _reader(files, without_empty)
    try:
        rows = reader.read(INTERACTION_ROWS, list(headers[INTERACTION_ROWS].known.values()))
    except RecmillError as error:
        log.warning("The recipe will not run yet. %s", error)
        return Survey(recipe, files, headers, kinds)
    dropped = {reason.removeprefix(f"{INTERACTION_ROWS}_"): count for reason, count in reader.dropped.items() if count}
    if any(reason.startswith("missing_") for reason in dropped):
        recipe = without_empty
    for table in kinds:
        ids = rows[ID_OF[table]].unique().cast(pl.String)
        if (header := with_best_id(reader, table, headers[table], recipe.columns, ids)) is not headers[table]:
            headers[table], kinds[table] = header, attribute_kinds(reader, table, header, recipe.columns)
        unfit = _check_side_table(_reader(files, recipe), table, headers[table], kinds[table], rows[ID_OF[table]])
        kinds[table] = {name: kind for name, kind in kinds[table].items() if not is_among(name, unfit)}
        recipe = _changed(recipe, "columns", ignore=(*recipe.columns.ignore, *unfit))
    return Survey(_with_events(rows, recipe), files, headers, kinds, rows, dropped)


def _check_side_table(
    reader: TableReader, table: str, header: Header, kinds: dict[str, str], ids: pl.Series
) -> list[str]:
    """Warn if the table's ids are not those of the interactions, and return the numbers that cannot be read."""
    known, unfit = list(header.known.values()), []
    counts = value_counts(ids.to_frame(), ids.name)
    for warning in unlisted_ids(reader.files.name(table), table, counts, reader.read(table, known)[ID_OF[table]]):
        log.warning("%s", warning)
    for name in (name for name, kind in kinds.items() if kind == NUMBERS):
        try:
            reader.read(table, [*known, attribute_column(name, NUMBERS, "")])
        except RecmillError as error:
            log.warning("%s The recipe ignores that column.", str(error).splitlines()[0])
            unfit.append(name)
    return unfit


def _usable_files(files: SourceFiles, recipe: Recipe) -> SourceFiles:
    """Leave out tags that cannot even be opened, and any table that only seemed by its name to be users or items."""
    reader, has_tags = _reader(files, recipe), False
    with suppress(RecmillError):
        has_tags = TAG_ROWS in files.parts and bool(match_columns(reader, TAG_ROWS, recipe.columns).names)
    for warning in set_aside_tables(reader, recipe.columns, uses_tags=has_tags)[1]:
        log.warning("%s", warning)
    return reader.files


def _reader(files: SourceFiles, recipe: Recipe) -> TableReader:
    return TableReader(files, recipe.source, recipe.columns.names)


def _changed(recipe: Recipe, section: str, **settings: Any) -> Recipe:
    return recipe.model_copy(update={section: getattr(recipe, section).model_copy(update=settings)})


def _with_column_names(files: SourceFiles, recipe: Recipe) -> Recipe:
    """Name the columns in their usual order if the interactions have no header."""
    reader = _reader(files, recipe)
    header = match_tables(reader, recipe.columns, is_log=True)[INTERACTION_ROWS]
    if header.known or recipe.columns.names or len(header.names) < 2:
        return recipe
    samples = [reader.sample(INTERACTION_ROWS, [], name) for name in header.names[:_MAX_SAMPLED_COLUMNS]]
    has_number = any(re.fullmatch(r"[-\d.,]+", name) for name in header.names)
    if any(cells.dtype != pl.String for cells in samples) or not (has_number or header.names[0] in samples[0]):
        return recipe
    names, numbers = [USER_ID, ITEM_ID], possible_targets(reader, [], header.names[2:_MAX_SAMPLED_COLUMNS])
    for number, name in enumerate(header.names[2:], start=3):
        holds_times = number <= len(samples) and _holds_times(samples[number - 1])
        role = TIMESTAMP if holds_times else RATING if name in numbers else None
        names.append(role if role and role not in names else f"column_{number}")
    log.warning("%s has no header, so check the names in columns.names.", files.describe(INTERACTION_ROWS))
    return _changed(recipe, "columns", names=tuple(names))


def _with_roles(files: SourceFiles, recipe: Recipe) -> Recipe:
    """Find the ids and the time among the columns with unusual names, and set aside one that only seems to be types."""
    reader = _reader(files, recipe)
    header = match_tables(reader, recipe.columns, is_log=True)[INTERACTION_ROWS]
    known = list(header.known.values())
    for role, pattern in _NAME_PARTS.items():
        found = [name for name in header.others if role not in header.known and re.search(pattern, header_key(name))]
        if role == TIMESTAMP:
            found = [name for name in found if _holds_times(reader.sample(INTERACTION_ROWS, known, name))]
        if len(found) == 1:
            recipe = _changed(recipe, "columns", **{role: found[0]})
    if EVENT in header.known and not recipe.columns.event:
        name = header.known[EVENT].headers[0]
        if reader.sample(INTERACTION_ROWS, known, name).n_unique() > MAX_TYPES:
            recipe = _changed(recipe, "columns", ignore=(*recipe.columns.ignore, name))
    return recipe


def _with_item_roles(files: SourceFiles, recipe: Recipe) -> Recipe:
    """Find the title among the items' columns, and prefer the id that the items share with the interactions."""
    headers = match_tables(_reader(files, recipe), recipe.columns, is_log=True)
    if not (items := headers.get(ITEM_ROWS)) or items.missing:
        return recipe
    titles = [name for name in items.others if re.fullmatch(_TITLE_NAME, header_key(name))]
    if TITLE not in items.known and len(titles) == 1:
        recipe = _changed(recipe, "columns", title=titles[0])
    # Amazon's reviews have asin and parent_asin, and its metadata only the latter.
    shared = items.known[ITEM_ID].headers[0]
    if not recipe.columns.item_id and header_key(shared) != "id" and is_among(shared, headers[INTERACTION_ROWS].others):
        recipe = _changed(recipe, "columns", item_id=shared)
    return recipe


def _holds_times(cells: pl.Series) -> bool:
    cells = cells.filter(~values.is_missing(cells))
    try:
        return 2 * (times.seconds(cells, TextFormat()) >= _MIN_UNIX_TIME).sum() > len(cells)
    except AmbiguousError:
        # They are dates, and reading them will ask for their format.
        return True


def _with_unused_columns_ignored(reader: TableReader, headers: dict[str, Header], recipe: Recipe) -> Recipe:
    """Ignore the interactions' other columns, except those that another table has, since the setting covers all."""
    header = headers[INTERACTION_ROWS]
    elsewhere = [name for table, other in headers.items() if table != INTERACTION_ROWS for name in other.names]
    unused = [name for name in header.others if not is_among(name, elsewhere)]
    has_target = header.known.keys() & {RATING, LABEL, EVENT, WEIGHT}
    if not has_target and (numbers := possible_targets(reader, list(header.known.values()), unused)):
        log.warning(
            "Every row counts alike, although there are numbers in %s. If they are ratings or quantities, name "
            "their column in columns.rating or columns.weight, and not in columns.ignore.",
            format_names(numbers),
        )
    return _changed(recipe, "columns", ignore=(*recipe.columns.ignore, *unused))


def _with_events(rows: pl.DataFrame, recipe: Recipe) -> Recipe:
    """Give the usual types of event their usual weights, and let evaluation count the purchases."""
    if EVENT not in rows.columns or recipe.events.weights:
        return recipe
    counts = rows[EVENT].cast(pl.String).value_counts().sort("count", EVENT, descending=[True, False])
    weights = {
        name: next((weight for pattern, weight in _TYPE_WEIGHTS.items() if re.search(pattern, name)), 1)
        for name in counts[EVENT]
    }
    purchases = [name for name, weight in weights.items() if weight == PURCHASE_WEIGHT]
    has_enough = counts.filter(pl.col(EVENT).is_in(purchases))["count"].sum() >= MIN_TARGET_ROWS
    targets = recipe.events.targets or (tuple(purchases) if has_enough else ())
    return _changed(recipe, "events", weights=weights, targets=targets)


def describe(found: Survey) -> str:
    """Say what was understood: the task, each table's files and columns, and a few rows."""
    lines = [f"task: {found.recipe.task}"]
    for table, parts in found.files.parts.items():
        more = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
        lines.append(f"{table}: {part_name(parts[0])}{more}")
        if header := found.headers.get(table):
            meanings = {column.headers[0]: role for role, column in header.known.items()}
            meanings = {name: f"attribute ({kind})" for name, kind in found.kinds.get(table, {}).items()} | meanings
            lines += [f"  {name!r}: {meanings.get(name, 'not used')}" for name in header.names[:50] if name]
    if found.files.unused:
        lines.append(f"not used: {format_names(found.files.unused)}")
    if (rows := found.rows) is None:
        return "\n".join(lines)
    users, items = rows[USER_ID].n_unique(), rows[ITEM_ID].n_unique()
    lines.append(f"{rows.height:,} interactions of {users:,} users with {items:,} items")
    lines += [f"  left out: {count:,} {reason}" for reason, count in found.dropped.items()]
    if WEIGHT in rows.columns and (returns := (rows[WEIGHT] < 0).sum()):
        lines.append(f"  returns: {returns:,} rows have a negative quantity")
    lines += [f"  {name!r} has the weight {weight:g}" for name, weight in found.recipe.events.weights.items()]
    shown = rows.select(role for role in found.headers[INTERACTION_ROWS].known if role != SPLIT).head(5)
    if TIMESTAMP in shown.columns:
        shown = shown.with_columns(pl.from_epoch(TIMESTAMP))
    style = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True, "tbl_formatting": "NOTHING"}
    with pl.Config(tbl_cols=-1, tbl_width_chars=160, **style):  # type: ignore[arg-type]
        return "\n".join([*lines, str(shown)])
