"""Compare two finished datasets."""

from typing import Any

import polars as pl

from pipeline.config.recipe_file import changed_settings
from pipeline.config.schema import INTERACTIONS, ITEM_ID, LABEL, RATING, ROW_ID, SIDES, SPLIT, USER_ID
from pipeline.config.task import predicts_lists
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact


def diff_datasets(old: Artifact, new: Artifact) -> dict[str, Any]:
    """Return what differs between two datasets.

    Returns:
        Under `settings` and `sources`, the old and new values that differ. Under `files`, the old and new row counts of
        the files whose content differs. Under `rows`, counts of changes, which compare ids because indexes shift.
    """
    datasets = (old, new)
    changed = changed_settings(_file_hashes(old), _file_hashes(new))
    return {
        "settings": changed_settings(old.manifest["recipe"], new.manifest["recipe"]),
        "sources": changed_settings(old.manifest["sources"], new.manifest["sources"]),
        "files": {name: tuple(data.manifest["rows"].get(name) for data in datasets) for name in changed},
        "rows": {change: count for change, count in _changed_rows(old, new).items() if count} if changed else {},
    }


def _file_hashes(dataset: Artifact) -> dict[str, str]:
    return {name: dataset.hash_of(name) for name in dataset.manifest["files"]}


def _changed_rows(old: Artifact, new: Artifact) -> dict[str, int]:
    counts = {}
    for side in SIDES:
        before, after = (read_table(data, side.table.file).select(side.id) for data in (old, new))
        counts[f"{side.name}s added"] = after.join(before, on=side.id, how="anti").height
        counts[f"{side.name}s removed"] = before.join(after, on=side.id, how="anti").height
    before, after = _interactions_by_id(old), _interactions_by_id(new)
    key = [USER_ID, ITEM_ID, "occurrence"]
    both = before.join(after, on=key, suffix="_new")
    if all(predicts_lists(data.manifest["task"]) for data in (old, new)):
        # Row ids follow each user's history.
        steps_back = pl.col(f"{ROW_ID}_new").diff().over(USER_ID) < 0
        counts["users whose items are in another order"] = both.sort(ROW_ID).filter(steps_back)[USER_ID].n_unique()
    return counts | {
        "interactions added": after.height - both.height,
        "interactions removed": before.height - both.height,
        "interactions in another split": both.filter(pl.col(SPLIT) != pl.col(f"{SPLIT}_new")).height,
        "interactions with another label or rating": both.filter(pl.col("target") != pl.col("target_new")).height,
    }


def _interactions_by_id(dataset: Artifact) -> pl.DataFrame:
    rows = read_table(dataset, INTERACTIONS.file)
    ids = [read_table(dataset, side.table.file)[side.id].cast(pl.Categorical).gather(rows[side.idx]) for side in SIDES]
    # The rows of a list dataset are all positives.
    target = next((pl.col(name) for name in (LABEL, RATING) if name in rows.columns), pl.lit(1))
    rows = rows.select(*ids, ROW_ID, SPLIT, target=target.cast(pl.Float32))
    # A click log may repeat a pair.
    return rows.with_columns(occurrence=pl.int_range(pl.len(), dtype=pl.Int32).over(USER_ID, ITEM_ID))
