"""How two datasets differ."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.recipe_file import flatten
from pipeline.schema import INTERACTIONS, ITEM_ID, LABEL, RATING, SIDES, SPLIT, USER_ID
from pipeline.store.artifact import Artifact

if TYPE_CHECKING:
    import polars as pl


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """By dotted key. None stands for a key that one of them lacks."""
    before, after = dict(flatten(old)), dict(flatten(new))
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def difference(old: Artifact, new: Artifact) -> dict[str, Any]:
    """`files` has the row counts of those whose content differs. `rows` goes by ids, since indexes shift."""
    datasets = (old, new)
    changed = changed_settings(*({name: data.hash_of(name) for name in data.manifest["files"]} for data in datasets))
    return {
        "settings": changed_settings(old.manifest["recipe"], new.manifest["recipe"]),
        "sources": changed_settings(old.manifest["sources"], new.manifest["sources"]),
        "files": {name: tuple(data.manifest["rows"].get(name) for data in datasets) for name in changed},
        "rows": {what: count for what, count in _changed_rows(old, new).items() if count} if changed else {},
    }


def _changed_rows(old: Artifact, new: Artifact) -> dict[str, int]:
    import polars as pl

    counts = {}
    for side in SIDES:
        before, after = (_read(data, side.table.file).select(side.id) for data in (old, new))
        counts[f"{side.name}s added"] = after.join(before, on=side.id, how="anti").height
        counts[f"{side.name}s removed"] = before.join(after, on=side.id, how="anti").height
    before, after = _pairs(old), _pairs(new)
    key = [USER_ID, ITEM_ID, "occurrence"]
    both = before.join(after, on=key, suffix="_new")
    return counts | {
        "interactions added": after.height - both.height,
        "interactions removed": before.height - both.height,
        "interactions in another split": both.filter(pl.col(SPLIT) != pl.col(f"{SPLIT}_new")).height,
        "interactions with another label or rating": both.filter(pl.col("target") != pl.col("target_new")).height,
    }


def _pairs(dataset: Artifact) -> "pl.DataFrame":
    import polars as pl

    rows = _read(dataset, INTERACTIONS.file)
    ids = [_read(dataset, side.table.file)[side.id].cast(pl.Categorical).gather(rows[side.idx]) for side in SIDES]
    rows = rows.select(*ids, SPLIT, target=pl.col(LABEL if LABEL in rows.columns else RATING).cast(pl.Float32))
    # A click log may repeat a pair.
    return rows.with_columns(occurrence=pl.int_range(pl.len(), dtype=pl.Int32).over(USER_ID, ITEM_ID))


def _read(dataset: Artifact, file: str) -> "pl.DataFrame":
    import polars as pl

    return pl.read_parquet(dataset.path / file, glob=False)
