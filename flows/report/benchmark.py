"""The sections on a benchmark."""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from flows.jobs.benchmark import tables
from flows.jobs.benchmark.comparison import MetricSummary
from flows.jobs.benchmark.job import JSON
from flows.report.colours import Style, assign_styles
from flows.report.examples import example_sections
from flows.report.glossary import glossary_section
from flows.report.model import compare_models
from flows.report.sections import Section, Table, axis_label
from flows.runtime.model_stages import MODEL, TRAIN
from flows.runtime.references import find_dataset_of, find_model
from flows.runtime.request import STORE
from pipeline.errors import RecmillError
from pipeline.progress import log


def benchmark_sections(folder: Path, data_dir: Path) -> Iterator[Section]:
    """Yield a section for each table, with plots of those of its model folders that are still in the store."""
    results = json.loads((folder / JSON).read_bytes())
    all_tables = tables.read_tables(results)
    styles = assign_styles({row.label: row.model for table in all_tables for row in table.rows})
    for recipe, group in itertools.groupby(all_tables, lambda table: table.recipe):
        cases = list(group)
        if len(measured := [case for case in cases if case.rows]) > 1:
            yield _cases_section(recipe, measured, styles)
        for table in cases:
            printed = tables.printed_tables(table, results["trials"])
            shown = [Table(found.caption, found.rows, found.best_cells) for found in printed]
            section = Section(table.heading, shown, introduction="The best value of each metric is in bold.")
            if table.rows:
                _plot_means(section, table, styles)
            runs = [run for run in results["runs"] if (run["recipe"], run["case"]) == (recipe, table.case)]
            # Release 0.1.0 kept its model folders in the stage `train`.
            first = [
                (run["row"], data_dir / STORE / stage / run["model_key"])
                for run in runs[: len(table.rows)]
                for stage in (MODEL, TRAIN)
            ]
            if kept := {row: path for row, path in first if path.is_dir()}:
                compare_models(section, kept, styles)
            yield section
            if kept and table.of_lists:
                yield from _examples(table, kept, data_dir)
    yield _glossary(all_tables)


def _examples(table: tables.Table, folders: Mapping[str, Path], data_dir: Path) -> Iterator[Section]:
    try:
        # The rows of a table have the same users, items and interactions.
        dataset = find_dataset_of(find_model(str(next(iter(folders.values()))), data_dir), data_dir)
    except RecmillError:
        log.warning("The page has no example lists for %s, whose dataset is gone.", table.heading)
        return
    yield from example_sections(f"{table.heading}: example lists", folders, dataset)


def _glossary(all_tables: list[tables.Table]) -> Section:
    of_held_out_rows: list[str] = []
    of_lists: list[str] = []
    for table in all_tables:
        for part in (table.split, *table.breakdown_parts):
            (of_lists if table.of_lists or part.endswith("catalogue") else of_held_out_rows).extend(
                table.metrics_of(part)
            )
        of_lists += table.other_metrics
    return glossary_section(of_held_out_rows, of_lists)


def _plot_caption(table: tables.Table) -> str:
    margin = "its 95% confidence interval over users" if table.of_lists else "their standard deviation"
    return f"{tables.SPLIT_NAMES[table.split]}: the mean of the runs, and {margin}."


def _margin(summary: MetricSummary, table: tables.Table) -> float:
    if table.of_lists:
        return 0.0 if summary.high is None else summary.high - summary.mean
    return summary.spread or 0.0


def _cases_section(recipe: str, cases: list[tables.Table], styles: Mapping[str, Style]) -> Section:
    section = Section(f"{recipe}: all cases{', synthetic data' if cases[0].synthetic else ''}")
    metrics = cases[0].metrics_of(cases[0].split)
    by_case = [{row.label: row.parts[case.split] for row in case.rows} for case in cases]
    labels = list(dict.fromkeys(label for rows in by_case for label in rows))
    caption = f"{_plot_caption(cases[0])} {cases[0].held_out_note}"
    with section.plot(caption, len(metrics), 3.6, {label: styles[label] for label in labels}) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            for label in labels:
                for_cases = [rows.get(label, {}).get(metric) for rows in by_case]
                means = [summary.mean if summary else float("nan") for summary in for_cases]
                margins = [_margin(summary, cases[0]) if summary else 0 for summary in for_cases]
                axes.errorbar(range(len(cases)), means, margins, **styles[label])
            axes.set_xticks(range(len(cases)), [axis_label(case.case) for case in cases], rotation=40, ha="right")
            axes.set_title(metric)
    return section


def _plot_means(section: Section, table: tables.Table, styles: Mapping[str, Style]) -> None:
    rows, metrics = table.rows, table.metrics_of(table.split)
    caption = f"{_plot_caption(table)} Baselines are hollow. {table.held_out_note}"
    with section.plot(caption, len(metrics), 0.9 + 0.25 * len(rows)) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            for at, row in enumerate(rows):
                summary, face = row.parts[table.split][metric], "white" if row.baseline else None
                axes.errorbar(summary.mean, at, xerr=_margin(summary, table), markerfacecolor=face, **styles[row.label])
            axes.set_yticks(range(len(rows)), [axis_label(row.label) if axes is panels[0] else "" for row in rows])
            axes.set(title=metric, ylim=(len(rows) - 0.5, -0.5))
            axes.locator_params(axis="x", nbins=4)
            axes.grid(axis="y", alpha=0.3)
