"""The page on a recipe's settings, from the fields of its sections."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from docs.generator.attribute_docs import field_doc
from docs.generator.markdown import code, listing, number, prose, table
from pipeline.config.recipe import Recipe
from pipeline.config.section import Section

INTRODUCTION = """\
# Recipe settings

These settings shape a dataset. Write them in a [recipe](../recipes.md), or give them as `--set SECTION.NAME=VALUE`,
where commas separate the members of a list. The defaults are those of a recipe that extends nothing. The section
`[train]` has [a page of its own](training-settings.md)."""

_KINDS = {
    "boolean": "true or false",
    "integer": "whole number",
    "number": "number",
    "string": "text",
    "array": "list",
    "object": "table",
    "path": "path",
    "date-time": "date or time",
}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "to below"}
# A larger maximum only guards against overflow, and would distract.
_LARGEST_SHOWN = 100_000


def recipe_settings_page() -> Iterator[str]:
    """Yield the page's blocks."""
    sections = {
        name: field.annotation
        for name, field in Recipe.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }
    yield INTRODUCTION
    yield "## At the top of a recipe"
    yield _settings_table(Recipe, "", [name for name in Recipe.model_fields if name not in (*sections, "train")])
    for name, section in sections.items():
        yield f"## `{name}`"
        yield prose(section.__doc__ and re.sub(r"\[\w+\]", r"`\g<0>`", section.__doc__))
        # A section's own fields matter more than those that it inherits.
        fields = sorted(section.model_fields, key=lambda field: field not in section.__annotations__)
        yield _settings_table(section, f"{name}.", fields)


def _settings_table(section: type[Section], prefix: str, names: list[str]) -> str:
    schema = section.model_json_schema()
    rows = []
    for name in names:
        field = schema["properties"][name]
        default = "required" if name in schema.get("required", ()) else _default(field.get("default"))
        rows.append([f"**`{prefix}{name}`**<br>{_values(field)}", default, prose(field_doc(section, name))])
    return table(["Setting and its values", "Default", "Meaning"], rows)


def _default(value: object) -> str:
    if value is None or value == []:
        return "not set"
    return code(",".join(value) if isinstance(value, list) else value)


def _values(field: Mapping[str, Any]) -> str:
    """Say which values a field takes, from its JSON schema."""
    if "anyOf" in field:
        return listing([_values(option) for option in field["anyOf"] if option.get("type") != "null"], "or")
    if "enum" in field:
        return listing(map(code, field["enum"]), "or")
    kind = "address" if "pattern" in field else _KINDS[field.get("format", field["type"])]
    bounds = [f"{word} {number(field[key])}" for key, word in _BOUNDS.items() if field.get(key, 1e99) < _LARGEST_SHOWN]
    return " ".join([kind, *bounds])
