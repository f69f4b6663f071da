"""Load a recipe from its name or TOML file, apply overrides and validate the result."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from pipeline.config.recipe import Recipe, Seed, to_valid_name
from pipeline.config.section import Section
from pipeline.config.task import predicts_lists
from pipeline.errors import RecmillError
from pipeline.sources.addresses import resolve_source, resolve_table
from pipeline.sources.catalog import SYNTHETIC
from pipeline.stages.embeddings.item_encoder import find_encoders
from pipeline.stages.embeddings.stage import GOOGLE_NEWS, TRAIN_VECTORS
from pipeline.stages.read.stage import TABLE_SETTINGS

BUILT_IN = Path(__file__).parent / "recipes"
# recmill init writes a file of this name.
STARTER_RECIPE_FILE = "recipe.toml"


def built_in_recipes() -> list[str]:
    """Return the names of the built-in recipes, sorted."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def recipe_description(built_in: str) -> str:
    """Return the comment on the first line of a built-in recipe's file."""
    return (BUILT_IN / f"{built_in}.toml").read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def setting_names(train_keys: Collection[str] = ()) -> list[str]:
    """Return the dotted key of every setting, with the given keys under train."""
    return [*_setting_fields(), *(f"train.{key}" for key in train_keys)]


def _setting_fields() -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in Recipe.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            fields |= {f"{name}.{key}": inner for key, inner in field.annotation.model_fields.items()}
        elif name != "train":
            fields[name] = field
    return fields


def load_recipe(
    name_or_file: str,
    overrides: Mapping[str, Any] | None = None,
    train_keys: Callable[[], Collection[str]] | None = None,
) -> Recipe:
    """Read a recipe, apply the overrides and validate the result.

    Args:
        name_or_file: A built-in recipe's name, or the path of a TOML file.
        overrides: Settings by dotted key. Their values may be text.
        train_keys: Returns the keys that [train] allows. Listing them is slow, so it is called only for a key
            that the pipeline does not know. Without it, [train] may hold any key.
    """
    known, tables = setting_names(), _table_settings()
    layers = [*_read_with_parents(name_or_file, Path(), ()), (None, dict(overrides or {}))]
    _drop_split_kind_of_other_task(layers)
    tree: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for file, settings in layers:
        origin = f"{file}: " if file else ""
        for key, value in settings.items():
            if table := next((table for table in tables if f"{key}.".startswith(f"{table}.")), None):
                section, _, name = table.partition(".")
                entries = _parse_table(key, value) if key == table else {key.removeprefix(f"{table}."): value}
                tree.setdefault(section, {}).setdefault(name, {}).update(entries)
                origins[table] = origin
                continue
            if key not in known and (train_keys or not key.startswith("train.")):
                check_setting_name(key, setting_names(train_keys() if train_keys else ()), origin)
            section, _, name = key.rpartition(".")
            branch = tree.setdefault(section, {}) if section else tree
            branch[name] = resolve_path_setting(key, value, file.parent if file else Path())
            origins[key] = origin
    if "name" not in tree.get("source", {}):
        raise RecmillError(f'{name_or_file} names no dataset.\nBegin it with a line such as extends = "ml-1m-gmcf".')
    return _validate(tree, origins)


def _table_settings() -> list[str]:
    """Return the settings that are tables with keys of the user's own. A later layer adds or changes single keys."""
    return [key for key, field in _setting_fields().items() if get_origin(field.annotation) is dict]


def _parse_table(key: str, value: Any) -> Mapping[str, Any]:
    """Return a setting's table, which after --set is text such as {view = 1, purchase = 5} or view:1,purchase:5."""
    if isinstance(value, Mapping):
        return value
    pairs = [re.fullmatch(r"(.+)[=:](.+)", pair) for pair in str(value).strip("{} ").split(",") if pair.strip()]
    if not all(pairs):
        raise RecmillError(f"{key} cannot be {value!r}.\nGive it names and numbers, as in {{a = 1, b = 5}}.")
    return {pair[1].strip().strip("\"'"): pair[2].strip() for pair in pairs if pair}


def _drop_split_kind_of_other_task(layers: list[tuple[Path | None, dict[str, Any]]]) -> None:
    """Let a list task have its own default split, and not the random one of a paper on labels or ratings."""
    tasks = [settings["task"] for _, settings in layers if "task" in settings]
    if tasks and predicts_lists(str(tasks[-1])):
        for file, settings in layers:
            if file and file.parent == BUILT_IN and settings.get("split.kind") in ("user-ratio", "global-ratio"):
                del settings["split.kind"]


def parse_audit_bounds(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Validate overrides for a finished dataset, which may only be audit.*, and return them without the prefix."""
    for key in overrides:
        check_setting_name(key, setting_names())
        if not key.startswith("audit."):
            raise RecmillError(f"{key} cannot change a finished dataset.\nOnly audit.* can be set here.")
    bounds = {key.removeprefix("audit."): value for key, value in overrides.items()}
    recipe = _validate({"source": {"name": SYNTHETIC}, "audit": bounds}, dict.fromkeys(overrides, ""))
    return recipe.audit.model_dump(exclude_unset=True)


def _validate(tree: Mapping[str, Any], origins: Mapping[str, str]) -> Recipe:
    """Build the recipe. `origins` maps each key that was set to the prefix that names its file in an error."""
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        reason = first["msg"].removeprefix("Value error, ")
        setting = f"{key} cannot be {first['input']!r}: " if key in origins else ""
        raise RecmillError(f"{origins.get(key, '')}{setting}{reason[0].lower()}{reason[1:]}.") from None


def parse_seed(value: Any) -> int:
    """Validate a seed, which may be given as text."""
    try:
        return TypeAdapter(Seed).validate_python(value)
    except ValidationError:
        raise RecmillError(f"seed cannot be {value!r}.\nGive a whole number from 0.") from None


def check_setting_name(key: str, known: Collection[str], origin: str = "") -> None:
    """Raise an error that suggests the nearest known key, unless `key` is known. `origin` prefixes the error."""
    if key in known:
        return
    # A correct name in the wrong section, or in none, is a likelier mistake than a misspelling.
    same_name = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2].lower()]
    [nearest] = difflib.get_close_matches(key.lower(), same_name or known, n=1, cutoff=0)
    raise RecmillError(f'{origin}Unknown setting "{key}".\nDid you mean {nearest}?')


def _read_with_parents(
    name_or_file: str, base: Path, children: tuple[Path, ...]
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each file with its settings by dotted key, starting with the file that extends no other."""
    file = _locate(name_or_file, base)
    if file.resolve() in children:
        raise RecmillError(f"{file} extends itself.\nRemove one of the extends lines.")
    tree = read_toml(file)
    name = file.absolute().parent.name if file.name == STARTER_RECIPE_FILE else file.stem
    if "extends" in tree:
        yield from _read_with_parents(str(tree.pop("extends")), file.parent, (*children, file.resolve()))
    # Every file gets its own default name, so that it never inherits the name of the file that it extends.
    settings = {"latest.name": to_valid_name(name)} | dict(flatten(tree))
    if any(key.endswith(".extends") for key in settings):
        raise RecmillError(f"{file}: extends is inside a section.\nMove it to the top of the file.")
    yield file, settings


def read_toml(file: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file, and raise a RecmillError if it is malformed."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RecmillError(f"{file} is not UTF-8 text.\nSave it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise RecmillError(
            f"{file} is not valid TOML: {error}.\n"
            "Put text in straight quotes (single ones around a path with backslashes), and true and false "
            "in lower case."
        ) from None


def _locate(name_or_file: str, base: Path) -> Path:
    names = built_in_recipes()
    if name_or_file in names:
        return BUILT_IN / f"{name_or_file}.toml"
    file = base / Path(name_or_file).expanduser()
    if file.is_file():
        return file
    if "://" in name_or_file:
        raise RecmillError("An address is not a recipe.\nGive the recipe custom, and the address with --source.")
    nearest = difflib.get_close_matches(name_or_file, names, n=1)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    raise RecmillError(
        f'"{name_or_file}" is neither a built-in recipe nor a file.\n{hint}The built-in recipes are {", ".join(names)}.'
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested dictionaries with their dotted keys.

    >>> dict(flatten({"seed": 0, "split": {"test": 0.1}}))
    {'seed': 0, 'split.test': 0.1}
    """
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each dotted key that differs. A missing key counts as None."""
    before, after = dict(flatten(old)), dict(flatten(new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def resolve_path_setting(key: str, value: Any, base: Path) -> Any:
    """Make a setting absolute if it is a path, so that a recipe works from any directory.

    Args:
        key: The setting's dotted key.
        value: Its value, which is returned unchanged if it is not a path.
        base: The folder that a relative path starts from: that of the file that holds the setting.
    """
    if not isinstance(value, str | Path):
        return value
    if key.removeprefix("source.") in TABLE_SETTINGS:
        return resolve_table(key, value)
    if value == "":
        raise RecmillError(f"{key} is empty.\nGive it a value, or leave it out.")
    path = (base / Path(value).expanduser()).absolute()
    match key:
        case "source.path":
            return resolve_source(value, base)
        case "imdb.path" | "imdb.corrections" | "download.ca_bundle":
            return path
        case _ if key in (f"{section}.path" for section in find_encoders()):
            return path
        case "word2vec.vectors" if value not in (GOOGLE_NEWS, TRAIN_VECTORS):
            return str(path)
        case "bert.model" | "text.model" if isinstance(value, Path) or value.startswith((".", "~")) or path.is_dir():
            return str(path)
    return value
