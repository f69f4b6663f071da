"""A job's result as tables, for the terminal and for the Markdown artifact of a flow run."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from flows.report.data_card import data_card
from flows.report.markup import Rows, markdown_block, markdown_table, markdown_text
from flows.runtime.results import Evaluated, Prepared, PromotionResult, Trained, Tuned
from pipeline.store.artifact import MANIFEST

POPULARITY = "popularity"
# Of the many metrics of lists, these come first or alone, at every cut-off.
MAIN_LIST_METRICS = ("ndcg", "recall")
OTHER_CUTOFFS_NOTE = "The other metrics of the same lists. metrics.json has them at every cut-off."
PARTS_NOTE = "The test rows are also split into warm and cold. A cold user or item has no training row."
GATE_NOTE = (
    "The gate gives both models the same users and histories, and a new user's first row counts as history. Its "
    "figures can therefore differ from those above."
)
_USER_SAMPLE_NOTE = "A slow model is measured on a sample of the users, unless train.catalogue_users sets their number."
PART_CAPTIONS = {
    "valid": "Validation rows.",
    "test": "Test rows.",
    "valid_catalogue": f"Validation rows, with the whole catalogue ranked. {_USER_SAMPLE_NOTE}",
    "catalogue": f"Test rows, with the whole catalogue ranked. {_USER_SAMPLE_NOTE}",
    "warm": "Test rows whose user and item have training rows.",
    "cold": "The cold test rows, whose user or item has no training row.",
    "warm_users": "Test rows whose user has training rows.",
    "cold_users": "Test rows whose user has no training row.",
    "cold_items": "Test rows whose item has no training row.",
    "among_cold_items": "Test rows whose item has no training row, in lists that hold only such items.",
}


def informative_parts(present: Collection[str]) -> list[str]:
    """Return the parts of the test rows that are worth showing. Half of a whole says nothing new without the other."""
    halves = (("warm", "cold"), ("warm_users", "cold_users", "cold_items"), ("among_cold_items",))
    return [part for parts in halves if {*parts} <= {*present} for part in parts]


def has_a_hit(metrics: Mapping[str, float]) -> bool:
    """Tell whether the lists of a part found any held-out item. The metrics of labels and ratings always count."""
    recalls = [value for name, value in metrics.items() if name.startswith("recall@")]
    return any(recalls) or not recalls


def shown_parts(results: Mapping[str, Any]) -> list[str]:
    """Return the parts of a model's test rows that are worth showing, and in which it or popularity finds anything."""
    both = (results["breakdown"], results["popularity_breakdown"])
    return [part for part in informative_parts(both[0]) if any(has_a_hit(one[part]) for one in both)]


def unfound_cold_items_note(results: Mapping[str, Any]) -> str:
    """Say what would help if no list has found a cold item, and otherwise return nothing."""
    if "cold_items" not in informative_parts(results["breakdown"]) or has_a_hit(results["breakdown"]["cold_items"]):
        return ""
    return (
        f"No list found any of the {results['breakdown']['cold_items']['rows']:,} test rows of cold items. "
        "hybrid, content and sasrec can rank such items by their attributes, or with text.enabled=true by their titles."
    )


def format_p(p: float) -> str:
    """Write a p-value."""
    return "p < 1e-10" if p < 1e-10 else f"p = {p:.2g}"


def metric_tables(results: Mapping[str, Any], model: str, brief: bool = False) -> list[tuple[Rows, str]]:
    """Set a model's metrics beside popularity's: on held-out rows, and then over the catalogue. Each has its note.

    With `brief`, lists get only their NDCG and recall.
    """
    breakdown = results["breakdown"]
    by_model = {
        model: results["metrics"] | breakdown,
        "popularity": results["popularity"] | results["popularity_breakdown"],
    }

    def table(heading: str, labels: Mapping[str, str], names: list[str]) -> Rows:
        rows = [[heading, "model", *names]]
        for part, label in labels.items():
            for name_of_model, metrics in by_model.items():
                values = (f"{metrics[part][name]:.4f}" if name in metrics[part] else "" for name in names)
                mark = " (inflated)" if metrics[part].get("inflated") else ""
                rows.append([label, name_of_model + mark, *values])
        return rows

    splits, names = list(results["metrics"]), list(results["metrics"]["valid"])
    of_test = shown_parts(results)
    if brief and "warm_users" in of_test:
        of_test = [part for part in of_test if part not in ("warm", "cold")]
    parts = {part: part for part in (*splits, *of_test)}
    legend = [PARTS_NOTE] if of_test else []
    held_out_note = " ".join(filter(None, [results["notes"]["held_out"], *legend, unfound_cold_items_note(results)]))
    if "coverage@10" in names:
        # A terminal has no room for every metric of lists at every cut-off.
        main = [name for name in names if name.startswith(MAIN_LIST_METRICS)]
        others = [name for name in names if name.endswith("@10") and name not in main]
        tables = [(table("held-out rows", parts, main), held_out_note)]
        if not brief:
            tables.append((table("held-out rows", {split: split for split in splits}, others), OTHER_CUTOFFS_NOTE))
        return tables
    tables = [(table("held-out rows", parts, names), held_out_note)]
    if "catalogue" in results["notes"]:
        labels = {
            part: split for part, split in (("valid_catalogue", "valid"), ("catalogue", "test")) if part in breakdown
        }
        names = [name for name in breakdown[[*labels][-1]] if "@" in name]
        tables.append((table("catalogue", labels, names), results["notes"]["catalogue"]))
    return tables


def trial_table(tuned: Tuned, metric: str | None = None) -> Rows:
    """List each trial's settings and validation metrics. Lists get their NDCG and recall, and the tuned `metric`."""
    names = list(tuned.metrics["valid"])
    if "coverage@10" in names:
        names = [name for name in names if name.startswith(MAIN_LIST_METRICS) or name == (metric or "").lower()]
    rows = [["trial", *tuned.settings, *(f"valid rows {name}" for name in names)]]
    for number, trial in enumerate(tuned.trials, 1):
        metrics = ("diverged" if trial.valid is None else f"{trial.valid[name]:.4f}" for name in names)
        rows.append([str(number), *map(str, trial.settings.values()), *metrics])
    return rows


def gate_table(promotion: PromotionResult) -> Rows:
    """List the gate's comparisons."""
    rows = [["the gate: against", "users", "metric", "new model", "other", "95% interval of the difference", "verdict"]]
    for found in promotion.comparisons:
        cells = ["", "", ""]
        if found["model"] is not None:
            cells = [f"{found['model']:.4f}", f"{found['other']:.4f}", f"{found['low']:+.4f} to {found['high']:+.4f}"]
        rows.append([found["against"], f"{found['users']:,}", found["metric"], *cells, found["verdict"]])
    return rows


def promotion_markdown(promotion: PromotionResult) -> str:
    """Say whether a model was promoted, and why not."""
    sentences = [*promotion.reasons, promotion.summary, *(f"Warning: {warning}" for warning in promotion.warnings)]
    table = [markdown_table(gate_table(promotion))] if promotion.comparisons else []
    return "\n\n".join([f"## Promotion: {promotion.status}", *map(markdown_text, sentences), *table])


def stages_markdown(result: Prepared | Trained | Evaluated) -> str:
    """Give a result's path and its stages."""
    stages = [[stage.name, stage.status, f"{stage.seconds:.1f}"] for stage in result.stages]
    table = markdown_table([["stage", "status", "seconds"], *stages])
    return f"## Result\n\n{markdown_block(str(result.path))}\n\n{table}"


def data_card_markdown(dataset: Path) -> str:
    """Give a dataset's data card."""
    card = data_card(json.loads((dataset / MANIFEST).read_bytes()))
    return "\n\n".join(["## Data card", *(f"### {title}\n\n{markdown_table(rows)}" for title, rows in card.items())])


def model_markdown(result: Trained | Evaluated, model: str) -> str:
    """Give a model's stages, metrics and data card."""
    tables = (f"{markdown_text(note)}\n\n{markdown_table(rows)}" for rows, note in metric_tables(vars(result), model))
    warnings = (f"Warning: {markdown_text(warning)}" for warning in result.warnings)
    return "\n\n".join([stages_markdown(result), *warnings, *tables, data_card_markdown(result.dataset)])
