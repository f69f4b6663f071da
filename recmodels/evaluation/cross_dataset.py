"""The held-out rows of a dataset that a model was not trained on, translated to that model's indexes."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, Features, Interactions, load_dataset
from recmodels.data.histories import NO_TIME
from recmodels.data.tables import index_in, read_table
from recmodels.errors import ModelError
from recmodels.progress import log
from recmodels.settings import Settings

# These splits are not measured, and only add to the users' histories. The first has the other dataset's training rows
# that the model has not learned, and the second the model's own validation rows.
OTHER_TRAINING_ROWS, OWN_VALIDATION_ROWS = "other_train", "own_valid"
_BEFORE_ALL_ROWS = 1 << 62


def load_other_dataset(folder: Path, own: Dataset, own_folder: Path) -> Dataset:
    """Combine a model's own training rows with the held-out rows of another dataset.

    A held-out row is left out if the model does not know its user or item, or was trained on its pair. A test row is
    also left out if its pair is among the model's own validation rows. Where repeats are allowed or only some
    types of event count, a row stays if it is later than those of its pair.
    """
    other, task, n_items = load_dataset(folder, Settings()), own.features.task, own.features.n_items
    if other.features.task.name != task.name:
        raise ModelError(
            f"The model's task is {task.name}, but the task of {folder} is {other.features.task.name}.\n"
            f"Prepare the dataset with task={task.name}."
        )
    user_map, item_map = (index_map(folder, own_folder, side) for side in ("user", "item"))
    known = {}
    for name, rows in other.splits.items():
        translated = replace(rows, user=user_map[rows.user], item=item_map[rows.item])
        known[name] = translated.select((translated.user >= 0) & (translated.item >= 0))
    all_known = Interactions.concat(known.values())
    train = _in_order_of(all_known, own.splits["train"], n_items)

    splits = {"train": train, OTHER_TRAINING_ROWS: _without_pairs_of(train, known["train"], own.features)}
    for name in other.held_out_splits:
        used = train
        if name == "test" and "valid" in own.splits:
            valid = _in_order_of(all_known, own.splits["valid"], n_items)
            splits[OWN_VALIDATION_ROWS] = _without_pairs_of(Interactions.concat(splits.values()), valid, own.features)
            used = Interactions.concat([train, valid])
        splits[name] = _without_pairs_of(used, known[name], own.features)
        _report_left_out(folder, name, len(other.splits[name]), len(known[name]), len(splits[name]))
        task.check_targets(splits[name].target, name)
    return replace(own, splits=splits)


def _report_left_out(folder: Path, split: str, n_rows: int, n_known: int, n_kept: int) -> None:
    reasons = (
        f"{n_rows - n_known:,} have a user or item that the model does not know, and "
        f"{n_known - n_kept:,} were used in its training"
    )
    if not n_kept:
        raise ModelError(
            f"None of the {n_rows:,} {split} rows of {folder} can be used: {reasons}.\n"
            "Give a dataset with newer rows of the same users and items."
        )
    if n_kept < n_rows:
        log.warning("Only %s of the %s %s rows are used: %s.", f"{n_kept:,}", f"{n_rows:,}", split, reasons)


def _without_pairs_of(used: Interactions, rows: Interactions, features: Features) -> Interactions:
    pairs, used_pairs = (one.user * features.n_items + one.item for one in (rows, used))
    may_come_again = features.allows_repeats or rows.is_target is not None
    if may_come_again and rows.timestamp is not None and used.timestamp is not None:
        distinct, position = torch.cat([pairs, used_pairs]).unique(return_inverse=True)
        never = torch.full_like(distinct, NO_TIME)
        last_used = never.scatter_reduce(0, position[len(pairs) :], used.timestamp, "amax")
        return rows.select(rows.timestamp > last_used[position[: len(pairs)]])
    # A positive that training drew as a negative stays, or the rows that the model gets wrong would be dropped.
    is_drawn_again = rows.sampled & torch.isin(pairs, used_pairs)
    return rows.select(~(is_drawn_again | torch.isin(pairs, used_pairs[~used.sampled])))


def _in_order_of(other: Interactions, rows: Interactions, n_items: int) -> Interactions:
    """Give a model's own rows the row ids that their pairs have in another dataset.

    Row ids order the events that no time tells apart, and mean nothing across datasets. A pair that the other dataset
    lacks counts as older than all of its rows.
    """
    pairs, other_pairs = (pa.array((one.user * n_items + one.item).numpy()) for one in (rows, other))
    position = torch.tensor(pc.index_in(pairs, other_pairs).fill_null(-1).to_numpy(), dtype=torch.int64)
    row_id = rows.row_id - _BEFORE_ALL_ROWS
    row_id[position >= 0] = other.row_id[position[position >= 0]]
    return replace(rows, row_id=row_id)


def index_map(folder: Path, own_folder: Path, side: str) -> Tensor:
    """Map each index of the other dataset to the model's index of the same id, or to -1."""
    ids, own_ids = (read_table(path / f"{side}s.parquet")[f"{side}_id"] for path in (folder, own_folder))
    return index_in(ids, own_ids)
