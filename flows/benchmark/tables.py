"""The benchmark stage: the runs' figures as Markdown, LaTeX, CSV and JSON."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from typing import Any

from pydantic import TypeAdapter

from flows.benchmark.cells import CSV, JSON, LATEX, MARKDOWN
from flows.benchmark.comparison import Figure, RowFigures, Run, compare
from flows.markup import Rows, csv_table, latex_table, markdown_table, markdown_text
from pipeline.store.stage import BuildContext, StageReport

BENCHMARK_FORMAT_VERSION = 1
COUNTS = ("rows", "users")

PUBLISHED_NOTE = "In brackets are the published figures, which are on the authors' own data, split and negatives."
TEST_NOTE = (
    "Each cell has the improvement of the mean over the baseline that is best in that metric, which is named, and the "
    "p-value of a two-sided Wilcoxon signed-rank test. Its pairs are users: each one's metric on their own test "
    "rows, averaged over the runs. Holm's correction is over all cells here."
)


@dataclass(frozen=True)
class Table:
    recipe: str
    case: str
    synthetic: bool
    runs: int
    rows: list[RowFigures]

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.recipe, self.case, "synthetic data" * self.synthetic]))


def read_tables(results: Mapping[str, Any]) -> list[Table]:
    """From what results.json holds."""
    return TypeAdapter(list[Table]).validate_python(results["tables"])


def build(context: BuildContext, title: str, trials: int, runs: list[Run]) -> StageReport:
    tables = []
    for (recipe, case), group in itertools.groupby(enumerate(runs), lambda run: (run[1]["recipe"], run[1]["case"])):
        numbers = [number for number, _ in group]
        rows = compare([runs[number] for number in numbers], [context.inputs[str(number)] for number in numbers])
        tables.append(Table(recipe, case, runs[numbers[0]]["synthetic"], len(numbers) // len(rows), rows))

    markdown, latex = [f"# {markdown_text(title)}"], []
    for table in tables:
        markdown.append(f"## {markdown_text(table.heading)}")
        for caption, cells in sections(table, trials):
            markdown += [markdown_text(caption), markdown_table(cells)]
            latex.append(latex_table(cells, f"{title}: {table.heading}. {caption}"))
    content = {"format_version": BENCHMARK_FORMAT_VERSION, "title": title, "trials": trials}
    texts = {
        MARKDOWN: "\n\n".join(markdown) + "\n",
        LATEX: "\n\n".join(latex) + "\n",
        CSV: csv_table(_records(tables)),
        JSON: json.dumps({**content, "tables": [*map(asdict, tables)], "runs": runs}, indent=2) + "\n",
    }
    for name, text in texts.items():
        (context.out / name).write_text(text, encoding="utf-8")
    # results.json holds them.
    return {"settings": {}}


def sections(table: Table, trials: int) -> Iterator[tuple[str, Rows]]:
    rows = table.rows
    runs = "one run" if table.runs == 1 else f"mean ± standard deviation of {table.runs} runs"
    tuning = f"each tuned with {trials} trials on its validation rows" if trials else "without tuning"
    has_published = any(figure.published is not None for row in rows for figure in row.parts["test"].values())
    yield f"Test rows, {runs}, {tuning}. {PUBLISHED_NOTE * has_published}".strip(), _part(rows, "test")
    if compared := [row for row in rows if any(figure.against for figure in row.parts["test"].values())]:
        header = ["model", *compared[0].parts["test"]]
        yield TEST_NOTE, [header, *([row.label, *map(_compared, row.parts["test"].values())] for row in compared)]
    captions = {"catalogue": "The whole catalogue, ranked for a sample of users."}
    # Apart, they say nothing new unless there are both.
    if all(any(part in row.parts for row in rows) for part in ("warm", "cold")):
        captions |= {"warm": "Test rows whose user and item have training rows.", "cold": "The other, cold test rows."}
    for part, caption in captions.items():
        if having := [row for row in rows if part in row.parts]:
            yield caption, _part(having, part)


def _part(rows: Sequence[RowFigures], part: str) -> Rows:
    metrics = list(dict.fromkeys(metric for row in rows for metric in row.parts[part]))
    body = ([row.label, *(_shown(metric, row.parts[part].get(metric)) for metric in metrics)] for row in rows)
    return [["model", *metrics], *body]


def _shown(metric: str, figure: Figure | None) -> str:
    if figure is None:
        return ""
    if metric in COUNTS:
        return f"{figure.mean:,.0f}"
    spread = "" if figure.spread is None else f" ± {figure.spread:.4f}"
    return f"{figure.mean:.4f}{spread}" + ("" if figure.published is None else f" ({figure.published:g})")


def _compared(figure: Figure) -> str:
    improvement = "" if figure.improvement is None else f"{figure.improvement:+.2%} "
    p = "p < 1e-10" if (figure.p_holm or 0) < 1e-10 else f"p = {figure.p_holm:.2g}"
    return f"{improvement}on {figure.against}, {p}"


def _records(tables: Sequence[Table]) -> Iterator[Sequence[str | float | None]]:
    names = ["recipe", "case", "synthetic", "row", "model", "baseline", "part", "metric"]
    yield [*names, *(column.name for column in fields(Figure))]
    for table in tables:
        for row in table.rows:
            for part, figures in row.parts.items():
                place = (table.recipe, table.case, table.synthetic, row.label, row.model, row.baseline, part)
                for metric, figure in figures.items():
                    yield [*place, metric, *astuple(figure)]
