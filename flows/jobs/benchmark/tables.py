"""The benchmark stage: the runs' metrics as Markdown, LaTeX, CSV and JSON."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from typing import Any

from pydantic import TypeAdapter

from flows.jobs.benchmark.comparison import MetricSummary, RowSummary, Run, compare_rows
from flows.jobs.benchmark.job import CSV, JSON, LATEX, MARKDOWN
from flows.report.markup import Rows, csv_table, latex_table, markdown_table, markdown_text
from pipeline.store.stage import BuildContext, StageReport
from recmodels.evaluation.notes import INFLATED, UNCOUNTED_CANDIDATES

BENCHMARK_FORMAT_VERSION = 1
COUNTS = ("rows", "users", "all_users")

PUBLISHED_NOTE = "In brackets are the published figures, which are on the authors' own data, split and negatives."
TEST_NOTE = (
    "Each cell has the improvement of the mean over the baseline that is best in that metric, which is named, and the "
    "p-value of a two-sided Wilcoxon signed-rank test. Its pairs are users: each one's metric on their own test "
    "rows, averaged over the runs. Holm's correction is over all cells here."
)


@dataclass(frozen=True)
class Table:
    """The rows of one recipe and case."""

    recipe: str
    case: str
    synthetic: bool
    runs: int
    rows: list[RowSummary]
    # The defaults are for the tables of release 0.1.0, which recorded no notes.
    held_out_note: str = UNCOUNTED_CANDIDATES
    catalogue_note: str = (
        "If the dataset has drawn negatives, they avoided the held-out positives, which inflates these."
    )

    def note_on(self, part: str) -> str:
        """Return what must be said wherever the metrics of this part are shown."""
        return self.catalogue_note if part.endswith("catalogue") else self.held_out_note

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.recipe, self.case, "synthetic data" if self.synthetic else ""]))


def read_tables(results: Mapping[str, Any]) -> list[Table]:
    """Rebuild the tables from the contents of results.json."""
    return TypeAdapter(list[Table]).validate_python(results["tables"])


def build(context: BuildContext, title: str, trials: int, runs: list[Run]) -> StageReport:
    """Write the tables in every format."""
    tables = []
    for (recipe, case), group in itertools.groupby(enumerate(runs), lambda run: (run[1]["recipe"], run[1]["case"])):
        numbers = [number for number, _ in group]
        rows = compare_rows([runs[number] for number in numbers], [context.inputs[str(number)] for number in numbers])
        first = runs[numbers[0]]
        is_inflated = any(part.get("inflated") for number in numbers for part in runs[number]["breakdown"].values())
        notes = (first["notes"]["held_out"], INFLATED if is_inflated else "")
        tables.append(Table(recipe, case, first["synthetic"], len(numbers) // len(rows), rows, *notes))

    markdown, latex = [f"# {markdown_text(title)}"], []
    for table in tables:
        markdown.append(f"## {markdown_text(table.heading)}")
        for caption, cells in captioned_tables(table, trials):
            markdown += [markdown_text(caption), markdown_table(cells)]
            latex.append(latex_table(cells, f"{title}: {table.heading}. {caption}"))
    content = {"format_version": BENCHMARK_FORMAT_VERSION, "title": title, "trials": trials}
    texts = {
        MARKDOWN: "\n\n".join(markdown) + "\n",
        LATEX: "\n\n".join(latex) + "\n",
        CSV: csv_table(_csv_rows(tables)),
        JSON: json.dumps({**content, "tables": [*map(asdict, tables)], "runs": runs}, indent=2) + "\n",
    }
    for name, text in texts.items():
        (context.out / name).write_text(text, encoding="utf-8")
    # results.json holds them.
    return {"settings": {}}


def captioned_tables(table: Table, trials: int) -> Iterator[tuple[str, Rows]]:
    """Yield the caption and the cells of each printed table of one recipe and case."""
    rows = table.rows
    runs = "one run" if table.runs == 1 else f"mean ± standard deviation of {table.runs} runs"
    tuning = f"each tuned with {trials} trials on its validation rows" if trials else "without tuning"
    has_published = any(summary.published is not None for row in rows for summary in row.parts["test"].values())
    caption = f"Test rows, {runs}, {tuning}. {table.held_out_note} {PUBLISHED_NOTE if has_published else ''}"
    yield caption.strip(), _part_table(rows, "test")
    if compared := [row for row in rows if any(summary.against for summary in row.parts["test"].values())]:
        header = ["model", *compared[0].parts["test"]]
        yield (
            TEST_NOTE,
            [header, *([row.label, *map(_format_comparison, row.parts["test"].values())] for row in compared)],
        )
    captions = {"catalogue": "The test items among the whole catalogue, for all users who have any or for a sample."}
    # Warm and cold rows say nothing new unless there are both.
    if all(any(part in row.parts for row in rows) for part in ("warm", "cold")):
        captions |= {"warm": "Test rows whose user and item have training rows.", "cold": "The other, cold test rows."}
    for part, caption in captions.items():
        if having := [row for row in rows if part in row.parts]:
            yield f"{caption} {table.note_on(part)}".strip(), _part_table(having, part)


def _part_table(rows: Sequence[RowSummary], part: str) -> Rows:
    metrics = list(dict.fromkeys(metric for row in rows for metric in row.parts[part]))
    body = ([row.label, *(_format_summary(metric, row.parts[part].get(metric)) for metric in metrics)] for row in rows)
    return [["model", *metrics], *body]


def _format_summary(metric: str, summary: MetricSummary | None) -> str:
    if summary is None:
        return ""
    if metric in COUNTS:
        return f"{summary.mean:,.0f}"
    spread = "" if summary.spread is None else f" ± {summary.spread:.4f}"
    return f"{summary.mean:.4f}{spread}" + ("" if summary.published is None else f" ({summary.published:g})")


def _format_comparison(summary: MetricSummary) -> str:
    improvement = "" if summary.improvement is None else f"{summary.improvement:+.2%} "
    p = "p < 1e-10" if (summary.p_holm or 0) < 1e-10 else f"p = {summary.p_holm:.2g}"
    return f"{improvement}on {summary.against}, {p}"


def _csv_rows(tables: Sequence[Table]) -> Iterator[Sequence[str | float | None]]:
    names = ["recipe", "case", "synthetic", "row", "model", "baseline", "part", "metric"]
    yield [*names, *(column.name for column in fields(MetricSummary)), "note"]
    for table in tables:
        for row in table.rows:
            for part, metrics in row.parts.items():
                place = (table.recipe, table.case, table.synthetic, row.label, row.model, row.baseline, part)
                for metric, summary in metrics.items():
                    yield [*place, metric, *astuple(summary), table.note_on(part)]
