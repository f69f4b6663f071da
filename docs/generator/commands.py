"""The page on the commands, from the same declarations as --help."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import typer

from docs.generator.markdown import fenced, link_to, prose, table
from flows.cli.app import app

INTRODUCTION = """\
# Commands

`recmill COMMAND --help` prints what this page says of a command. Results go to standard output, and progress and
warnings go to standard error. After a mistake that you can mend, it prints the remedy and exits with status 2."""

EXAMPLE = "Example: "


def commands_page() -> Iterator[str]:
    """Yield the page's blocks."""
    # Typer does not export the classes of its commands and parameters.
    root: Any = typer.main.get_command(app)
    groups = defaultdict(list)
    for command in root.commands.values():
        groups[command.rich_help_panel].append(command)
    yield INTRODUCTION
    links = {group: [link_to(f"recmill {one.name}") for one in commands] for group, commands in groups.items()}
    yield table(
        ["Job", "Commands"], ([group, ", ".join(names).replace("`recmill ", "`")] for group, names in links.items())
    )
    if root.params:
        yield "These flags come before any command:"
        yield _parameter_table(root)
    for group, commands in groups.items():
        yield f"## {group}"
        for command in commands:
            yield from _command_section(command)


def _command_section(command: Any) -> Iterator[str]:
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    examples = [" ".join(text.removeprefix(EXAMPLE).split()) for text in paragraphs if text.startswith(EXAMPLE)]
    usage = [_spelling(parameter) for parameter in command.params if parameter.required]
    has_options = len(usage) < len(command.params)
    yield f"### `recmill {command.name}`"
    yield prose("\n\n".join(text for text in paragraphs if not text.startswith(EXAMPLE)))
    yield fenced(" ".join(["recmill", command.name, *usage, *["[OPTIONS]"] * has_options]), "text")
    yield _parameter_table(command)
    yield "For example:"
    yield fenced("\n".join(examples), "sh")


def _parameter_table(command: Any) -> str:
    rows = []
    for parameter in command.params:
        has_default = isinstance(parameter.default, str | int) and parameter.default
        default = f" Default: `{parameter.default}`." if has_default else ""
        rows.append([f"`{_spelling(parameter)}`", prose(parameter.help) + default])
    return table(["Argument or flag", "Meaning"], rows)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    return f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip()
