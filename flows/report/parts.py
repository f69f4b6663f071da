"""What a page is made of."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flows.markup import Rows, terminal_text

LONGEST_LABEL = 30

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
    caption: str
    rows: Rows


@dataclass(frozen=True)
class Plot:
    caption: str
    # SVG, in base 64.
    image: str


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table] = ()
    plots: list[Plot] = field(default_factory=list)

    @contextmanager
    def plot(self, caption: str, panels: int = 1, height: float = 3.0) -> Iterator[list[Axes]]:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure(figsize=(11, height), layout="constrained")
            yield list(figure.subplots(1, panels, squeeze=False)[0])
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
        self.plots.append(Plot(caption, base64.b64encode(image.getvalue()).decode()))


def label(text: str) -> str:
    """Short enough for an axis, and without the characters that XML forbids."""
    shown = terminal_text(text)
    return shown if len(shown) <= LONGEST_LABEL else f"{shown[: LONGEST_LABEL - 1]}…"


def legend(axes: Axes, names: Sequence[str]) -> None:
    """For its lines, in their order. Left to itself, matplotlib would skip a name that begins with an underscore."""
    axes.legend(axes.containers or axes.get_lines(), [*map(label, names)], ncols=1 + len(names) // 8, fontsize=8)
