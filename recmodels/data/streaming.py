"""A dataset whose training rows stay on disk, and are read in chunks of whole users."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from recmodels.data.dataset import (
    SPLITS,
    Dataset,
    Interactions,
    ItemTotals,
    check_split,
    expects_test_rows,
    join_for_refit,
    load_features,
    read_checked_manifest,
    split_rows,
    target_unit,
)
from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, USERS, has_leaking_negatives
from recmodels.data.tables import count_rows, read_chunks
from recmodels.errors import ModelError
from recmodels.settings import Settings
from recmodels.tasks import Task, find_task

# About this many rows are read, and shuffled, at a time.
BUFFER_ROWS = 1 << 20
# Models are validated and evaluated on as many users as have this many rows in all splits.
SAMPLE_ROWS = 2_000_000
# The step of a rating scale is found among this many of its lowest levels. A scale with more has next to no step.
MAX_LEVELS = 10_000


@dataclass(frozen=True)
class TrainingStream:
    """The rows of a dataset folder that a model is trained on."""

    folder: Path
    task: Task
    # In a refit, they include held-out splits.
    splits: tuple[str, ...]
    buffer_rows: int

    def chunks(self) -> Iterator[Interactions]:
        """Yield the rows in the order of their users, without their times. No chunk is empty."""
        columns = ("row_id", "user_idx", "item_idx", "split", "repeat", "sampled", self.task.target_column)
        n_items = count_rows(self.folder / ITEMS)
        for table in read_user_chunks(self.folder, self.buffer_rows, columns):
            parts = [split_rows(table, name, self.task) for name in self.splits]
            if rows := parts[0] if len(parts) == 1 else join_for_refit(parts, self.task, n_items):
                yield rows


@dataclass(frozen=True, kw_only=True)
class StreamedDataset(Dataset):
    """A dataset whose `splits` hold only a sample of the users, with all their rows, for validation and evaluation.

    Its features, its item totals and its `stream` are those of all training rows.
    """

    stream: TrainingStream
    totals: ItemTotals
    # The size of the sample, and the number of users with a held-out row, among whom it was drawn.
    n_sampled_users: int
    n_held_out_users: int

    def item_totals(self) -> ItemTotals:
        return self.totals

    def _trained_on(self, splits: Iterable[str]) -> Self:
        stream = replace(self.stream, splits=tuple(splits))
        statistics, totals = _summarise(stream)
        sample = join_for_refit([self.splits[name] for name in stream.splits], stream.task, self.features.n_items)
        features = replace(self.features, **statistics)
        return replace(self, features=features, splits={"train": sample}, stream=stream, totals=totals)


def open_streamed_dataset(folder: Path, settings: Settings) -> StreamedDataset:
    """Do what `load_dataset` does, in memory that does not grow with the number of rows."""
    manifest = read_checked_manifest(folder, settings)
    task = find_task(manifest["task"])
    is_sampled, n_held_out_users, present = _sample_users(folder)
    names = [name for name in SPLITS if name != "test" or name in present or expects_test_rows(manifest)]
    for name in names:
        if name not in present:
            check_split(torch.zeros(0), name, task)
    splits = _read_rows_of_users(folder, is_sampled, names, task)
    for name in names[1:]:
        if not splits[name]:
            raise ModelError(
                f"So few users have {name} rows that a sample of {is_sampled.sum():,} users has none.\n"
                "Give that split a larger share, or load all rows by raising train.stream_above."
            )
        task.check_targets(splits[name].target, name)
    stream = TrainingStream(folder, task, ("train",), BUFFER_ROWS)
    statistics, totals = _summarise(stream)
    task.check_targets(torch.tensor([statistics["target_min"], statistics["target_max"]]), "train")
    # Arrow would keep the chunks' memory, which torch cannot reuse.
    pa.default_memory_pool().release_unused()
    return StreamedDataset(
        load_features(folder, manifest, settings, statistics),
        splits,
        has_leaking_negatives(manifest),
        stream=stream,
        totals=totals,
        n_sampled_users=int(is_sampled.sum()),
        n_held_out_users=n_held_out_users,
    )


def read_user_chunks(folder: Path, n_rows: int, columns: Collection[str] | None = None) -> Iterator[pa.Table]:
    """Read a dataset's interactions in tables of about `n_rows` rows, each with all the rows of its users."""
    unfinished: list[pa.Table] = []
    for chunk in read_chunks(folder / INTERACTIONS, n_rows, columns):
        table = pa.concat_tables([*unfinished, chunk])
        users = table["user_idx"].to_numpy()
        if (users[1:] < users[:-1]).any():
            raise ModelError(
                f"{folder / INTERACTIONS} is not in the order of its users, so it cannot be streamed.\n"
                "Sort it by user_idx, or load all rows by raising stream_above."
            )
        # The last user's rows may go on in the next chunk.
        n_finished = int(users.searchsorted(users[-1]))
        unfinished = [table.slice(n_finished)]
        if n_finished:
            yield table.slice(0, n_finished)
    yield from unfinished


def _sample_users(folder: Path) -> tuple[NDArray[np.bool_], int, set[str]]:
    """Draw users who have a held-out row. The sample is the same for every model and seed.

    Returns:
        A (users,) mask of the sample, the number of users that it was drawn from, and the splits that have any rows.
    """
    n_rows = np.zeros(count_rows(folder / USERS), np.int64)
    is_held_out, present = np.zeros(len(n_rows), np.bool_), set()
    for table in read_chunks(folder / INTERACTIONS, BUFFER_ROWS, ["user_idx", "split"]):
        users = table["user_idx"].to_numpy()
        np.add.at(n_rows, users, 1)
        is_held_out[users[pc.not_equal(table["split"], "train").to_numpy()]] = True
        present.update(pc.unique(table["split"]).to_pylist())
    candidates = np.random.default_rng(0).permutation(np.flatnonzero(is_held_out))
    rows_before = n_rows[candidates].cumsum() - n_rows[candidates]
    is_sampled = np.zeros_like(is_held_out)
    is_sampled[candidates[rows_before < SAMPLE_ROWS]] = True
    return is_sampled, len(candidates), present


def _read_rows_of_users(
    folder: Path, is_wanted: NDArray[np.bool_], splits: Iterable[str], task: Task
) -> dict[str, Interactions]:
    chunks = read_chunks(folder / INTERACTIONS, BUFFER_ROWS)
    rows = pa.concat_tables([table.filter(is_wanted[table["user_idx"].to_numpy()]) for table in chunks])
    return {name: split_rows(rows, name, task) for name in splits}


def _summarise(stream: TrainingStream) -> tuple[dict[str, Any], ItemTotals]:
    """Return the fields of `Features` that describe the training rows, and the rows' totals for each item."""
    n_items, levels, moments, totals = count_rows(stream.folder / ITEMS), np.zeros(0), [], None
    for rows in stream.chunks():
        targets = rows.target.numpy().astype(np.float64)
        moments.append((len(targets), targets.mean(), targets.var(), targets.max()))
        levels = np.union1d(levels, targets)[:MAX_LEVELS]
        totals = totals + rows.item_totals(n_items) if totals else rows.item_totals(n_items)
    assert totals
    counts, means, variances, maxima = np.array(moments).T
    mean = np.average(means, weights=counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))
    statistics = {
        "n_train": int(counts.sum()),
        "target_mean": float(mean),
        "target_min": float(levels[0]),
        "target_max": float(maxima.max()),
        "target_unit": target_unit(levels, float(deviation)),
    }
    return statistics, totals
