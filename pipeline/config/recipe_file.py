"""From a recipe's name or TOML file, and the overrides on top, to a checked Recipe."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pipeline.config.recipe import GOOGLE_NEWS, TRAIN_VECTORS, Recipe, Section, Seed, to_valid_name
from pipeline.errors import RecmillError
from pipeline.sources.catalog import SYNTHETIC

BUILT_IN = Path(__file__).parent / "recipes"
# What recmill init calls the file that it writes.
STARTER_RECIPE_FILE = "recipe.toml"


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def recipe_description(built_in: str) -> str:
    """The comment that its file begins with."""
    return (BUILT_IN / f"{built_in}.toml").read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def setting_names(train_keys: Collection[str] = ()) -> list[str]:
    names = ["seed"]
    for section, field in Recipe.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            names += [f"{section}.{name}" for name in field.annotation.model_fields]
    return [*names, *(f"train.{key}" for key in train_keys)]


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
    known = setting_names()
    layers = [*_files(name_or_file, Path(), ()), (None, dict(overrides or {}))]
    tree: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for file, settings in layers:
        origin = f"{file}: " if file else ""
        for key, value in settings.items():
            if key not in known and (train_keys or not key.startswith("train.")):
                check_setting_name(key, setting_names(train_keys() if train_keys else ()), origin)
            section, _, name = key.rpartition(".")
            branch = tree.setdefault(section, {}) if section else tree
            branch[name] = resolve_path_setting(key, value, file.parent if file else Path())
            origins[key] = origin
    if "name" not in tree.get("source", {}):
        raise RecmillError(f'{name_or_file} names no dataset.\nBegin it with a line such as extends = "ml-1m-gmcf".')
    return _validated(tree, origins)


def parse_audit_bounds(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The audit.* settings, which alone apply to a finished dataset."""
    for key in overrides:
        check_setting_name(key, setting_names())
        if not key.startswith("audit."):
            raise RecmillError(f"{key} cannot change a finished dataset.\nOnly audit.* can be set here.")
    bounds = {key.removeprefix("audit."): value for key, value in overrides.items()}
    recipe = _validated({"source": {"name": SYNTHETIC}, "audit": bounds}, dict.fromkeys(overrides, ""))
    return recipe.audit.model_dump(exclude_unset=True)


def _validated(tree: Mapping[str, Any], origins: Mapping[str, str]) -> Recipe:
    """`origins` has, for each key that was set, the words that say where."""
    try:
        return Recipe.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        reason = first["msg"].removeprefix("Value error, ")
        setting = f"{key} cannot be {first['input']!r}: " if key in origins else ""
        raise RecmillError(f"{origins.get(key, '')}{setting}{reason[0].lower()}{reason[1:]}.") from None


def parse_seed(value: Any) -> int:
    try:
        return TypeAdapter(Seed).validate_python(value)
    except ValidationError:
        raise RecmillError(f"seed cannot be {value!r}.\nGive a whole number from 0.") from None


def check_setting_name(key: str, known: Collection[str], origin: str = "") -> None:
    if key in known:
        return
    # A key in the wrong section, or in none, is nearer to its namesake than to any look-alike.
    namesakes = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2].lower()]
    [nearest] = difflib.get_close_matches(key.lower(), namesakes or known, n=1, cutoff=0)
    raise RecmillError(f'{origin}Unknown setting "{key}".\nDid you mean {nearest}?')


def _files(name_or_file: str, base: Path, children: tuple[Path, ...]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each file's settings by dotted key, the one that extends no other first."""
    file = _locate(name_or_file, base)
    if file.resolve() in children:
        raise RecmillError(f"{file} extends itself.\nRemove one of the extends lines.")
    tree = read_toml(file)
    # Every file names itself, so that one which extends another never takes that one's name.
    named = {
        "latest.name": to_valid_name(file.absolute().parent.name if file.name == STARTER_RECIPE_FILE else file.stem)
    }
    if "extends" in tree:
        yield from _files(str(tree.pop("extends")), file.parent, (*children, file.resolve()))
    settings = named | dict(flatten(tree))
    if any(key.endswith(".extends") for key in settings):
        raise RecmillError(f"{file}: extends stands inside a section.\nMove it to the top of the file.")
    yield file, settings


def read_toml(file: Path) -> dict[str, Any]:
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
    nearest = "".join(f"Did you mean {name}? " for name in difflib.get_close_matches(name_or_file, names, n=1))
    raise RecmillError(
        f'"{name_or_file}" is neither a built-in recipe nor a file.\n{nearest}Built in: {", ".join(names)}.'
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """By dotted key. None stands for a key that one of them lacks."""
    before, after = dict(flatten(old)), dict(flatten(new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def resolve_path_setting(key: str, value: Any, base: Path) -> Any:
    """Make a path absolute. One in a file is relative to that file, so the recipe works from anywhere."""
    if not isinstance(value, str | Path):
        return value
    if value == "":
        raise RecmillError(f"{key} is empty.\nGive it a value, or leave it out.")
    path = (base / Path(value).expanduser()).absolute()
    match key:
        case "source.path" if re.match("https?://", str(value)):
            return value
        case "source.path" | "imdb.path" | "imdb.corrections" | "download.ca_bundle":
            return path
        case "word2vec.vectors" if value not in (GOOGLE_NEWS, TRAIN_VECTORS):
            return str(path)
        case "bert.model" if isinstance(value, Path) or value.startswith((".", "~")) or path.is_dir():
            return str(path)
    return value
