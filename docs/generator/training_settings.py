"""The pages on the train.* settings: what each means, and which values each model has by default."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from docs.generator.attribute_docs import attribute_docs, field_doc
from docs.generator.markdown import code, link_to, listing, number, prose, table
from recmodels import presets
from recmodels.recommender import LIST_TASKS, PAIR_TASKS
from recmodels.registry import MODELS, built_in_settings, find_class, settings_for
from recmodels.settings import Choice, DeclaredSetting, SearchRange, Settings, declared_settings

SETTINGS_INTRODUCTION = """\
# Training settings

This page says what each `train.*` setting means, in alphabetical order. [Models and their defaults](model-defaults.md)
has the values that each model starts from and those of the [presets](model-defaults.md#presets).
[Training a model](../training.md) shows how to set them."""

DEFAULTS_INTRODUCTION = """\
# Models and their defaults

This page lists each built-in model with its tasks and its `train.*` settings. Each setting links to its meaning. The
last column has the values that [`recmill tune`](../evaluation.md#tuning) searches, where a range is searched on a
logarithmic scale. A dash means that the setting has no effect under those tasks."""


@dataclass(frozen=True)
class Variant:
    """A model under the tasks for which it has one class of settings. Most models have a single variant."""

    model: str
    # It tells the variants of a model apart, as in " (for lists)", and is otherwise empty.
    suffix: str
    by_task: dict[str, Settings]

    @property
    def settings_class(self) -> type[Settings]:
        return type(next(iter(self.by_task.values())))

    @property
    def declared(self) -> dict[str, DeclaredSetting]:
        """The settings that have an effect under one of the tasks."""
        unused = set.intersection(*(settings.unused_under(task) for task, settings in self.by_task.items()))
        return {name: found for name, found in declared_settings(self.settings_class).items() if name not in unused}


@cache
def _variants(model: str) -> list[Variant]:
    by_class: dict[type[Settings], dict[str, Settings]] = defaultdict(dict)
    for task in (*PAIR_TASKS, *LIST_TASKS):
        if task in find_class(model, task).tasks:
            settings = settings_for(model, {}, task=task)
            by_class[type(settings)][task] = settings
    suffixes = [""] if len(by_class) == 1 else [" (for labels and ratings)", " (for lists)"]
    return [Variant(model, suffix, by_task) for suffix, by_task in zip(suffixes, by_class.values(), strict=True)]


def training_settings_page() -> Iterator[str]:
    """Yield the blocks of the page that says what each setting means."""
    variants = [variant for model in MODELS for variant in _variants(model)]
    meanings: dict[str, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for variant in variants:
        meanings[presets.PRESET.name][prose(attribute_docs(presets).get("PRESET"))].append(variant)
        for name in variant.declared:
            meanings[name][prose(field_doc(variant.settings_class, name))].append(variant)

    def names(group: list[Variant]) -> str:
        others = [variant for variant in variants if variant not in group]
        if len(others) < len(group):
            return f"all except {names(others)}" if others else "all"
        suffixes = {variant.model: variant.suffix for variant in group}
        whole = {model for model in suffixes if all(variant in group for variant in _variants(model))}
        return listing(code(model) + ("" if model in whole else suffix) for model, suffix in suffixes.items())

    yield SETTINGS_INTRODUCTION
    for name, groups in sorted(meanings.items()):
        yield f"## `train.{name}`"
        if len(groups) == 1:
            [(meaning, group)] = groups.items()
            yield meaning
            yield f"Values: {_values(built_in_settings()[name])}. Models: {names(group)}."
        else:
            commonest_first = sorted(groups.items(), key=lambda pair: -len(pair[1]))
            yield table(["Meaning", "Models"], ([meaning, names(group)] for meaning, group in commonest_first))


def model_defaults_page() -> Iterator[str]:
    """Yield the blocks of the page that has each model's defaults."""
    shared = declared_settings(Settings)
    yield DEFAULTS_INTRODUCTION
    yield "## All models"
    rows = ([_setting_link(name), code(one.default), _values(one)] for name, one in shared.items())
    yield table(["Setting", "Default", "Values"], rows)
    for model, built_in in sorted(MODELS.items()):
        yield f"## `{model}`"
        yield f"{built_in.summary}."
        for variant in _variants(model):
            names = sorted(variant.declared.keys() - shared.keys())
            tasks = f"the tasks {listing(map(code, variant.by_task))}"
            yield f"Under {tasks}, it has {'these settings:' if names else 'no settings of its own.'}"
            yield _defaults_table(variant, names)
    yield "## Presets"
    yield f"{_setting_link(presets.PRESET.name)} gives a model these values, as far as it has the settings."
    yield table(["Preset", "Models", "Values"], _preset_rows())


def _defaults_table(variant: Variant, names: list[str]) -> str:
    # Tasks with the same defaults share a column.
    columns: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for task, settings in variant.by_task.items():
        unused = settings.unused_under(task)
        columns[tuple("-" if name in unused else code(getattr(settings, name)) for name in names)].append(task)
    headers = [f"Default for {listing(tasks)}" for tasks in columns.values()] if len(columns) > 1 else ["Default"]
    declared, space = variant.declared, next(iter(variant.by_task.values())).search_space()
    rows = (
        [_setting_link(name), *defaults, _values(declared[name]), _searched(space.get(name))]
        for name, *defaults in zip(names, *columns, strict=True)
    )
    return table(["Setting", *headers, "Values", "Tuned over"], rows)


def _preset_rows() -> Iterator[list[str]]:
    for preset in map(str, presets.PRESET.choices):
        models: dict[str, list[str]] = defaultdict(list)
        for model in MODELS:
            if values := presets.preset_values(preset, model):
                cells = (f"`{name}={code(value).strip('`')}`" for name, value in sorted(values.items()))
                models[", ".join(cells)].append(model)
        for text, names in models.items():
            yield [code(preset), "all" if len(names) == len(MODELS) else ", ".join(map(link_to, names)), text]


def _setting_link(name: str) -> str:
    return link_to(f"train.{name}", "training-settings.md")


def _values(setting: DeclaredSetting) -> str:
    if setting.choices:
        return listing(map(code, setting.choices), "or")
    if setting.bounds:
        return f"{number(setting.bounds.low)} to {number(setting.bounds.high)}"
    return {bool: "true or false", str: "text"}.get(setting.type, "any number")


def _searched(search: SearchRange | None) -> str:
    if isinstance(search, Choice):
        return ", ".join(code(value).strip("`") for value in search.values)
    return f"{number(search.low)} to {number(search.high)}" if search else ""
