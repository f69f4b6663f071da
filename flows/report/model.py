"""The sections on a model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from matplotlib.axes import Axes

from flows.report.colours import Style, assign_styles
from flows.report.explanation import Explainer
from flows.report.glossary import glossary_section
from flows.report.sections import Section, Table, axis_label
from flows.report.summary import metric_tables
from pipeline.config.schema import ITEMS, LABEL, USERS
from pipeline.sources.readers.fields import AGE_GROUPS
from pipeline.store.artifact import Artifact
from recmodels.data.dataset_folder import has_leaking_negatives
from recmodels.data.model_folder import METRICS, PREDICTIONS, read_description, read_json
from recmodels.data.serialization import load_recommender
from recmodels.evaluation.notes import with_notes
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
    style = assign_styles({name: name})[name]
    tables = [Table(note, rows) for rows, note in metric_tables(results, name)]
    glossary = glossary_section(tables[0].rows[0], [name for table in tables[1:] for name in table.rows[0]])
    if results["warnings"]:
        tables.insert(0, Table("Warnings", [[""], *([warning] for warning in results["warnings"])]))
    section = Section("Metrics, before the refit on all rows" if settings["refit"] else "Metrics", tables)
    if best := results["training"].get("best_epoch"):
        epochs = results["training"]["epochs"]
        with section.plot(f"Learning curves. Epoch {best} was kept.", 3, 2.6) as panels:
            curves = {"training loss": [epoch["train_loss"] for epoch in epochs]}
            curves |= {f"validation {metric}": [e["valid"][metric] for e in epochs] for metric in epochs[0]["valid"]}
            for axes, (title, values) in zip(panels, curves.items(), strict=False):
                _plot_over_epochs(axes, values, title, style)
                axes.axvline(best, color="grey", linestyle=":")
    with section.plot("The distribution of the errors on the test rows.", height=2.6) as [axes]:
        _plot_errors(axes, folder, style)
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
    axes.set(xlabel=f"score less {target}", ylabel="test rows")


def compare_models(section: Section, folders: Mapping[str, Path], styles: Mapping[str, Style]) -> None:
    """Plot the errors and learning curves of models, by their labels, as the tag paper's Figure 2 does."""
    caption = "The first run of each: its errors on the test rows, and its learning curve."
    with section.plot(caption, 2, 3.4, {label: styles[label] for label in folders}) as (errors, learning):
        for label, folder in folders.items():
            _plot_errors(errors, folder, styles[label])
            results = read_json(folder / METRICS)
            loss = _task_of(folder).stopping_metric
            values = [epoch["valid"][loss] for epoch in results["training"].get("epochs", [])]
            _plot_over_epochs(learning, values, f"validation {loss}", styles[label])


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
