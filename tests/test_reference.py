"""The generated reference is current, and the code describes everything that a user can set or call."""

import inspect
import re
from functools import cache

import pytest
import typer

import recmill
from docs.generator.markdown import UNDESCRIBED, prose
from docs.generator.pages import PAGES, REFERENCE, render
from flows.cli.app import app
from pipeline.config.recipe_file import setting_names
from recmodels.registry import built_in_settings

rendered = cache(render)


def section(page, heading):
    """Return the text from a heading to the next one."""
    return re.search(rf"^#+ `{re.escape(heading)}`\n(.*?)(?=^#|\Z)", rendered(page), re.MULTILINE | re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES)
def test_the_committed_page_is_current(page):
    is_current = (REFERENCE / page).read_text(encoding="utf-8") == rendered(page)
    assert is_current, "Run `make reference`, and commit what it writes."


@pytest.mark.parametrize("page", PAGES)
def test_everything_has_a_description(page):
    undescribed = re.findall(rf"^(.*\n?\n?){re.escape(UNDESCRIBED)}", rendered(page), re.MULTILINE)
    assert undescribed == [], "Give each of these a docstring or a help text."


def test_every_setting_is_listed():
    text = rendered("recipe-settings.md") + rendered("training-settings.md")
    listed = re.findall(r"^(?:\| \*\*|## )`([\w.]+)`", text, re.MULTILINE)
    assert set(setting_names(built_in_settings())) <= set(listed)


def test_every_flag_is_listed():
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert set(re.findall(r"^\| `(--[\w-]+)", section("commands.md", f"recmill {name}"), re.MULTILINE)) == flags


@pytest.mark.parametrize("name", [name for name in recmill.__all__ if inspect.isfunction(getattr(recmill, name))])
def test_a_public_function_has_its_arguments_and_an_example(name):
    text = section("python.md", name)
    assert re.findall(r"^\| `(\w+)`", text, re.MULTILINE) == list(inspect.signature(getattr(recmill, name)).parameters)
    assert f"recmill.{name}(" in text.partition("```pycon")[2]


def test_a_default_that_depends_on_the_task_has_a_column_for_each():
    assert "(training-settings.md#trainshuffle) | `true` | `false` |" in section("model-defaults.md", "sasrec")


def test_a_citation_becomes_a_link_to_its_heading():
    text = "Use --set, as in `a --b`.\nSee docs/training.md#losses-for-lists."
    assert prose(text) == "Use `--set`, as in `a --b`. See [Losses for lists](../training.md#losses-for-lists)."
    with pytest.raises(ValueError, match="no such heading"):
        prose("See docs/training.md#nothing.")
