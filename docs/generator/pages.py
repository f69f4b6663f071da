"""The generated pages, by the names of their files."""

from docs.generator.commands import commands_page
from docs.generator.markdown import DOCS
from docs.generator.python_api import python_page
from docs.generator.recipe_settings import recipe_settings_page
from docs.generator.training_settings import model_defaults_page, training_settings_page

REFERENCE = DOCS / "reference"
PAGES = {
    "commands.md": commands_page,
    "python.md": python_page,
    "recipe-settings.md": recipe_settings_page,
    "training-settings.md": training_settings_page,
    "model-defaults.md": model_defaults_page,
}
NOTICE = "<!-- `make reference` writes this page from the code. Change the code, and not this file. -->"


def render(name: str) -> str:
    """Return the Markdown of one page."""
    return "\n\n".join([NOTICE, *filter(None, PAGES[name]())]) + "\n"
