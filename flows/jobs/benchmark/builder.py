"""The benchmark stage: the runs' metrics as Markdown, LaTeX, CSV and JSON."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

from flows.jobs.benchmark.comparison import MetricSummary, Run, compare_rows
from flows.jobs.benchmark.job import CSV, JSON, LATEX, MARKDOWN
from flows.jobs.benchmark.latex import latex_tables
from flows.jobs.benchmark.tables import Published, Table, printed_tables
from flows.report.markup import csv_table, markdown_table, markdown_text
from flows.report.summary import MAIN_LIST_METRICS
from pipeline.store.stage import BuildContext, StageReport
from recmodels.evaluation.notes import INFLATED
from recmodels.recommender import LIST_TASKS

BENCHMARK_FORMAT_VERSION = 1


def build(context: BuildContext, title: str, trials: int, runs: list[Run], tables: list[dict[str, Any]]) -> StageReport:
    """Write the tables in every format.

    Args:
        context: Its inputs are the file with each run's results by user, named by the run's place in `runs`.
        title: The benchmark's title.
        trials: With how many trials each cell was tuned.
        runs: The runs, as results.json describes them.
        tables: What each recipe and case has apart from its runs.
    """
    compared = [_compare(table, runs, context.inputs) for table in tables]
    content = {"format_version": BENCHMARK_FORMAT_VERSION, "title": title, "trials": trials}
    texts = {
        MARKDOWN: "\n\n".join(_markdown_blocks(title, compared, trials)) + "\n",
        LATEX: latex_tables(title, compared, trials),
        CSV: csv_table(_csv_rows(compared)),
        JSON: json.dumps({**content, "tables": [*map(asdict, compared)], "runs": runs}, indent=2) + "\n",
    }
    for name, text in texts.items():
        (context.out / name).write_text(text, encoding="utf-8")
    recipes, rows = (", ".join(dict.fromkeys(run[key] for run in runs)) for key in ("recipe", "row"))
    # results.json holds the settings.
    return {"settings": {}, "summary": f"{title}, on {recipes}: {textwrap.shorten(rows, 60, placeholder=' ...')}"}


def _compare(outline: Mapping[str, Any], all_runs: Sequence[Run], inputs: Mapping[str, Path]) -> Table:
    place = (outline["recipe"], outline["case"])
    numbers = [number for number, run in enumerate(all_runs) if (run["recipe"], run["case"]) == place]
    runs = [all_runs[number] for number in numbers]
    if not runs:
        return Table(**{**outline, "published": [], "metrics": []}, rows=[])
    split = "test" if "test" in runs[0]["metrics"] else "valid"
    of_lists, measured = runs[0]["task"] in LIST_TASKS, runs[0]["metrics"][split]
    metrics = [name for name in outline["metrics"] if name in measured]
    metrics = metrics or [name for name in measured if not of_lists or name.startswith(MAIN_LIST_METRICS)]
    # Published figures are on test rows.
    published = [Published(**e) for e in outline["published"] if split == "test" and e["metrics"].keys() & metrics]
    is_inflated = any(part.get("inflated") for run in runs for part in run["breakdown"].values())
    return Table(
        **{**outline, "published": published, "metrics": metrics},
        rows=compare_rows(runs, [inputs[str(number)] for number in numbers], split, metrics),
        held_out_note=runs[0]["notes"]["held_out"],
        catalogue_note=INFLATED if is_inflated else "",
        split=split,
        of_lists=of_lists,
    )


def _markdown_blocks(title: str, tables: Sequence[Table], trials: int) -> Iterator[str]:
    yield f"# {markdown_text(title)}"
    for table in tables:
        yield f"## {markdown_text(table.heading)}"
        for printed in printed_tables(table, trials):
            yield markdown_text(printed.caption)
            yield markdown_table(printed.rows)


def _csv_rows(tables: Sequence[Table]) -> Iterator[Sequence[str | float | None]]:
    names = ["recipe", "case", "synthetic", "row", "model", "baseline", "part", "metric"]
    statistics = [column.name for column in fields(MetricSummary)]
    # `note` keeps the place that it was released in, for programs that count columns.
    note_at = statistics.index("p_holm") + 1
    yield [*names, *statistics[:note_at], "note", *statistics[note_at:]]
    for table in tables:
        for row in table.rows:
            for part, metrics in row.parts.items():
                place = (table.recipe, table.case, table.synthetic, row.label, row.model, row.baseline, part)
                for metric, summary in metrics.items():
                    values = astuple(summary)
                    yield [*place, metric, *values[:note_at], table.note_on(part), *values[note_at:]]
