"""The sections on a benchmark."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from matplotlib.axes import Axes

from flows.benchmark import tables
from flows.benchmark.cells import JSON
from flows.benchmark.comparison import Figure, RowFigures
from flows.report.model import compared
from flows.report.parts import Section, Table, label, legend


def benchmark_sections(folder: Path, models: Path) -> Iterator[Section]:
    """`models` is where the cells' model folders are, as far as they have been kept."""
    results = json.loads((folder / JSON).read_bytes())
    for recipe, group in itertools.groupby(tables.read_tables(results), lambda table: table.recipe):
        cases = list(group)
        if len(cases) > 1:
            yield _study(recipe, cases)
        for table in cases:
            section = Section(table.heading, [Table(*found) for found in tables.sections(table, results["trials"])])
            metrics = list(table.rows[0].parts["test"])
            caption = "Test rows: the mean of the runs, and their standard deviation. Baselines are grey."
            with section.plot(caption, len(metrics), 0.9 + 0.25 * len(table.rows)) as panels:
                for axes, metric in zip(panels, metrics, strict=True):
                    _dots(axes, table.rows, metric, is_named=axes is panels[0])
            runs = [run for run in results["runs"] if (run["recipe"], run["case"]) == (recipe, table.case)]
            first = {run["row"]: models / run["model_key"] for run in runs[: len(table.rows)]}
            if kept := {row: path for row, path in first.items() if path.is_dir()}:
                compared(section, kept, "The first run of each: its errors on the test rows, and its learning curve.")
            yield section


def _study(recipe: str, cases: list[tables.Table]) -> Section:
    section, rows = Section(f"{recipe}: all cases{', synthetic data' * cases[0].synthetic}"), cases[0].rows
    metrics = list(rows[0].parts["test"])
    with section.plot("Test rows: the mean of the runs, and their standard deviation.", len(metrics), 3.6) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            for at in range(len(rows)):
                figures: list[Figure | None] = [case.rows[at].parts["test"].get(metric) for case in cases]
                means = [figure.mean if figure else float("nan") for figure in figures]
                axes.errorbar(
                    range(len(cases)), means, [figure.spread or 0 if figure else 0 for figure in figures], marker="o"
                )
            axes.set_xticks(range(len(cases)), [label(case.case) for case in cases], rotation=40, ha="right")
            axes.set_title(metric)
        legend(panels[0], [row.label for row in rows])
    return section


def _dots(axes: Axes, rows: list[RowFigures], metric: str, is_named: bool) -> None:
    for at, row in enumerate(rows):
        figure = row.parts["test"][metric]
        axes.errorbar(figure.mean, at, xerr=figure.spread, marker="o", color="grey" if row.baseline else "C0")
    axes.set_yticks(range(len(rows)), [label(row.label) * is_named for row in rows])
    axes.set(title=metric, ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="y", alpha=0.3)
