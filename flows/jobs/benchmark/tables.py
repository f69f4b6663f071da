"""A benchmark's tables as data, and as the captions and cells that Markdown and the HTML report print."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from flows.jobs.benchmark.comparison import MetricSummary, RowSummary
from flows.report.markup import Rows
from recmodels.evaluation.notes import UNCOUNTED_CANDIDATES

COUNTS = ("rows", "users", "all_users")
SECOND_HAND = "†"
SPLIT_NAMES = {"valid": "Validation rows", "test": "Test rows"}

_PART_CAPTIONS = {
    "valid_catalogue": "The validation items among the whole catalogue, for all users who have any or for a sample.",
    "catalogue": "The test items among the whole catalogue, for all users who have any or for a sample.",
    "warm": "Test rows whose user and item have training rows.",
    "cold": "The other, cold test rows.",
}


@dataclass(frozen=True)
class Published:
    """The figures that others report for one row. The row need not be one that was run."""

    label: str
    metrics: dict[str, float]
    source: str
    second_hand: bool

    def format(self, metric: str) -> str:
        """Write one figure with its mark, or nothing if there is none."""
        if metric not in self.metrics:
            return ""
        return f"{self.metrics[metric]:g}{SECOND_HAND if self.second_hand else ''}"


@dataclass(frozen=True)
class Table:
    """The rows of one recipe and case. The defaults are for the folders of earlier releases."""

    recipe: str
    case: str
    synthetic: bool
    runs: int
    rows: list[RowSummary]
    held_out_note: str = UNCOUNTED_CANDIDATES
    catalogue_note: str = (
        "If the dataset has drawn negatives, they avoided the held-out positives, which inflates these."
    )
    # The split that the rows are compared on. It is "valid" if the dataset has no test rows.
    split: str = "test"
    published: list[Published] = field(default_factory=list)
    # The error of each row that could not be run, by its label.
    failures: dict[str, str] = field(default_factory=dict)
    # The warnings of the dataset's audit.
    warnings: list[str] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.recipe, self.case, "synthetic data" if self.synthetic else ""]))

    @property
    def breakdown_parts(self) -> list[str]:
        """The parts that get a printed table of their own, after that of the whole split."""
        present = {part for row in self.rows for part in row.parts}
        catalogue = "catalogue" if self.split == "test" else "valid_catalogue"
        # Warm and cold rows say nothing new unless there are both.
        return [*({catalogue} & present), *(["warm", "cold"] if {"warm", "cold"} <= present else [])]

    @property
    def compared_rows(self) -> list[RowSummary]:
        """The rows that were tested against a baseline."""
        return [row for row in self.rows if any(summary.against for summary in row.parts[self.split].values())]

    def metrics_of(self, part: str) -> list[str]:
        """Return the columns of a part."""
        return list(dict.fromkeys(metric for row in self.rows for metric in row.parts.get(part, {})))

    def note_on(self, part: str) -> str:
        """Return what must be said wherever the metrics of this part are shown."""
        return self.catalogue_note if part.endswith("catalogue") else self.held_out_note

    def caption(self, part: str, trials: int) -> str:
        """Say which rows a part's figures are measured on, and how."""
        if part != self.split:
            return f"{_PART_CAPTIONS[part]} {self.note_on(part)}".strip()
        runs = "one run" if self.runs == 1 else f"mean ± standard deviation of {self.runs} runs"
        tuning = f"each tuned with {trials} trials on its validation rows" if trials else "without tuning"
        sentences = [f"{SPLIT_NAMES[part]}, {runs}, {tuning}.", self.held_out_note]
        if part == "valid":
            sentences.append("The dataset has no test rows. Models stop and are tuned on these, which flatters them.")
        return " ".join(filter(None, sentences))

    def sources(self) -> str:
        """Say where the published figures come from."""
        labels_by_source: dict[str, list[str]] = {}
        for published in self.published:
            labels_by_source.setdefault(published.source, []).append(published.label)
        labels_by_source.pop("", None)
        sentences = [f"{', '.join(labels)}: {source.rstrip('.')}." for source, labels in labels_by_source.items()]
        if not sentences:
            sentences.append("They are on the authors' own data, split and negatives.")
        if any(published.second_hand for published in self.published):
            sentences.append(f"{SECOND_HAND} marks a figure that was read second-hand.")
        return " ".join(sentences)


@dataclass(frozen=True)
class PrintedTable:
    """A caption, and cells of text whose first row is the header."""

    caption: str
    rows: Rows
    # The row and column of the best value of each metric.
    best_cells: frozenset[tuple[int, int]] = frozenset()


def read_tables(results: Mapping[str, Any]) -> list[Table]:
    """Rebuild the tables from the contents of results.json."""
    return TypeAdapter(list[Table]).validate_python(results["tables"])


def printed_tables(table: Table, trials: int) -> Iterator[PrintedTable]:
    """Yield all that is printed of one recipe and case."""
    if table.warnings:
        yield PrintedTable("The dataset's audit warns of these.", [["warning"], *([text] for text in table.warnings)])
    if table.rows:
        yield _part_table(table, table.split, trials)
    if table.failures:
        yield PrintedTable("These rows could not be run.", [["model", "error"], *table.failures.items()])
    if table.compared_rows:
        yield _comparison_table(table)
    for part in table.breakdown_parts:
        yield _part_table(table, part, trials)


def _part_table(table: Table, part: str, trials: int) -> PrintedTable:
    metrics, rows = table.metrics_of(part), [row for row in table.rows if part in row.parts]
    published = {entry.label: entry for entry in table.published} if part == table.split else {}
    cells, best_cells = [["model", *metrics]], set()
    for row in rows:
        summaries = row.parts[part]
        best_cells |= {(len(cells), 1 + metrics.index(name)) for name in summaries if summaries[name].best}
        is_second_hand = row.label in published and published.pop(row.label).second_hand
        cells.append([row.label, *(_format_summary(name, summaries.get(name), is_second_hand) for name in metrics)])
    for entry in published.values():
        cells.append([entry.label, *(f"({entry.format(name)})" if name in entry.metrics else "" for name in metrics)])

    caption = table.caption(part, trials)
    if published or any(summary.published is not None for row in rows for summary in row.parts[part].values()):
        caption += f" In parentheses are the published figures. {table.sources()}"
    return PrintedTable(caption, cells, frozenset(best_cells))


def _comparison_table(table: Table) -> PrintedTable:
    metrics = table.metrics_of(table.split)
    caption = (
        "Each cell has the improvement of the mean over the baseline that is best in that metric, which is named, and "
        "the p-value of a two-sided Wilcoxon signed-rank test. Its pairs are users: each one's metric on their own "
        "test rows, averaged over the runs. Holm's correction is over all cells here."
    )
    body = (
        [row.label, *(_format_comparison(row.parts[table.split][name]) for name in metrics)]
        for row in table.compared_rows
    )
    return PrintedTable(caption, [["model", *metrics], *body])


def _format_summary(metric: str, summary: MetricSummary | None, is_second_hand: bool) -> str:
    if summary is None:
        return ""
    if metric in COUNTS:
        return f"{summary.mean:,.0f}"
    text = f"{summary.mean:.4f}"
    if summary.spread is not None:
        text += f" ± {summary.spread:.4f}"
    if summary.published is not None:
        text += f" ({summary.published:g}{SECOND_HAND if is_second_hand else ''})"
    return text


def _format_comparison(summary: MetricSummary) -> str:
    improvement = "" if summary.improvement is None else f"{summary.improvement:+.2%} "
    p = "p < 1e-10" if (summary.p_holm or 0) < 1e-10 else f"p = {summary.p_holm:.2g}"
    return f"{improvement}on {summary.against}, {p}"
