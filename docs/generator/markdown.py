"""Write Markdown that reads the same on a git host and on the site."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

DOCS = Path(__file__).parents[1]
# It stands where the code has no docstring or help, and a test looks for it.
UNDESCRIBED = "**This has no description.**"

# A docstring cites a page as docs/protocols.md or docs/protocols.md#splits.
_CITATION = re.compile(r"docs/([\w/-]+\.md)(?:#([\w-]+))?")
# Help and docstrings write flags, variables and keys such as train.* without backticks.
_BARE_CODE = re.compile(r"--[a-z][a-z-]*|\$[A-Z_]+|\b[a-z]+\.\*")


def anchor_of(heading: str) -> str:
    """Return the anchor that a git host gives a heading."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


@cache
def headings_of(page: Path) -> dict[str, str]:
    """Return a page's headings by their anchors, with the title first."""
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    return {anchor_of(heading): heading for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE)}


def prose(text: str | None) -> str:
    """Turn a docstring or a help text into Markdown, with each paragraph on one line and its citations as links."""
    if not text:
        return UNDESCRIBED
    text = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    parts = text.split("`")
    parts[::2] = [_CITATION.sub(_link_citation, _BARE_CODE.sub(r"`\g<0>`", part)) for part in parts[::2]]
    return "`".join(parts)


def _link_citation(citation: re.Match[str]) -> str:
    page, anchor = citation.groups()
    headings = headings_of(DOCS / page)
    if anchor and anchor not in headings:
        raise ValueError(f"A docstring cites {citation[0]}, but that page has no such heading.")
    title = headings[anchor] if anchor else next(iter(headings.values()))
    return f"[{title}](../{citation[0].removeprefix('docs/')})"


def link_to(name: str, page: str = "") -> str:
    """Link a name to the heading that it has on this page of the reference, or on another."""
    return f"[`{name}`]({page}#{anchor_of(name)})"


def code(value: object) -> str:
    """Write a value in backticks, as it is typed after --set."""
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{value}`"


def number(value: float) -> str:
    """Write a bound with commas between its thousands."""
    return f"{int(value):,}" if value == int(value) else f"{value:g}"


def listing(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a table, or nothing if there are no rows."""
    lines = [[" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in rows]
    if not lines:
        return ""
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def fenced(text: str, language: str) -> str:
    """Write a block of code."""
    return f"```{language}\n{text}\n```"
