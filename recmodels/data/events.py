"""What a model folder records of its dataset's events: how new they are, and which items sell best."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recmodels.data.dataset_folder import INTERACTIONS, ITEMS

BESTSELLER_DAYS = 30


def newest_learned_event(training_logs: Mapping[str, Any], dataset: Path) -> int | None:
    """Return the Unix time of the newest row that a model's served weights have learned, or None without times.

    Args:
        training_logs: The model's training.json or metrics.json, which has a key for each refit.
        dataset: The folder of the dataset that it was trained on.
    """
    rows = _read_columns(dataset, ["timestamp", "split"])
    if "timestamp" not in rows.column_names:
        return None
    if "refit" not in training_logs:
        splits = ["train", "valid"] if "refit_before_test" in training_logs else ["train"]
        rows = rows.filter(pc.field("split").isin(splits))
    newest: int | None = pc.max(rows["timestamp"]).as_py()
    return newest


def count_sales(dataset: Path) -> pa.Table:
    """Count each item's positive rows in all splits. Where the recipe has events.targets, only those count.

    Returns:
        A row for each item, with its count in `total`, and in `recent` that of the dataset's last BESTSELLER_DAYS.
        Without times, the two are the same.
    """
    rows = _read_columns(dataset, ["item_idx", "timestamp", "label", "is_target"])
    for column in {"label", "is_target"}.intersection(rows.column_names):
        rows = rows.filter(rows[column].cast(pa.bool_()))
    recent = rows
    if "timestamp" in rows.column_names and (newest := pc.max(rows["timestamp"]).as_py()) is not None:
        recent = rows.filter(pc.field("timestamp") > newest - BESTSELLER_DAYS * 86_400)
    n_items = pq.read_metadata(dataset / ITEMS).num_rows
    counts = (np.bincount(part["item_idx"].to_numpy(), minlength=n_items) for part in (recent, rows))
    return pa.table([np.arange(n_items, dtype=np.int32), *counts], ["item_idx", "recent", "total"])


def _read_columns(dataset: Path, names: Collection[str]) -> pa.Table:
    with pq.ParquetFile(dataset / INTERACTIONS) as file:
        return file.read([name for name in file.schema_arrow.names if name in names])
