"""A dataset folder as tensors."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.data.dataset_folder import read_manifest, tables_read
from recmodels.errors import ModelError
from recmodels.settings import INTERACTIONS, ITEMS, PROFILE_TAGS, SEEN, TAGS, USERS, Settings

Task = Literal["labels", "ratings"]
TARGET_COLUMN = {"labels": "label", "ratings": "rating"}
SPLITS = ("train", "valid", "test")
SIDES = ("user", "item")
# Among each side's fields, this one is number 0.
ID_FIELD = "id"


@dataclass(frozen=True)
class Interactions:
    row_id: Tensor
    user: Tensor
    item: Tensor
    target: Tensor
    # How often a row counts in training.
    repeat: Tensor
    # A drawn negative, as against an observed row.
    sampled: Tensor

    def __len__(self) -> int:
        return len(self.row_id)

    def to(self, device: torch.device) -> Self:
        return type(self)(**{name: column.to(device) for name, column in vars(self).items()})


@dataclass(frozen=True)
class Features:
    """All that a model is built from. It is saved with the model, which then needs no dataset to load."""

    task: Task
    n_users: int
    n_items: int
    # Of the training rows.
    n_train: int
    target_mean: float
    target_min: float
    target_max: float
    # For "user" and "item": {side}_attribute_owner, {side}_attribute, {side}_attribute_weight and
    # {side}_attribute_field (one entry for each pair), and {side}_vectors, {side}_n_tags (one row for each index).
    # For each tag in a profile, from the oldest: tagging_user and tagging_item (-1 if not in the dataset), and
    # tagging_tag, which is a row of tag_vectors.
    tensors: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    key: str
    features: Features
    splits: dict[str, Interactions]
    users: pa.Table
    items: pa.Table

    def with_all_rows_in_training(self) -> Self:
        columns = zip(*(vars(rows).values() for rows in self.splits.values()), strict=True)
        rows = Interactions(*map(torch.cat, columns))
        return replace(self, features=replace(self.features, **_statistics(rows)), splits={"train": rows})


def load_dataset(folder: Path, settings: Settings) -> Dataset:
    """The tables that the model with these settings reads."""
    manifest = read_manifest(folder, settings)
    tables = {name: read_table(folder / name) for name in tables_read(settings, manifest["files"]) if name != SEEN}
    interactions, users, items = (tables.pop(name) for name in (INTERACTIONS, USERS, ITEMS))
    task: Task = "labels" if "label" in interactions.column_names else "ratings"
    splits = {name: _rows(interactions, name, task) for name in SPLITS}

    tensors: dict[str, Tensor] = {}
    if PROFILE_TAGS in tables:
        vocabulary = next((tables.pop(name) for name in list(tables) if name.endswith(f"/{TAGS}")), None)
        tensors |= _taggings(tables.pop(PROFILE_TAGS), users, items, vocabulary)
    for name, table in tables.items():
        side = "user" if "user_idx" in table.column_names else "item"
        if name.startswith("embeddings/"):
            tensors[f"{side}_vectors"] = vectors_of(table)
            tensors[f"{side}_n_tags"] = _tensor(table, "n_tags", np.int64)
        else:
            tensors[f"{side}_attribute_owner"] = _tensor(table, f"{side}_idx", np.int64)
            tensors[f"{side}_attribute"] = _tensor(table, "attribute_idx", np.int64)
            tensors[f"{side}_attribute_weight"] = _scaled_weights(table)
            fields = sorted(
                {ID_FIELD, *pc.unique(table["field"]).to_pylist()}, key=lambda name: (name != ID_FIELD, name)
            )
            tensors[f"{side}_attribute_field"] = positions(table["field"], pa.array(fields))
    features = Features(task, len(users), len(items), **_statistics(splits["train"]), tensors=tensors)
    return Dataset(manifest["key"], features, splits, users, items)


def _statistics(train: Interactions) -> dict[str, Any]:
    targets = train.target.numpy().astype(np.float64)
    figures = {"target_mean": targets.mean(), "target_min": targets.min(), "target_max": targets.max()}
    return {"n_train": len(targets), **{name: float(figure) for name, figure in figures.items()}}


def read_table(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            return file.read()
    except (pa.ArrowException, OSError) as error:
        raise ModelError(f"{path} cannot be read ({error}).\nCopy it again, or run recmill verify --repair.") from None


def _rows(interactions: pa.Table, split: str, task: Task) -> Interactions:
    table = interactions.filter(pc.equal(interactions["split"], split))
    if not len(table):
        raise ModelError(
            f"The dataset has no {split} rows.\nPrepare it with more data, or a larger split.valid and split.test. "
            "If its source has only training and test rows, set split.kind=given-test."
        )
    target = _tensor(table, TARGET_COLUMN[task], np.float32)
    if task == "labels" and target.min() == target.max():
        raise ModelError(
            f"The dataset's {split} rows all have label {int(target[0])}.\n"
            "Prepare it with a larger negatives.per_positive, or with more items to draw from."
        )
    row_id, user, item, repeat = (
        _tensor(table, name, np.int64) for name in ("row_id", "user_idx", "item_idx", "repeat")
    )
    sampled = _tensor(table, "sampled", np.bool_) if task == "labels" else torch.zeros(len(table), dtype=torch.bool)
    return Interactions(row_id, user, item, target, repeat, sampled)


def _taggings(tags: pa.Table, users: pa.Table, items: pa.Table, vocabulary: pa.Table | None) -> dict[str, Tensor]:
    # A tag without a time counts as the oldest. The sort is stable.
    tags = tags.take(pc.sort_indices(tags["timestamp"].fill_null(np.iinfo(np.int64).min)))
    return {
        "tagging_user": positions(tags["user_id"], users["user_id"]),
        "tagging_item": positions(tags["item_id"], items["item_id"]),
        "tagging_tag": positions(tags["tag"], pc.unique(tags["tag"]) if vocabulary is None else vocabulary["tag"]),
        **({} if vocabulary is None else {"tag_vectors": vectors_of(vocabulary)}),
    }


def positions(texts: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> Tensor:
    found = pc.index_in(texts.cast(pa.large_string()), among.cast(pa.large_string()))
    return torch.from_numpy(found.fill_null(-1).to_numpy().astype(np.int64))


def vectors_of(table: pa.Table) -> Tensor:
    return torch.tensor(table["vector"].combine_chunks().flatten().to_numpy()).view(len(table), -1)


def _scaled_weights(attributes: pa.Table) -> Tensor:
    """Each attribute's largest weight becomes 1, or a price of 500 would drown every other node."""
    attribute, weight = _tensor(attributes, "attribute_idx", np.int64), _tensor(attributes, "weight", np.float32)
    largest = weight.new_zeros(int(attribute.max()) + 1).scatter_reduce(0, attribute, weight.abs(), "amax")
    return weight / largest.where(largest > 0, 1)[attribute]


def _tensor(table: pa.Table, column: str, dtype: type[np.generic]) -> Tensor:
    return torch.from_numpy(table[column].to_numpy().astype(dtype))
