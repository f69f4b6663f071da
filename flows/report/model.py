"""The sections on a model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from matplotlib.axes import Axes

from flows.report.colours import Style, assign_styles
from flows.report.examples import example_sections, most_listed_sections
from flows.report.explanation import Explainer
from flows.report.glossary import glossary_section
from flows.report.list_metrics import list_metric_tables, summary_section
from flows.report.sections import Section, Table, axis_label
from flows.report.summary import POPULARITY, metric_tables
from pipeline.config.schema import ITEMS, LABEL, USERS
from pipeline.sources.readers.fields import AGE_GROUPS
from pipeline.store.artifact import Artifact
from recmodels.data.dataset_folder import has_leaking_negatives
from recmodels.data.model_folder import METRICS, PREDICTIONS, read_description, read_json
from recmodels.data.serialization import load_recommender
from recmodels.evaluation.notes import with_notes
from recmodels.recommender import LIST_TASKS
from recmodels.tasks import Task, find_task

MAX_FIELD_VALUES = 30
MATCHING_NOTE = "A match is an input to the network, and a high one need not mean a liking."


def model_sections(folder: Path, dataset: Artifact | None) -> Iterator[Section]:
    """Yield the sections on a model's metrics, training and settings."""
    description = read_description(folder)
    # Release 0.1.0 recorded no notes, and all negatives that it drew leak.
    may_leak = has_leaking_negatives(dataset.manifest) if dataset else _task_of(folder).target_column == LABEL
    results = with_notes(read_json(folder / METRICS), may_leak)
    name, settings = description["model"], description["settings"]
    of_lists = _task_of(folder).name in LIST_TASKS
    baseline = f"{POPULARITY} (baseline)" if name == POPULARITY else POPULARITY
    styles = assign_styles({name: name, baseline: POPULARITY})
    title = "Metrics, before the refit on all rows" if settings["refit"] else "Metrics"
    section = Section(title, introduction=results["notes"]["held_out"] if of_lists else "")
    first = summary_section(results, {label: styles[label] for label in (name, baseline)}) if of_lists else section
    if results["warnings"]:
        first.tables.append(Table("Warnings", [[""], *([warning] for warning in results["warnings"])]))
    if of_lists:
        yield first
        if dataset:
            yield from example_sections("Example lists", {name: folder}, dataset)
            yield from most_listed_sections(folder, dataset)
        section.tables.extend(list_metric_tables(results, [name, baseline]))
        glossary = glossary_section([], results["metrics"]["valid"])
    else:
        tables = [Table(note, rows) for rows, note in metric_tables(results, name)]
        section.tables.extend(tables)
        glossary = glossary_section(tables[0].rows[0], [metric for table in tables[1:] for metric in table.rows[0]])
    _plot_learning_curves(section, folder, styles[name])
    if _has_errors(folder):
        with section.plot("The distribution of the errors on the test rows.", height=2.6) as [axes]:
            _plot_errors(axes, folder, styles[name])
    yield section
    yield glossary
    if name == "gmcf" and settings["cross"] == "bi" and dataset:
        yield from _heat_maps(folder, dataset)
    chosen = {"seed": description["seed"], **settings, "trained on": results["training"]["device"]}
    yield Section(
        "Settings", [Table(name, [["setting", "value"], *([key, str(value)] for key, value in chosen.items())])]
    )


def _plot_errors(axes: Axes, folder: Path, style: Style) -> None:
    rows = pl.read_parquet(folder / PREDICTIONS, glob=False)
    target = _task_of(folder).target_column
    errors = (rows["score"] - rows[target]).to_numpy()
    limit = max(1, np.ceil(np.abs(errors).max()))
    counts, edges = np.histogram(errors, bins=41, range=(-limit, limit))
    axes.plot((edges[1:] + edges[:-1]) / 2, counts, drawstyle="steps-mid", markevery=5, markersize=4, **style)
    axes.set(xlabel=f"score minus {target}", ylabel="test rows")


def compare_models(section: Section, folders: Mapping[str, Path], styles: Mapping[str, Style]) -> None:
    """Plot the errors and learning curves of models, by their labels, as the tag paper's Figure 2 does."""
    with_errors = [label for label, folder in folders.items() if _has_errors(folder)]
    curves = {label: epochs for label, folder in folders.items() if (epochs := _training_of(folder).get("epochs"))}
    shown = [*["its errors on the test rows"] * bool(with_errors), *["its learning curve"] * bool(curves)]
    if not shown:
        return
    legend = {label: styles[label] for label in folders if label in with_errors or label in curves}
    with section.plot(f"The first run of each: {', and '.join(shown)}.", len(shown), 3.4, legend) as panels:
        for label in with_errors:
            _plot_errors(panels[0], folders[label], styles[label])
        for label, epochs in curves.items():
            metric = _task_of(folders[label]).stopping_metric
            values = [epoch["valid"][metric] for epoch in epochs]
            _plot_over_epochs(panels[-1], values, f"validation {metric}", styles[label])


def _plot_learning_curves(section: Section, folder: Path, style: Style) -> None:
    if not (training := _training_of(folder)):
        return
    epochs, best = training["epochs"], training["best_epoch"]
    # There is room for two metrics, which should differ in more than their cut-off.
    by_kind = {name.partition("@")[0]: name for name in reversed(epochs[0]["valid"])}
    metrics = [name for name in epochs[0]["valid"] if name in by_kind.values()][:2]
    curves = {"training loss": [epoch["train_loss"] for epoch in epochs]}
    curves |= {f"validation {metric}": [epoch["valid"][metric] for epoch in epochs] for metric in metrics}
    with section.plot(f"Learning curves. Epoch {best} was kept.", len(curves), 2.6) as panels:
        for axes, (title, values) in zip(panels, curves.items(), strict=True):
            _plot_over_epochs(axes, values, title, style)
            axes.axvline(best, color="black", linestyle=":", linewidth=1)


def _training_of(folder: Path) -> dict[str, Any]:
    """Return the training log if it has a trainer's epochs, and otherwise nothing."""
    training: dict[str, Any] = read_json(folder / METRICS)["training"]
    return training if training.get("best_epoch") else {}


def _has_errors(folder: Path) -> bool:
    """Tell whether a model has predicted the labels or ratings of test rows."""
    return _task_of(folder).name not in LIST_TASKS and "test" in read_json(folder / METRICS)["metrics"]


def _task_of(folder: Path) -> Task:
    return find_task(read_description(folder)["features"]["task"])


def _plot_over_epochs(axes: Axes, values: list[float], title: str, style: Style) -> None:
    axes.plot(range(1, len(values) + 1), values, markersize=4, **style)
    axes.set(xlabel="epoch", ylabel=title)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _heat_maps(folder: Path, dataset: Artifact) -> Iterator[Section]:
    """Draw GMCF's Figure 5. Where there is no age or genre, another field with few values is shown."""
    explainer = Explainer(load_recommender(folder, torch.device("cpu")), dataset)
    shown: list[tuple[str, list[str], Any]] = []
    for side, preferred in ((USERS, "age"), (ITEMS, "genre")):
        fields = {
            field: found
            for field, found in explainer.vectors_by_field(side).items()
            if 2 <= len(found[0]) <= MAX_FIELD_VALUES
        }
        if field := preferred if preferred in fields else next(iter(fields), None):
            values, vectors = fields[field]
            groups = list(AGE_GROUPS.values())
            order = sorted(
                range(len(values)), key=lambda at: (groups.index(values[at]) if values[at] in groups else 0, values[at])
            )
            shown.append((field, [values[at] for at in order], vectors[order]))
    if not shown:
        return
    section = Section("What GMCF learned of the attributes")
    caption = "The cosines of a field's embeddings. Red is above zero."
    if len(shown) == 2:
        caption += f" The last panel is the node matching of the two fields. {MATCHING_NOTE}"
    with section.plot(caption, 2 * len(shown) - 1, 4) as panels:
        for axes, (field, values, vectors) in zip(panels, shown, strict=False):
            unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            _heat_map(axes, unit @ unit.T, values, values, field)
        if len(shown) == 2:
            (user_field, of_users, users), (item_field, of_items, items) = shown
            _heat_map(panels[2], items @ users.T, of_items, of_users, f"{item_field} by {user_field}")
    yield section


def _heat_map(axes: Axes, grid: Any, rows: list[str], columns: list[str], title: str) -> None:
    limit = np.abs(grid).max()
    cells = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.set_xticks(np.arange(len(columns)) + 0.5, map(axis_label, columns), rotation=90)
    axes.set_yticks(np.arange(len(rows)) + 0.5, map(axis_label, rows))
    axes.invert_yaxis()
    axes.set_title(axis_label(title))
    axes.figure.colorbar(cells, ax=axes, aspect=30)
