"""The sections on a dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from flows.jobs.probe import ProbeJob
from flows.report.data_card import data_card
from flows.report.probe import probe_note, probe_table
from flows.report.sections import Section, Table, axis_label
from flows.runtime.errors import user_errors
from flows.runtime.request import make_request
from flows.runtime.runner import LocalRunner
from pipeline.config.schema import (
    INTERACTIONS,
    LABEL,
    PROFILE_TAGS,
    RATING,
    SAMPLED,
    SIDES,
    SPLIT,
    TAG,
    TAG_VECTORS,
    TIMESTAMP,
)
from pipeline.errors import RecmillError
from pipeline.inspection.tables import list_encoders, read_table, vector_matrix
from pipeline.progress import log
from pipeline.store.artifact import Artifact
from recmodels.data.dataset_folder import item_vectors_file, tables_to_read

# Outside these Unix seconds, of 1971 and 9999, a timestamp is only a position in a history.
MIN_DATE, MAX_DATE = 31_536_000, 253_370_764_800
MAX_PLOTTED_TAGS, MAX_LABELS = 1500, 60
ENCODER_NAMES = {"bert": "BERT", "word2vec": "Word2vec"}


def dataset_sections(dataset: Artifact, data_dir: Path) -> Iterator[Section]:
    """Yield the data card, the distributions of the rows, the probe of any item vectors, and maps of tag vectors."""
    overview, *details = (Table(title, rows) for title, rows in data_card(dataset.manifest).items())
    interactions = read_table(dataset, INTERACTIONS.file)
    yield Section("Data card", [overview, *_periods(interactions), *details])
    yield _distributions(dataset, interactions)
    if tables_to_read((), [item_vectors_file("*")], dataset.manifest["files"]):
        yield _probe(dataset, data_dir)
    if list_encoders(dataset):
        yield _tag_maps(dataset)


def _periods(rows: pl.DataFrame) -> Iterator[Table]:
    """Yield a table of each split's first and last time, if the rows have dates."""
    if TIMESTAMP not in rows.columns or not MIN_DATE <= rows.select(pl.max(TIMESTAMP).fill_null(0)).item() <= MAX_DATE:
        return
    time = pl.from_epoch(TIMESTAMP)
    periods = (
        rows.filter(pl.col(TIMESTAMP) >= MIN_DATE)
        .group_by(SPLIT)
        .agg(first=time.min(), last=time.max())
        .sort("first", SPLIT)
    )
    texts = periods.select(pl.col(SPLIT).cast(pl.String), pl.col("first", "last").dt.strftime("%Y-%m-%d %H:%M"))
    yield Table("Periods, in UTC", [["split", "first event", "last event"], *texts.rows()])


def _distributions(dataset: Artifact, rows: pl.DataFrame) -> Section:
    section = Section("Distributions")
    observed = rows.filter(~pl.col(SAMPLED)) if SAMPLED in rows.columns else rows
    # The rows of a list dataset are all positives, so only their splits tell them apart.
    target = next(name for name in (LABEL, RATING, SPLIT) if name in rows.columns)
    caption = f"All rows by their {target}, and the observed rows of each user and item, from the busiest down."
    with section.plot(caption, 3) as (targets, *side_axes):
        counts = rows[target].value_counts().sort(target)
        if target == SPLIT:
            targets.bar(list(dataset.manifest["splits"]), list(dataset.manifest["splits"].values()))
        elif counts.height <= 20:
            targets.bar([f"{value:g}" for value in counts[target]], counts["count"])
        else:
            targets.hist(rows[target].to_numpy(), bins=30)
        targets.set(xlabel=target, ylabel="rows")
        for axes, side in zip(side_axes, SIDES, strict=True):
            sizes = observed[side.idx].value_counts()["count"].sort(descending=True).to_numpy()
            ranks = np.unique(np.geomspace(1, len(sizes), 300).round().astype(int))
            axes.loglog(ranks, sizes[ranks - 1])
            axes.set(xlabel=f"{side.name}s", ylabel="rows")
            # The default writes powers as formulas.
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
    return section


def _probe(dataset: Artifact, data_dir: Path) -> Section:
    """Show the cold-item probe, which is run now unless the store has it."""
    title = "Item vectors"
    try:
        with user_errors():
            result = ProbeJob(make_request(dataset.path, data_dir=data_dir)).run(LocalRunner())
    except RecmillError as error:
        # Too few rows, or a store that may only be read, is no reason to go without the rest of the page.
        log.warning("The page has no probe of the item vectors. %s", error)
        return Section(title, introduction=f"They could not be probed. {' '.join(str(error).splitlines())}")
    return Section(title, [Table(probe_note(result), probe_table(result))], introduction=result.verdict)


def _tag_maps(dataset: Artifact) -> Section:
    section = Section("Tag vectors")
    uses = read_table(dataset, PROFILE_TAGS.file)[TAG].value_counts().sort("count", TAG, descending=[True, False])
    for encoder in list_encoders(dataset):
        tags = uses.head(MAX_PLOTTED_TAGS).join(
            read_table(dataset, TAG_VECTORS[encoder].file), on=TAG, maintain_order="left"
        )
        vectors = vector_matrix(tags)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
        left, singular, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        points = np.pad(left * singular, ((0, 0), (0, 1)))[:, :2]
        share = (singular[:2] ** 2).sum() / max((singular**2).sum(), 1e-30)
        caption = (
            f"{ENCODER_NAMES[encoder]}: the {tags.height:,} most used tags on their first two principal components, "
            f"which hold {share:.0%} of the variance. A larger dot is used more."
        )
        with section.plot(caption, height=5.5) as [axes]:
            counts = tags["count"].to_numpy()
            axes.scatter(points[:, 0], points[:, 1], s=4 + 90 * counts / counts.max(), alpha=0.4, linewidths=0)
            axes.set(xticks=[], yticks=[])
            _label_points(axes, points, tags[TAG].to_list())
    return section


def _label_points(axes: Axes, points: np.ndarray, names: list[str]) -> None:
    """Label the points in order, skipping those whose label would overlap an earlier one."""
    positions = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-30)
    label_boxes: list[tuple[float, float, float]] = []
    for (x, y), point, name in zip(positions, points, map(axis_label, names), strict=True):
        half_width = 0.004 * len(name)
        if len(label_boxes) < MAX_LABELS and all(
            abs(x - u) > half_width + w or abs(y - v) > 0.035 for u, v, w in label_boxes
        ):
            label_boxes.append((x, y, half_width))
            axes.annotate(name, point, xytext=(0, 3), textcoords="offset points", ha="center", fontsize=8)
