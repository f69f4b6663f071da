"""Sphinx's configuration. `make docs` builds the site into build/site.

The site's source is the whole repository, so that the README is its home page, and so that a relative link leads to
the same page on the site as on a git host.
"""

import shutil
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

# The pages are in docs/, unless their names begin with a slash.
NAVIGATION = {
    "Tutorials": ["tutorials/nightly-lists", "tutorials/papers", "tutorials/own-model", "tutorials/embeddings"],
    "How-to guides": [
        "choosing",
        "recipes",
        "own-data",
        "event-logs",
        "databases",
        "embeddings",
        "imdb",
        "training",
        "benchmarks",
        "using-results",
        "serving",
        "nightly",
        "operations",
        "python-api",
    ],
    "Reference": [
        "reference/commands",
        "reference/python",
        "reference/recipe-settings",
        "reference/training-settings",
        "reference/model-defaults",
        "sources",
        "formats",
        "audit",
    ],
    "Explanation": ["list-models", "models", "protocols", "evaluation", "results", "performance", "architecture"],
    "Project": ["/CHANGELOG", "/CONTRIBUTING"],
}

project = html_title = "recmill"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
# These only spare the search for pages some large folders.
exclude_patterns = [".*", "build", "data"]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
# It would turn the two hyphens of a flag into a dash.
smartquotes = False
highlight_language = "text"

# Furo uses the reader's own fonts, and fetches nothing from another host.
html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the navigation to the README as Sphinx reads it. A git host would show these directives as text."""
    if page == root_doc:
        for caption, pages in NAVIGATION.items():
            entries = "\n".join(name if name.startswith("/") else f"docs/{name}" for name in pages)
            source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{entries}\n```\n"


def add_index_page(app: Sphinx, error: Exception | None) -> None:
    """Give the home page the name that a web server looks for."""
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    """Register this file's hooks, and a language that git hosts know and Pygments does not."""
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index_page)
