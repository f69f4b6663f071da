"""The held-out rows of a dataset that a model was not trained on, translated to that model's indexes."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, Interactions, load_dataset
from recmodels.data.tables import index_in, read_table
from recmodels.errors import ModelError
from recmodels.progress import log
from recmodels.settings import Settings

# The other dataset's training rows, which count as history although the model has not learned them.
OTHER_TRAINING_ROWS = "other_train"


def load_other_dataset(folder: Path, own: Dataset, own_folder: Path) -> Dataset:
    """Combine a model's own training rows with the held-out rows of another dataset.

    A held-out row is left out if the model does not know its user or item, or was trained on its pair. A test row is
    also left out if its pair helped to choose the model's best epoch.
    """
    other, task = load_dataset(folder, Settings()), own.features.task
    if other.features.task.name != task.name:
        raise ModelError(
            f"The model's task is {task.name}, but the task of {folder} is {other.features.task.name}.\n"
            f"Prepare the dataset with task={task.name}."
        )
    user_map, item_map = (_index_map(folder, own_folder, side) for side in ("user", "item"))

    def pair_codes(rows: Interactions) -> Tensor:
        return rows.user * own.features.n_items + rows.item

    splits = {"train": own.splits["train"]}
    for name, used_splits in (("train", ["train"]), ("valid", ["train"]), ("test", ["train", "valid"])):
        if name not in other.splits:
            continue
        rows = other.splits[name]
        translated = replace(rows, user=user_map[rows.user], item=item_map[rows.item])
        known = translated.select((translated.user >= 0) & (translated.item >= 0))
        used = Interactions.concat(own.splits[split] for split in used_splits if split in own.splits)
        # A positive that training drew as a negative stays, or the rows that the model gets wrong would be dropped.
        is_drawn_again = known.sampled & torch.isin(pair_codes(known), pair_codes(used))
        kept = known.select(~(is_drawn_again | torch.isin(pair_codes(known), pair_codes(used)[~used.sampled])))
        if name == "train":
            splits[OTHER_TRAINING_ROWS] = kept
            continue
        reasons = (
            f"{len(rows) - len(known):,} have a user or item that the model does not know, and "
            f"{len(known) - len(kept):,} were used in its training"
        )
        if not len(kept):
            raise ModelError(
                f"None of the {len(rows):,} {name} rows of {folder} can be used: {reasons}.\n"
                "Give a dataset with newer rows of the same users and items."
            )
        if len(kept) < len(rows):
            log.warning("Only %s of the %s %s rows are used: %s.", f"{len(kept):,}", f"{len(rows):,}", name, reasons)
        task.check_targets(kept.target, name)
        splits[name] = kept
    return replace(own, splits=splits)


def _index_map(folder: Path, own_folder: Path, side: str) -> Tensor:
    """Map each index of the other dataset to the model's index of the same id, or to -1."""
    ids, own_ids = (read_table(path / f"{side}s.parquet")[f"{side}_id"] for path in (folder, own_folder))
    return index_in(ids, own_ids)
