"""A benchmark's tables as LaTeX that needs no package, with the marks that papers use."""

import re
from collections.abc import Iterator, Sequence

from flows.jobs.benchmark.comparison import COUNTS, SIGNIFICANCE_LEVEL, MetricSummary
from flows.jobs.benchmark.tables import Table
from flows.report.markup import escape_control_characters

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "†": r"$^\dagger$"},
        # After the end of a row, these would be read as its arguments.
        **{"[": "{[}", "]": "{]}", "*": "{*}"},
    }
)
_VERDICT_MARKS = {"better": r"$^\ast$", "worse": r"$^\circ$", None: ""}


def latex_tables(title: str, tables: Sequence[Table], trials: int) -> str:
    """Write one table for each recipe and case, followed by one for each part of its breakdown."""
    floats: list[str] = []
    labels: set[str] = set()
    for table in tables:
        for part in [table.split, *table.breakdown_parts] if table.rows else []:
            words = (title, table.recipe, table.case, "" if part == table.split else part)
            label = _unique_label(words, labels)
            labels.add(label)
            caption = escape(f"{title}, on {table.heading}. {table.caption(part, trials)}")
            floats.append(_float(" ".join([caption, *_legend(table, part)]), label, table, part))
    return "\n\n".join(floats) + "\n"


def escape(text: str) -> str:
    """Escape a text, so that LaTeX prints it as it is."""
    return escape_control_characters(" ".join(text.split())).translate(_ESCAPES)


def _unique_label(words: Sequence[str], taken: set[str]) -> str:
    slugs = (re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-") for word in words)
    # A ready-made benchmark may have its recipe's name.
    label = candidate = ":".join(["tab", *dict.fromkeys(filter(None, slugs))])
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{label}:{number}"
    return candidate


def _legend(table: Table, part: str) -> Iterator[str]:
    """Yield the sentences of a caption that explain the marks."""
    yield "The best value is in bold."
    if part != table.split:
        return
    if table.of_lists and table.runs == 1:
        yield escape("After ± is the margin of the 95% confidence interval over users.")
    if table.compared_rows:
        yield (
            f"The best baseline is underlined. {_VERDICT_MARKS['better']} marks a value that is significantly better "
            f"than it, and {_VERDICT_MARKS['worse']} one that is significantly worse ($p < {SIGNIFICANCE_LEVEL}$ in a "
            f"{table.test_name} over users, with Holm's correction over the table)."
        )
    if table.failures:
        yield escape(f"These could not be run: {', '.join(table.failures)}.")
    if table.published:
        yield escape(f"The published figures were not measured here. {table.sources()}")


def _float(caption: str, label: str, table: Table, part: str) -> str:
    metrics = table.metrics_of(part)
    best_baselines = {(name, s.against) for row in table.rows for name, s in row.parts.get(part, {}).items()}
    measured = [
        [
            escape(row.label),
            *(_cell(name, row.parts[part].get(name), (name, row.label) in best_baselines) for name in metrics),
        ]
        for row in table.rows
        if part in row.parts
    ]
    blocks = [[["model", *map(escape, metrics)]], measured]
    if part == table.split and table.published:
        published = ([escape(e.label), *(escape(e.format(name)) for name in metrics)] for e in table.published)
        blocks.append([[r"\emph{Published}", *[""] * len(metrics)], *published])

    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}", rf"\label{{{label}}}", r"\smallskip"]
    lines += [rf"\begin{{tabular}}{{l{'l' * len(metrics)}}}", r"\hline"]
    for block in blocks:
        lines += [*(" & ".join(cells) + r" \\" for cells in block), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}"])


def _cell(metric: str, summary: MetricSummary | None, is_best_baseline: bool) -> str:
    if summary is None:
        return ""
    if metric in COUNTS:
        return f"{summary.mean:,.0f}"
    text = f"{summary.mean:.4f}"
    if summary.best:
        text = rf"\textbf{{{text}}}"
    if is_best_baseline:
        text = rf"\underline{{{text}}}"
    text += _VERDICT_MARKS[summary.significantly]
    # There is room for one measure of uncertainty, and the caption says which it is.
    margin = summary.high - summary.mean if summary.spread is None and summary.high is not None else summary.spread
    return text if margin is None else rf"{text} {{\tiny$\pm${margin:.4f}}}"
