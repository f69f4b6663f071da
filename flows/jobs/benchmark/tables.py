"""A benchmark's tables as data, and as the captions and cells that Markdown and the HTML report print."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from flows.jobs.benchmark.comparison import COUNTS, MetricSummary, RowSummary
from flows.report.markup import Rows
from flows.report.summary import PART_CAPTIONS, format_p, has_a_hit, informative_parts
from recmodels.evaluation.list_metrics import LIST_METRICS
from recmodels.evaluation.notes import SAMPLED_CANDIDATES, UNCOUNTED_CANDIDATES

SECOND_HAND = "†"
SPLIT_NAMES = {"valid": "Validation rows", "test": "Test rows"}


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
    # Whether the task is `ranking` or `next-item`.
    of_lists: bool = False
    # The metrics that are printed and tested, which are all if there is none here.
    metrics: list[str] = field(default_factory=list)
    tuning_metric: str | None = None
    published: list[Published] = field(default_factory=list)
    # The error of each row that could not be run, by its label.
    failures: dict[str, str] = field(default_factory=dict)
    # The warnings of the dataset's audit.
    warnings: list[str] = field(default_factory=list)
    # The dataset's size, the seeds and the settings that the caller changed, in sentences.
    setup: str = ""

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.recipe, self.case, "synthetic data" if self.synthetic else ""]))

    @property
    def breakdown_parts(self) -> list[str]:
        """The parts that get a printed table of their own, after that of the whole split."""
        present = {part for row in self.rows for part in row.parts}
        catalogue = "catalogue" if self.split == "test" else "valid_catalogue"
        return [*({catalogue} & present), *filter(self._has_a_hit, informative_parts(present))]

    def _has_a_hit(self, part: str) -> bool:
        """Tell whether any row finds anything in a part. Models of ids would print only zeros for cold items."""
        return any(has_a_hit({name: one.mean for name, one in row.parts.get(part, {}).items()}) for row in self.rows)

    @property
    def other_metrics(self) -> list[str]:
        """The kinds of list metric that were not chosen, at the cut-off of the first that was."""
        if not self.of_lists:
            return []
        kinds, cutoff = {name.partition("@")[0] for name in self.metrics}, self.metrics[0].partition("@")[2]
        return [f"{kind}@{cutoff}" for kind in LIST_METRICS if kind not in kinds]

    @property
    def test_name(self) -> str:
        return "two-sided paired t-test" if self.of_lists else "two-sided Wilcoxon signed-rank test"

    @property
    def compared_rows(self) -> list[RowSummary]:
        """The rows that were tested against a baseline."""
        return [row for row in self.rows if any(summary.against for summary in row.parts[self.split].values())]

    def metrics_of(self, part: str) -> list[str]:
        """Return the columns of a part."""
        present = dict.fromkeys(metric for row in self.rows for metric in row.parts.get(part, {}))
        if not self.metrics or part.endswith("catalogue"):
            return list(present)
        return [name for name in (*COUNTS, *self.metrics) if name in present]

    def note_on(self, part: str) -> str:
        """Return what must be said wherever the metrics of this part are shown."""
        if part.endswith("catalogue"):
            return self.catalogue_note
        if part in SPLIT_NAMES or self.of_lists:
            return self.held_out_note
        # The note's figures are those of the whole split, and would be wrong for a part of it.
        is_sampled = self.held_out_note.startswith(SAMPLED_CANDIDATES)
        return f"{SAMPLED_CANDIDATES}. {UNCOUNTED_CANDIDATES}" if is_sampled else UNCOUNTED_CANDIDATES

    def caption(self, part: str, trials: int) -> str:
        """Say which rows a part's figures are measured on, and how."""
        if part != self.split:
            # The note on lists counts the users of the whole split.
            return f"{PART_CAPTIONS[part]} {'' if self.of_lists else self.note_on(part)}".strip()
        runs = "one run" if self.runs == 1 else f"mean ± standard deviation of {self.runs} runs"
        goal = f" for {self.tuning_metric}" if self.tuning_metric else ""
        tuning = f"each tuned with {trials} trials{goal} on its validation rows" if trials else "without tuning"
        sentences = [f"{SPLIT_NAMES[part]}, {runs}, {tuning}.", self.setup, self.held_out_note]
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
        yield PrintedTable(
            "The dataset's audit has these warnings.", [["warning"], *([text] for text in table.warnings)]
        )
    if table.rows:
        yield _main_table(table, trials)
    if table.failures:
        yield PrintedTable("These rows could not be run.", [["model", "error"], *table.failures.items()])
    if table.compared_rows:
        yield _comparison_table(table)
    if chosen := [[row.label, _format_settings(settings)] for row in table.rows for settings in row.tuned]:
        yield PrintedTable("Tuning chose these settings, with a line for each run.", [["model", "settings"], *chosen])
    if table.other_metrics:
        caption = "The other metrics of the same lists. results.csv has them at every cut-off."
        yield _summary_table(caption, table.rows, table.split, table.other_metrics)
    for part in table.breakdown_parts:
        yield _summary_table(table.caption(part, trials), table.rows, part, table.metrics_of(part))


def _main_table(table: Table, trials: int) -> PrintedTable:
    """Give the chosen metrics with their intervals and the published figures."""
    metrics, caption = table.metrics_of(table.split), table.caption(table.split, trials)
    summaries = [row.parts[table.split][name] for row in table.rows for name in metrics]
    if any(summary.low is not None for summary in summaries):
        caption += " In brackets is the 95% confidence interval over users."
    if table.published or any(summary.published is not None for summary in summaries):
        caption += f" In parentheses are the published figures. {table.sources()}"

    printed = _summary_table(caption, table.rows, table.split, metrics)
    cells = [list(line) for line in printed.rows]
    second_hand = {entry.label for entry in table.published if entry.second_hand}
    for row, line in zip(table.rows, cells[1:], strict=True):
        for column, name in enumerate(metrics, 1):
            summary = row.parts[table.split][name]
            if summary.low is not None:
                line[column] += f" [{summary.low:.4f}, {summary.high:.4f}]"
            if summary.published is not None:
                line[column] += f" ({summary.published:g}{SECOND_HAND if row.label in second_hand else ''})"
    for entry in table.published:
        if all(entry.label != row.label for row in table.rows):
            cells.append([entry.label, *(f"({entry.format(n)})" if n in entry.metrics else "" for n in metrics)])
    return replace(printed, rows=cells)


def _summary_table(caption: str, rows: Sequence[RowSummary], part: str, metrics: Sequence[str]) -> PrintedTable:
    cells, best_cells = [["model", *metrics]], set()
    for row in (row for row in rows if part in row.parts):
        summaries = [row.parts[part].get(name) for name in metrics]
        best_cells |= {(len(cells), column) for column, summary in enumerate(summaries, 1) if summary and summary.best}
        cells.append([row.label, *map(_format_summary, metrics, summaries)])
    return PrintedTable(caption, cells, frozenset(best_cells))


def _comparison_table(table: Table) -> PrintedTable:
    metrics = table.metrics_of(table.split)
    caption = (
        "Each cell has the improvement of the mean over the baseline that is best in that metric, which is named, and "
        f"the p-value of a {table.test_name}. The test compares each user's metric on their own "
        f"{SPLIT_NAMES[table.split].lower()}, averaged over the runs. Holm's correction is over all cells here."
    )
    body = (
        [row.label, *(_format_comparison(row.parts[table.split][name]) for name in metrics)]
        for row in table.compared_rows
    )
    return PrintedTable(caption, [["model", *metrics], *body])


def _format_summary(metric: str, summary: MetricSummary | None) -> str:
    if summary is None:
        return ""
    if metric in COUNTS:
        return f"{summary.mean:,.0f}"
    return f"{summary.mean:.4f}" + ("" if summary.spread is None else f" ± {summary.spread:.4f}")


def _format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _format_comparison(summary: MetricSummary) -> str:
    improvement = "" if summary.improvement is None else f"{summary.improvement:+.2%} "
    p = "" if summary.p_holm is None else f", {format_p(summary.p_holm)}"
    return f"{improvement}vs {summary.against}{p}"
