"""Rows of text as Markdown, CSV and for a terminal, in each of which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

Rows = Sequence[Sequence[str]]
# A spreadsheet runs a cell that begins like this.
FORMULA_START = r"\s*[-=+@]"


def escape_control_characters(text: str) -> str:
    """Spell out control characters, which could move the cursor or reverse the line."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], text
    )


def markdown_text(text: str) -> str:
    """Escape a text for one line of Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))


def markdown_table(rows: Rows) -> str:
    """Write a Markdown table whose header is the first row."""
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def markdown_block(text: str) -> str:
    """Write a text as a Markdown code block."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def csv_table(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Write CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    stream = io.StringIO()
    for row in rows:
        cells = (re.sub(f"^(?={FORMULA_START})", "'", cell) if isinstance(cell, str) else cell for cell in row)
        csv.writer(stream, lineterminator="\n").writerow(cells)
    return stream.getvalue()
