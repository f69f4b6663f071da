"""What a model folder records of its dataset's events: how new they are, and which items sell best."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recmodels.data.dataset_folder import INTERACTIONS, ITEMS
from recmodels.data.tables import count_rows, read_chunks

BESTSELLER_DAYS = 30
ROWS_PER_CHUNK = 1 << 20


def newest_learned_event(training_logs: Mapping[str, Any], dataset: Path) -> int | None:
    """Return the Unix time of the newest row that a model's served weights have learned, or None without times.

    Args:
        training_logs: The model's training.json or metrics.json, which has a key for each refit.
        dataset: The folder of the dataset that it was trained on.
    """
    chunks = _read_columns(dataset, ["timestamp", "split"])
    if "refit" in training_logs:
        return _newest(chunks)
    splits = ["train", "valid"] if "refit_before_test" in training_logs else ["train"]
    return _newest(rows.filter(pc.field("split").isin(splits)) for rows in chunks)


def count_sales(dataset: Path) -> pa.Table:
    """Count each item's positive rows in all splits. Where the recipe has events.targets, only those count.

    Returns:
        A row for each item, with its count in `total`, and in `recent` that of the dataset's last BESTSELLER_DAYS.
        Without times, the two are the same.
    """
    n_items, newest = count_rows(dataset / ITEMS), _newest(_sales(dataset))
    counts = np.zeros((2, n_items), np.int64)
    for rows in _sales(dataset):
        recent = rows if newest is None else rows.filter(pc.field("timestamp") > newest - BESTSELLER_DAYS * 86_400)
        counts += [np.bincount(part["item_idx"].to_numpy(), minlength=n_items) for part in (recent, rows)]
    return pa.table([np.arange(n_items, dtype=np.int32), *counts], ["item_idx", "recent", "total"])


def _sales(dataset: Path) -> Iterator[pa.Table]:
    for rows in _read_columns(dataset, ["item_idx", "timestamp", "label", "is_target"]):
        for column in {"label", "is_target"}.intersection(rows.column_names):
            rows = rows.filter(rows[column].cast(pa.bool_()))
        yield rows


def _newest(chunks: Iterable[pa.Table]) -> int | None:
    times = (pc.max(rows["timestamp"]).as_py() for rows in chunks if "timestamp" in rows.column_names)
    return max((time for time in times if time is not None), default=None)


def _read_columns(dataset: Path, names: list[str]) -> Iterator[pa.Table]:
    return read_chunks(dataset / INTERACTIONS, ROWS_PER_CHUNK, names)
