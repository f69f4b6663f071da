"""The sections that a page is made of, with their tables and plots."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from flows.report.colours import Style
from flows.report.markup import Rows, escape_control_characters

MAX_LABEL_LENGTH = 30

_STYLE: dict[Any, Any] = {
    # Users' text stays text: no formula between dollar signs, and the browser's fonts for any script.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "recmill",
    "font.size": 9,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Table:
    """A table of text, whose first row is its header."""

    caption: str
    rows: Rows
    # The row and column of each cell that is in bold.
    bold: frozenset[tuple[int, int]] = frozenset()
    # Whether it takes the page's whole width, in columns of equal width.
    is_wide: bool = False


@dataclass(frozen=True)
class Plot:
    """A finished drawing."""

    caption: str
    # SVG, in base 64.
    image: str


@dataclass(frozen=True)
class Section:
    """A heading with the tables and plots below it."""

    title: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    introduction: str = ""

    @contextmanager
    def plot(
        self, caption: str, panels: int = 1, height: float = 3.0, legend: Mapping[str, Style] | None = None
    ) -> Iterator[list[Axes]]:
        """Yield a row of axes to draw on, and then add the drawing to the section, with a legend of these labels."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure(figsize=(11, height), layout="constrained")
            yield list(figure.subplots(1, panels, squeeze=False)[0])
            if legend:
                _add_legend(figure, legend)
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
        self.plots.append(Plot(caption, base64.b64encode(image.getvalue()).decode()))


def axis_label(text: str) -> str:
    """Shorten a text for an axis, and spell out the characters that XML forbids."""
    shown = escape_control_characters(text)
    return shown if len(shown) <= MAX_LABEL_LENGTH else f"{shown[: MAX_LABEL_LENGTH - 1]}…"


def _add_legend(figure: Figure, styles: Mapping[str, Style]) -> None:
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, [*map(axis_label, styles)], loc="outside upper center", ncols=min(len(styles), 6))
