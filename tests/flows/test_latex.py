import re

from flows.jobs.benchmark.comparison import MetricSummary, RowSummary
from flows.jobs.benchmark.latex import latex_tables
from flows.jobs.benchmark.tables import Published, Table


def row(label, mean, **statistics):
    return RowSummary(
        label, "mf", "against" not in statistics, {"test": {"auc": MetricSummary(1, mean, None, **statistics)}}
    )


def test_one_table_has_the_values_their_marks_and_a_caption_that_explains_them():
    rows = [
        row("weak", 0.5),
        row("strong", 0.7),
        row("better", 0.8, against="strong", significantly="better", best=True),
        row("unclear", 0.71, against="strong"),
        row("worse", 0.6, against="strong", significantly="worse"),
    ]
    published = [Published("Theirs", {"auc": 0.75}, "Smith & Jones", second_hand=True)]
    latex = latex_tables("My study", [Table("shop", "", False, 1, rows, published=published)], trials=0)
    assert re.findall(r"^(\w+) & (.*) \\\\$", latex, re.MULTILINE) == [
        ("model", "auc"),
        ("weak", "0.5000"),
        ("strong", r"\underline{0.7000}"),
        ("better", r"\textbf{0.8000}$^\ast$"),
        ("unclear", "0.7100"),
        ("worse", r"0.6000$^\circ$"),
        ("Theirs", r"0.75$^\dagger$"),
    ]
    [caption] = re.findall(r"\\caption\{(.*)\}\n\\label\{tab:my-study:shop\}", latex)
    for words in ("in bold", "underlined", r"$^\ast$ marks", r"$^\circ$ one", r"Theirs: Smith \& Jones", "second-hand"):
        assert words in caption


def test_labels_are_distinct_and_hold_none_of_a_users_markup():
    tables = [Table("a}%", case, False, 1, [row("mf", 0.5)]) for case in ("日", "本", "\\input{x}\x1b")]
    latex = latex_tables("A", tables, trials=0)
    assert re.findall(r"\\label\{(.*)\}", latex) == ["tab:a", "tab:a:2", "tab:a:input-x"]
    assert r"A, on a\}\%, \textbackslash{}input\{x\}\textbackslash{}x1b." in latex
