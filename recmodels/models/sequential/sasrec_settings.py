"""The settings of SASRec, and the defaults that follow the size of the data."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Self

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES
from recmodels.models.history_based import MemorySettings
from recmodels.nn.attribute_nodes import Attributes
from recmodels.settings import Bounds, Choice, HiddenSize, LogUniform, SearchRange, Value
from recmodels.tasks.list_losses import ListLossSettings
from recmodels.training.trainer import TrainerSettings

# A setting with this value is chosen from the size of the data.
AUTO = -1


class SasRecSettings(ListLossSettings, MemorySettings, TrainerSettings):
    """The settings of SASRec. `history`, `dropout`, `batch_size` and `patience` follow the data if they are -1."""

    dimension: Annotated[int, Bounds(1, 8192), Choice([32, 64, 128])] = 64
    hidden: HiddenSize = 64
    layers: Annotated[int, Bounds(1, 16), Choice([1, 2, 3])] = 2
    heads: Annotated[int, Bounds(1, 64)] = 2
    # How many of a user's latest events are read.
    history: Annotated[int, Bounds(AUTO, 1024)] = AUTO
    dropout: Annotated[float, Bounds(AUTO, 0.99), Choice([0.1, 0.2, 0.3, 0.5, 0.6])] = AUTO
    # Item vectors have the length 1, and the vector of a history starts at the inverse of this.
    temperature: Annotated[float, Bounds(1e-3, 10), LogUniform(0.04, 0.15)] = 0.0625
    attributes: Attributes = "item"
    # Whether each epoch puts every user's events in a new random order.
    shuffle: bool = False
    # Training ends with the epoch that reaches this many events, and no epoch is longer.
    max_tokens: Annotated[int, Bounds(1, 10**12)] = 40_000_000
    # It counts events, and not histories.
    batch_size: Annotated[int, Bounds(AUTO, 100_000_000)] = AUTO
    patience: Annotated[int, Bounds(AUTO, 100_000)] = AUTO
    learning_rate: Annotated[float, LogUniform(1e-3, 1e-2)] = 5e-3
    shrinkage: float = 0.0
    averaging: float = 1.0
    popularity_power: float = 0.5

    @classmethod
    def defaults_for_task(cls, task: str | None) -> dict[str, Value]:
        # Under `ranking`, any of a user's items may be held out, and not only the next.
        return {"shuffle": True} if task == "ranking" else {}

    @property
    def uses_attributes(self) -> bool:
        """Whether the items' attributes are read, if the dataset has any."""
        return self.attributes in ("item", "both")

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), *([ITEM_ATTRIBUTES] if self.uses_attributes else []))

    def max_epochs(self, n_samples: int) -> int:
        return min(self.epochs, math.ceil(self.max_tokens / n_samples))

    def search_space(self) -> dict[str, SearchRange]:
        # Item vectors are normalised, so pulling them to zero would not regularise them.
        return {name: values for name, values in super().search_space().items() if name != "shrinkage"}

    def search_grid(self) -> dict[str, Choice]:
        return {"dropout": Choice([0.1, 0.3, 0.5]), "dimension": Choice([64, 128])}

    def adapted_to(self, features: Features) -> Self:
        """Return these settings with a number in place of each -1."""
        n_rows = features.n_train
        rows_per_user, rows_per_item = n_rows / features.n_users, n_rows / features.n_items
        adapted: dict[str, Value] = {}
        if self.history < 1:
            # A window holds several typical histories, so that few of them are cut.
            adapted["history"] = _power_of_two(4 * rows_per_user, 16, 64)
        if self.dropout < 0:
            # Most weights belong to items, so the rows of an item tell how soon the model overfits.
            adapted["dropout"] = round(min(max(0.8 - 0.27 * math.log10(rows_per_item), 0.1), 0.5), 2)
        if self.batch_size < 1:
            # Each step updates every item's embedding, which a batch must be large enough to outweigh.
            adapted["batch_size"] = max(
                _power_of_two(n_rows / 64, 64, 1024), _power_of_two(features.n_items / 32, 1, 8192)
            )
        if self.patience < 1:
            adapted["patience"] = 3 if n_rows > 500_000 else 5
        return replace(self, **adapted)  # type: ignore[arg-type]


def _power_of_two(value: float, lowest: int, highest: int) -> int:
    """Round to the nearest power of two within the bounds."""
    return min(1 << round(math.log2(max(value, lowest))), highest)
