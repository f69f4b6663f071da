"""A dataset folder as tensors."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.dataset_folder import (
    INTERACTIONS,
    ITEM_TERMS,
    ITEMS,
    PROFILE_TAGS,
    SEEN,
    TAGS,
    USERS,
    check_tables,
    has_leaking_negatives,
    read_manifest,
    tables_to_read,
)
from recmodels.data.histories import NO_TIME, Histories
from recmodels.data.tables import column_tensor, index_in, read_table, vector_tensor
from recmodels.errors import ModelError
from recmodels.settings import ItemVectorSettings, Settings
from recmodels.tasks import Task, find_task

SPLITS = ("train", "valid", "test")
SIDES = ("user", "item")
# Among each side's fields, this one is number 0.
ID_FIELD = "id"
# Among the features' tensors, the name of an encoder's item vectors is this and then the encoder's name.
ITEM_VECTORS_PREFIX = "item_vectors."


@dataclass(frozen=True)
class ItemTotals:
    """What some rows add up to for each item. Every field is an (items,) tensor, and oversampling is ignored."""

    rows: Tensor
    # The rows that are not sampled negatives.
    observed_rows: Tensor
    # The sum of the targets, as float64.
    targets: Tensor

    def __add__(self, other: Self) -> Self:
        return type(self)(*(total + vars(other)[name] for name, total in vars(self).items()))


@dataclass(frozen=True)
class Interactions:
    """The rows of one split. Every field is a (rows,) tensor."""

    row_id: Tensor
    user: Tensor
    item: Tensor
    # The label, the rating or the weight of the event, as float32.
    target: Tensor
    # How often the row counts in training.
    repeat: Tensor
    # Whether the row is a sampled negative, and not an observed one.
    sampled: Tensor
    # Unix seconds, if the dataset has times.
    timestamp: Tensor | None = None
    # The nanoseconds past that second, if some time has a fraction.
    nanosecond: Tensor | None = None
    # Whether evaluation counts the row, if the recipe names the types of event that it counts.
    is_target: Tensor | None = None

    def __len__(self) -> int:
        return len(self.row_id)

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        """Join rows end to end. They keep their times only if every part has them."""
        columns = [part._columns() for part in parts]
        shared = [name for name in columns[0] if all(name in part for part in columns)]
        return cls(**{name: torch.cat([part[name] for part in columns]) for name in shared})

    def select(self, index: Tensor) -> Self:
        """Return the rows that a mask or a tensor of positions picks."""
        return type(self)(**{name: column[index] for name, column in self._columns().items()})

    def targets(self) -> Self:
        """Return the rows that evaluation counts."""
        return self if self.is_target is None else self.select(self.is_target)

    def to(self, device: torch.device) -> Self:
        """Return the same rows on a device."""
        return type(self)(**{name: column.to(device) for name, column in self._columns().items()})

    def histories(self, features: "Features") -> Histories:
        """Return the items that each user interacted with in these rows, oldest first. User n is in position n."""
        rows = self.select(features.task.is_interaction(self.target))
        order = rows.row_id.argsort(stable=True)
        for time in (rows.nanosecond, rows.timestamp):
            if time is not None:
                order = order[time[order].argsort(stable=True)]
        rows = rows.select(order)
        weights = features.task.event_weights(rows.target)
        return Histories.from_pairs(rows.user, rows.item, features.n_users, weights, rows.timestamp, rows.is_target)

    def item_totals(self, n_items: int) -> ItemTotals:
        """Count the rows of each item, and sum their targets."""
        rows = torch.bincount(self.item, minlength=n_items)
        observed_rows = rows - torch.bincount(self.item[self.sampled], minlength=n_items)
        return ItemTotals(rows, observed_rows, torch.bincount(self.item, self.target.double(), n_items))

    def _columns(self) -> dict[str, Tensor]:
        return {name: column for name, column in vars(self).items() if column is not None}


@dataclass(frozen=True)
class Features:
    """All that a model is built from. It is saved with the model, which then needs no dataset to load.

    `tensors` holds the side information that the model's settings ask for. With "user" or "item" for SIDE, it may have:

    - SIDE_attribute_owner, SIDE_attribute, SIDE_attribute_weight and SIDE_attribute_field, each (attribute pairs,).
    - SIDE_vectors (users or items, dimension) and SIDE_n_tags (users or items,), from the encoder of train.embedding.
    - item_vectors.ENCODER (items, dimension), for each encoder of train.vectors.
    - item_term_owner, item_term and item_term_weight, each (term pairs,): the TF-IDF matrix of the items' texts.
    - tagging_user, tagging_item and tagging_tag, each (taggings,) and oldest first. A user or item that the dataset
      lacks is -1, and a tag is a row of tag_vectors (tags, dimension).
    """

    task: Task
    n_users: int
    n_items: int
    # These four describe the training rows.
    n_train: int
    target_mean: float
    target_min: float
    target_max: float
    tensors: dict[str, Tensor] = field(default_factory=dict)
    # Networks learn ratings in this unit, which is about their standard deviation. Those of release 0.1.0 used 1.
    target_unit: float = 1.0
    # The recipe's events.repeats. If it is None, a held-out repeat counts although it is never listed.
    repeats: bool | None = None

    @property
    def allows_repeats(self) -> bool:
        """Whether a user's own items may be listed."""
        return bool(self.repeats)

    @property
    def item_vectors(self) -> dict[str, Tensor]:
        """The (items, dimension) vectors of each encoder of train.vectors. An item that has none has zeros."""
        return {
            name.removeprefix(ITEM_VECTORS_PREFIX): tensor
            for name, tensor in sorted(self.tensors.items())
            if name.startswith(ITEM_VECTORS_PREFIX)
        }


@dataclass(frozen=True)
class Dataset:
    """The splits of a dataset, and the features that models are built from."""

    features: Features
    # They are in the order in which they become known.
    splits: Mapping[str, Interactions]
    # Whether the training negatives were drawn to avoid the held-out positives, which gives those positives away.
    has_leaking_negatives: bool = False

    @property
    def held_out_splits(self) -> list[str]:
        """The names of the splits that models are measured on. A dataset for serving has no test split."""
        return [name for name in SPLITS[1:] if name in self.splits]

    def splits_before(self, name: str) -> list[str]:
        """Return the names of the splits whose rows are known when this one is predicted."""
        names = list(self.splits)
        return names[: names.index(name)]

    def with_all_rows_in_training(self) -> Self:
        """Return the dataset for the last refit, which has only a training split."""
        return self._trained_on(self.splits)

    def with_validation_rows_in_training(self) -> Self:
        """Return the dataset for a refit before the test, which has only a training split."""
        return self._trained_on(["train", "valid"])

    def histories(self, splits: Iterable[str]) -> Histories:
        """Return the items that each user interacted with in these splits, oldest first."""
        return Interactions.concat(self.splits[name] for name in splits).histories(self.features)

    def item_totals(self) -> ItemTotals:
        """Return what the training rows add up to for each item."""
        return self.splits["train"].item_totals(self.features.n_items)

    def _trained_on(self, splits: Iterable[str]) -> Self:
        rows = join_for_refit([self.splits[name] for name in splits], self.features.task, self.features.n_items)
        return replace(self, features=replace(self.features, **_target_statistics(rows)), splits={"train": rows})


def join_for_refit(splits: Iterable[Interactions], task: Task, n_items: int) -> Interactions:
    """Join the rows of several splits into training rows."""
    rows = Interactions.concat(splits)
    # A pair that was drawn as a negative may have turned out to be a positive in a later split.
    pairs = rows.user * n_items + rows.item
    return rows.select(~(rows.sampled & torch.isin(pairs, pairs[task.is_interaction(rows.target)])))


def load_dataset(folder: Path, settings: Settings) -> Dataset:
    """Read the tables that a model with these settings uses."""
    manifest = read_checked_manifest(folder, settings)
    task, interactions = find_task(manifest["task"]), read_table(folder / INTERACTIONS)
    splits = {name: split_rows(interactions, name, task) for name in SPLITS}
    if not (splits["test"] or expects_test_rows(manifest)):
        del splits["test"]
    for name, rows in splits.items():
        check_split(rows.target, name, task)
    features = load_features(folder, manifest, settings, _target_statistics(splits["train"]))
    return Dataset(features, splits, has_leaking_negatives(manifest))


def read_checked_manifest(folder: Path, settings: Settings) -> dict[str, Any]:
    """Return a dataset's manifest, after checking the tables that a model with these settings uses."""
    manifest = read_manifest(folder)
    tables = tables_to_read(settings.required_tables(), settings.optional_tables(), manifest["files"])
    check_tables(folder, manifest, tables)
    return manifest


def expects_test_rows(manifest: Mapping[str, Any]) -> bool:
    """Tell whether a dataset must have test rows. Release 0.1.0 kept a source's own even where it need not."""
    return bool(manifest["recipe"].get("split", {}).get("test") != 0)


def load_features(
    folder: Path, manifest: Mapping[str, Any], settings: Settings, statistics: Mapping[str, Any]
) -> Features:
    """Read the side tables that the settings ask for. `statistics` has the fields that describe the training rows."""
    tables = {name: read_table(folder / name) for name in side_tables(settings, manifest["files"])}
    n_users, n_items = len(tables[USERS]), len(tables[ITEMS])
    tensors = side_tensors(tables, settings, n_items)
    repeats = manifest["recipe"].get("events", {}).get("repeats")
    return Features(find_task(manifest["task"]), n_users, n_items, **statistics, tensors=tensors, repeats=repeats)


def side_tables(settings: Settings, present: Collection[str]) -> list[str]:
    """Return the files that `side_tensors` needs for a model with these settings."""
    names = tables_to_read(settings.required_tables(), settings.optional_tables(), present)
    return [name for name in names if name not in (INTERACTIONS, SEEN)]


def side_tensors(tables: Mapping[str, pa.Table], settings: Settings, n_fitted_items: int) -> dict[str, Tensor]:
    """Turn tables into the tensors of `Features`. Only the first `n_fitted_items` items set the numbers' scales."""
    tables = dict(tables)
    users, items = tables.pop(USERS), tables.pop(ITEMS)
    tensors: dict[str, Tensor] = {}
    if PROFILE_TAGS in tables:
        vocabulary = next((tables.pop(name) for name in list(tables) if name.endswith(f"/{TAGS}")), None)
        tensors |= _tagging_tensors(tables.pop(PROFILE_TAGS), users, items, vocabulary)
    for name, table in tables.items():
        side = "user" if "user_idx" in table.column_names else "item"
        if name == ITEM_TERMS:
            tensors |= _term_tensors(table)
        elif name.startswith("embeddings/") and isinstance(settings, ItemVectorSettings):
            tensors[ITEM_VECTORS_PREFIX + name.split("/")[1]] = vector_tensor(table)
        elif name.startswith("embeddings/"):
            tensors |= {f"{side}_vectors": vector_tensor(table), f"{side}_n_tags": column_tensor(table, "n_tags")}
        else:
            tensors |= _attribute_tensors(table, side, n_fitted_items if side == "item" else len(users))
    return tensors


def check_split(targets: Tensor, split: str, task: Task) -> None:
    """Refuse a split that is empty, or whose (rows,) targets cannot be learned or measured."""
    if not len(targets):
        raise ModelError(
            f"The dataset has no {split} rows.\nIf each user has only one or two rows, set split.kind=global-ratio. "
            "If the source has only training and test rows, set split.kind=given-test. "
            "Otherwise use more data, or give that split a larger share. To do without test rows, set split.test=0."
        )
    task.check_targets(targets, split)


def split_rows(interactions: pa.Table, split: str, task: Task) -> Interactions:
    """Return those rows of a table of interactions that are in one split."""
    table = interactions.filter(pc.equal(interactions["split"], split))
    target = column_tensor(table, task.target_column, np.float32)
    row_id, user, item, repeat = (column_tensor(table, name) for name in ("row_id", "user_idx", "item_idx", "repeat"))
    sampled = torch.zeros(len(table), dtype=torch.bool)
    if "sampled" in table.column_names:
        sampled = column_tensor(table, "sampled", np.bool_)
    times = {
        name: torch.tensor(table[name].fill_null(missing).to_numpy())
        for name, missing in (("timestamp", NO_TIME), ("nanosecond", 0))
        if name in table.column_names
    }
    is_target = column_tensor(table, "is_target", np.bool_) if "is_target" in table.column_names else None
    return Interactions(row_id, user, item, target, repeat, sampled, **times, is_target=is_target)


def _target_statistics(train: Interactions) -> dict[str, Any]:
    targets = train.target.numpy().astype(np.float64)
    return {
        "n_train": len(targets),
        "target_mean": float(targets.mean()),
        "target_min": float(targets.min()),
        "target_max": float(targets.max()),
        "target_unit": target_unit(np.unique(targets), float(targets.std())),
    }


def target_unit(levels: NDArray[np.float64], deviation: float) -> float:
    """Round the targets' standard deviation to a whole number of the steps between their sorted, distinct `levels`.

    It grows in proportion to the ratings and ignores a shift. The rounding makes it exactly one star on MovieLens's
    scales, for which the models' defaults and their papers' settings were chosen.
    """
    if len(levels) == 1:
        return 1.0
    step = float(np.diff(levels).min())
    # On a scale as coarse as "like or dislike", rounding would change the deviation too much.
    return step * round(deviation / step) if deviation > 0.7 * step else deviation


def _attribute_tensors(attributes: pa.Table, side: str, n_fitted: int) -> dict[str, Tensor]:
    attribute, weight = column_tensor(attributes, "attribute_idx"), column_tensor(attributes, "weight", np.float32)
    owner = column_tensor(attributes, f"{side}_idx")
    # Each attribute's largest weight becomes 1, or a price of 500 would outweigh every other attribute.
    sizes = weight.abs() * (owner < n_fitted)
    largest = weight.new_zeros(int(attribute.max()) + 1).scatter_reduce(0, attribute, sizes, "amax")
    # A new item's number may lie far outside the range that the model has learned from.
    scaled = (weight / largest.where(largest > 0, 1)[attribute]).clamp(-1, 1)
    other_fields = sorted(set(pc.unique(attributes["field"]).to_pylist()) - {ID_FIELD})
    return {
        f"{side}_attribute_owner": owner,
        f"{side}_attribute": attribute,
        f"{side}_attribute_weight": scaled,
        f"{side}_attribute_field": index_in(attributes["field"], pa.array([ID_FIELD, *other_fields])),
    }


def _term_tensors(terms: pa.Table) -> dict[str, Tensor]:
    return {
        "item_term_owner": column_tensor(terms, "item_idx"),
        "item_term": column_tensor(terms, "term_idx"),
        "item_term_weight": column_tensor(terms, "weight", np.float32),
    }


def _tagging_tensors(
    tags: pa.Table, users: pa.Table, items: pa.Table, vocabulary: pa.Table | None
) -> dict[str, Tensor]:
    tags = tags.take(pc.sort_indices(tags["timestamp"].fill_null(NO_TIME)))
    tensors = {
        "tagging_user": index_in(tags["user_id"], users["user_id"]),
        "tagging_item": index_in(tags["item_id"], items["item_id"]),
        "tagging_tag": index_in(tags["tag"], pc.unique(tags["tag"]) if vocabulary is None else vocabulary["tag"]),
    }
    if vocabulary is not None:
        tensors["tag_vectors"] = vector_tensor(vocabulary)
    return tensors
