"""The page on `import recmill`, from the signatures and docstrings of its public names."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import griffe

import recmill
from docs.generator.attribute_docs import field_doc
from docs.generator.markdown import fenced, link_to, listing, prose, table

INTRODUCTION = """\
# Python API

This page lists every public name of `import recmill`. [Using recmill from Python](../python-api.md) introduces them.
Wherever an argument is a path, it may be a string or a `Path`. The examples use a folder `shop` with a few ratings and
tags, and a `recipe.toml` that reads them."""

# With this sentence, a docstring takes the arguments that it does not describe from other functions.
_BORROWING = re.compile(r"\s*The (?:other )?arguments are those of ((?:`[\w.]+`(?:, | and )?)+)\.")
_LINE_LENGTH = 80


class Docstring:
    """The parts of a docstring in Google's style."""

    def __init__(self, documented: Any) -> None:
        text = inspect.cleandoc(documented.__doc__ or "")
        borrowing = _BORROWING.search(text)
        self.lenders: list[str] = re.findall(r"`(.+?)`", borrowing[1]) if borrowing else []
        text, _, example = _BORROWING.sub("", text).partition("\n\nExample:\n")
        self.example = re.sub(r" *# doctest:.*", "", inspect.cleandoc(f"\n{example}"))
        sections: dict[str, Any] = {}
        for section in griffe.Docstring(text).parse("google", warnings=False, returns_multiple_items=False):
            sections.setdefault(section.kind.value, section.value)
        self.text: str = sections.get("text", "")
        self.arguments: dict[str, str] = {one.name: one.description for one in sections.get("parameters", ())}
        self.attributes: dict[str, str] = {one.name: one.description for one in sections.get("attributes", ())}
        self.outcomes = [f"**Returns:** {prose(one.description)}" for one in sections.get("returns", ())]
        self.outcomes += [
            f"**Raises** `{one.annotation}`: {prose(one.description)}" for one in sections.get("raises", ())
        ]


def python_page() -> Iterator[str]:
    """Yield the page's blocks."""
    groups: dict[str, list[str]] = {
        "Functions": [],
        "Datasets, models and the store": [],
        "Results": [],
        "Writing a model": [],
        "Errors": [],
    }
    for name in recmill.__all__:
        groups[_group_of(getattr(recmill, name))].append(name)
    yield INTRODUCTION
    yield table(["Kind", "Names"], ([group, ", ".join(map(link_to, names))] for group, names in groups.items()))
    # A method that several classes share is described under the first of them.
    described: dict[Callable[..., Any], str] = {}
    for group, names in groups.items():
        yield f"## {group}"
        for name in names:
            yield f"### `{name}`"
            thing = getattr(recmill, name)
            yield from _class_section(thing, described) if inspect.isclass(thing) else _function_section(thing)
    yield "## Prefect flows"
    yield "Each of these is a flow that you can [call from a flow of your own](../python-api.md#prefect-flows)."
    flows = {name: inspect.getdoc(getattr(recmill, name).fn) for name in dir(recmill) if name.endswith("_flow")}
    yield table(["Flow", "What it does"], ([f"`{name}`", prose(doc)] for name, doc in flows.items()))


def _group_of(thing: Any) -> str:
    if not inspect.isclass(thing):
        return "Functions"
    if issubclass(thing, Exception):
        return "Errors"
    if thing.__module__.startswith("recmodels."):
        return "Writing a model"
    return "Results" if dataclasses.is_dataclass(thing) else "Datasets, models and the store"


def _function_section(function: Callable[..., Any], owner: type | None = None) -> Iterator[str]:
    doc = Docstring(function)
    yield fenced(_signature(function, owner.__name__ if owner else "recmill"), "python")
    yield prose(doc.text)
    meanings = _argument_meanings(function, owner)
    rows = ([f"`{parameter.name}`", prose(meanings.get(parameter.name))] for parameter in _parameters(function))
    yield table(["Argument", "Meaning"], rows)
    yield from doc.outcomes
    returned = _return_type(function)
    if returned in recmill.__all__ and not doc.outcomes:
        yield f"**Returns:** {link_to(returned)}"
    yield doc.example and fenced(doc.example, "pycon")


def _argument_meanings(function: Callable[..., Any], owner: type | None) -> dict[str, str]:
    """Return what a function says of its arguments, and else what the functions that it names say, in their order."""
    doc = Docstring(function)
    meanings = doc.arguments
    for name in doc.lenders:
        lender = getattr(owner, name) if hasattr(owner, name) else attrgetter(name)(recmill)
        meanings = _argument_meanings(lender, owner) | meanings
    return meanings


def _class_section(cls: type, described: dict[Callable[..., Any], str]) -> Iterator[str]:
    doc = Docstring(cls)
    yield prose(doc.text)
    for base in (base.__name__ for base in cls.__bases__ if base.__name__ in recmill.__all__):
        yield f"It is a subclass of {link_to(base)}."
    yield table(["Argument", "Meaning"], ([f"`{name}`", prose(text)] for name, text in doc.arguments.items()))
    # The members of a public base class are under that class.
    owners = [cls, *(base for base in cls.__bases__ if base.__name__ not in (*recmill.__all__, "Exception"))]
    members = {name: getattr(cls, name) for owner in owners[::-1] for name in vars(owner) if not name.startswith("_")}
    attributes = doc.attributes | {name: field_doc(cls, name) for name in inspect.get_annotations(cls)}
    attributes |= {name: inspect.getdoc(member) for name, member in members.items() if isinstance(member, property)}
    yield table(["Attribute", "Meaning"], ([f"`{name}`", prose(text)] for name, text in attributes.items()))
    yield doc.example and fenced(doc.example, "pycon")
    methods = [member for member in members.values() if inspect.isroutine(member)]
    if shared := [link_to(described[method]) for method in methods if method in described]:
        yield f"It also has the methods {listing(shared)}."
    for method in (method for method in methods if method not in described):
        described[method] = f"{cls.__name__}.{method.__name__}"
        yield f"#### `{described[method]}`"
        yield from _function_section(method, cls)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"]


def _return_type(function: Callable[..., Any]) -> str:
    annotation = inspect.signature(function).return_annotation
    # Without their modules, the names are short and the same in every version of Python.
    return annotation if isinstance(annotation, str) else re.sub(r"(\w+\.)+", "", inspect.formatannotation(annotation))


def _signature(function: Callable[..., Any], prefix: str) -> str:
    """Write a call's arguments with their defaults. Their types are aliases that would tell a reader little."""
    untyped = inspect.Signature([one.replace(annotation=one.empty) for one in _parameters(function)])
    arguments, returns = str(untyped)[1:-1].replace("'", '"'), _return_type(function)
    line = f"{prefix}.{function.__name__}({arguments}) -> {returns}"
    if len(line) <= _LINE_LENGTH:
        return line
    wrapped = textwrap.fill(arguments, _LINE_LENGTH, initial_indent=" " * 4, subsequent_indent=" " * 4)
    return f"{prefix}.{function.__name__}(\n{wrapped}\n) -> {returns}"
