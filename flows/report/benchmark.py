"""The sections on a benchmark."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from matplotlib.axes import Axes

from flows.jobs.benchmark import tables
from flows.jobs.benchmark.comparison import MetricSummary, RowSummary
from flows.jobs.benchmark.job import JSON
from flows.report.model import compare_models
from flows.report.sections import Section, Table, add_legend, axis_label
from flows.runtime.model_stages import MODEL, TRAIN

PLOT_CAPTION = "Test rows: the mean of the runs, and their standard deviation."


def benchmark_sections(folder: Path, store_root: Path) -> Iterator[Section]:
    """Yield a section for each table, with plots of those of its model folders that are still in the store."""
    results = json.loads((folder / JSON).read_bytes())
    for recipe, group in itertools.groupby(tables.read_tables(results), lambda table: table.recipe):
        cases = list(group)
        if len(cases) > 1:
            yield _cases_section(recipe, cases)
        for table in cases:
            section = Section(
                table.heading, [Table(*found) for found in tables.captioned_tables(table, results["trials"])]
            )
            metrics = list(table.rows[0].parts["test"])
            caption = f"{PLOT_CAPTION} Baselines are grey. {table.held_out_note}"
            with section.plot(caption, len(metrics), 0.9 + 0.25 * len(table.rows)) as panels:
                for axes, metric in zip(panels, metrics, strict=True):
                    _plot_means(axes, table.rows, metric, is_named=axes is panels[0])
            runs = [run for run in results["runs"] if (run["recipe"], run["case"]) == (recipe, table.case)]
            # Release 0.1.0 kept its model folders in the stage `train`.
            first = [
                (run["row"], store_root / stage / run["model_key"])
                for run in runs[: len(table.rows)]
                for stage in (MODEL, TRAIN)
            ]
            if kept := {row: path for row, path in first if path.is_dir()}:
                compare_models(
                    section, kept, "The first run of each: its errors on the test rows, and its learning curve."
                )
            yield section


def _cases_section(recipe: str, cases: list[tables.Table]) -> Section:
    section, rows = Section(f"{recipe}: all cases{', synthetic data' if cases[0].synthetic else ''}"), cases[0].rows
    metrics = list(rows[0].parts["test"])
    with section.plot(f"{PLOT_CAPTION} {cases[0].held_out_note}", len(metrics), 3.6) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            for at in range(len(rows)):
                summaries: list[MetricSummary | None] = [case.rows[at].parts["test"].get(metric) for case in cases]
                means = [summary.mean if summary else float("nan") for summary in summaries]
                axes.errorbar(
                    range(len(cases)),
                    means,
                    [summary.spread or 0 if summary else 0 for summary in summaries],
                    marker="o",
                )
            axes.set_xticks(range(len(cases)), [axis_label(case.case) for case in cases], rotation=40, ha="right")
            axes.set_title(metric)
        add_legend(panels[0], [row.label for row in rows])
    return section


def _plot_means(axes: Axes, rows: list[RowSummary], metric: str, is_named: bool) -> None:
    for at, row in enumerate(rows):
        summary = row.parts["test"][metric]
        axes.errorbar(summary.mean, at, xerr=summary.spread, marker="o", color="grey" if row.baseline else "C0")
    axes.set_yticks(range(len(rows)), [axis_label(row.label) if is_named else "" for row in rows])
    axes.set(title=metric, ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="y", alpha=0.3)
