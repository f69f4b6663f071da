"""The sections on a model."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from flows.report.parts import Section, Table, label, legend
from flows.result import metric_tables
from pipeline.config.schema import ITEMS, LABEL, RATING, USERS
from pipeline.sources.readers.fields import AGE_GROUPS
from pipeline.store.artifact import Artifact
from recmodels.evaluation.metrics import LOSS

MOST_VALUES = 30
MATCHING_NOTE = "A match is an input to the network, and a high one need not mean a liking."


def model_sections(folder: Path, dataset: Artifact | None) -> Iterator[Section]:
    description, results = (json.loads((folder / name).read_bytes()) for name in ("model.json", "metrics.json"))
    name, settings = description["model"], description["settings"]
    tables = [*map(Table, ("Held-out rows", "The whole catalogue"), metric_tables(results, name))]
    section = Section("Metrics, before the refit on all rows" if settings["refit"] else "Metrics", tables)
    if epochs := results["training"].get("epochs"):
        best = results["training"]["best_epoch"]
        with section.plot(f"Learning curves. Epoch {best} was kept.", 3, 2.6) as panels:
            curves = {"training loss": [epoch["train_loss"] for epoch in epochs]}
            curves |= {f"validation {metric}": [e["valid"][metric] for e in epochs] for metric in epochs[0]["valid"]}
            for axes, (title, values) in zip(panels, curves.items(), strict=False):
                _over_epochs(axes, values, title)
                axes.axvline(best, color="grey", linestyle=":")
    with section.plot("The distribution of the errors on the test rows.", height=2.6) as [axes]:
        draw_errors(axes, folder)
    yield section
    if name == "gmcf" and settings["cross"] == "bi" and dataset:
        yield from _heat_maps(folder, dataset)
    chosen = {"seed": description["seed"], **settings, "trained on": results["training"]["device"]}
    yield Section(
        "Settings", [Table(name, [["setting", "value"], *([key, str(value)] for key, value in chosen.items())])]
    )


def draw_errors(axes: Axes, folder: Path) -> None:
    rows = pl.read_parquet(folder / "predictions.parquet", glob=False)
    target = LABEL if LABEL in rows.columns else RATING
    errors = (rows["score"] - rows[target]).to_numpy()
    reach = 1 if target == LABEL else max(1, np.ceil(np.abs(errors).max()))
    counts, edges = np.histogram(errors, bins=41, range=(-reach, reach))
    axes.plot((edges[1:] + edges[:-1]) / 2, counts, drawstyle="steps-mid")
    axes.set(xlabel=f"score less {target}", ylabel="test rows")


def compared(section: Section, folders: Mapping[str, Path], caption: str) -> None:
    """The tag paper's Figure 2, for models by their labels."""
    with section.plot(caption, 2, 3.4) as (errors, learning):
        for folder in folders.values():
            draw_errors(errors, folder)
            results = json.loads((folder / "metrics.json").read_bytes())
            loss = next(metric for metric in LOSS.values() if metric in results["metrics"]["valid"])
            values = [epoch["valid"][loss] for epoch in results["training"].get("epochs", [])]
            _over_epochs(learning, values, f"validation {loss}")
        legend(errors, list(folders))


def _over_epochs(axes: Axes, values: list[float], title: str) -> None:
    axes.plot(range(1, len(values) + 1), values, marker=".")
    axes.set(xlabel="epoch", ylabel=title)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _heat_maps(folder: Path, dataset: Artifact) -> Iterator[Section]:
    """GMCF's Figure 5. Where there is no age or genre, another field with few values stands in."""
    from flows.explain import Explainer
    from recmodels.data.model_folder import load_model

    explainer = Explainer(load_model(folder), dataset)
    shown: list[tuple[str, list[str], Any]] = []
    for side, preferred in ((USERS, "age"), (ITEMS, "genre")):
        fields = {
            field: found for field, found in explainer.values_of(side).items() if 2 <= len(found[0]) <= MOST_VALUES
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
    caption = "The cosines of a field's embeddings" + ", and the node matching of the two fields" * (len(shown) == 2)
    with section.plot(
        f"{caption}. Red is above zero. {MATCHING_NOTE * (len(shown) == 2)}", 2 * len(shown) - 1, 4
    ) as panels:
        for axes, (field, values, vectors) in zip(panels, shown, strict=False):
            unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            _heat_map(axes, unit @ unit.T, values, values, field)
        if len(shown) == 2:
            (user_field, of_users, users), (item_field, of_items, items) = shown
            _heat_map(panels[2], items @ users.T, of_items, of_users, f"{item_field} by {user_field}")
    yield section


def _heat_map(axes: Axes, grid: Any, rows: list[str], columns: list[str], title: str) -> None:
    reach = np.abs(grid).max()
    cells = axes.pcolormesh(grid, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set_xticks(np.arange(len(columns)) + 0.5, map(label, columns), rotation=90)
    axes.set_yticks(np.arange(len(rows)) + 0.5, map(label, rows))
    axes.invert_yaxis()
    axes.set_title(label(title))
    axes.figure.colorbar(cells, ax=axes, aspect=30)
