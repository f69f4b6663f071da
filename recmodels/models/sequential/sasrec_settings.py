"""The settings of SASRec, and the defaults that follow the size of the data."""

import math
from dataclasses import replace
from typing import Annotated, Self

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, ITEM_TERMS
from recmodels.models.history_based import MemorySettings
from recmodels.nn.attribute_nodes import Attributes
from recmodels.settings import Bounds, Choice, ItemVectorSettings, LogUniform, SearchRange, Value
from recmodels.tasks.list_losses import ListLossSettings
from recmodels.training.trainer import StepSettings

# A setting with this value, or another that it could not work with, is chosen from the size of the data.
AUTO = -1
# From this many training rows on, a wider network pays for its time, and an epoch is long.
LARGE = 500_000


class SasRecSettings(ItemVectorSettings, ListLossSettings, MemorySettings, StepSettings):
    """The settings of SASRec. Those whose default is -1 then follow the size of the data."""

    dimension: Annotated[int, Bounds(AUTO, 8192), Choice([32, 64, 128])] = AUTO
    """Item embeddings and states have this length. -1 means 128 with at least 500,000 rows and 100 rows for each item,
    and otherwise 64."""
    hidden: Annotated[int, Bounds(AUTO, 32_768)] = AUTO
    """The feed-forward layers have this many units. -1 means the dimension."""
    layers: Annotated[int, Bounds(1, 16), Choice([1, 2, 3])] = 2
    """The Transformer has this many blocks."""
    heads: Annotated[int, Bounds(1, 64)] = 2
    """The attention has this many heads. It must divide `train.dimension`."""
    history: Annotated[int, Bounds(AUTO, 1024)] = AUTO
    """The model reads this many of a user's latest events. -1 means four times the mean length of a history, as the
    nearest of 16, 32 and 64."""
    dropout: Annotated[float, Bounds(AUTO, 0.99), Choice([0.1, 0.2, 0.3, 0.5, 0.6])] = AUTO
    """Training drops this share of the units. -1 means 0.5 up to 14 rows for each item, falling with their logarithm to
    0.1 at 900."""
    temperature: Annotated[float, Bounds(1e-3, 10), LogUniform(0.04, 0.15)] = 0.0625
    """At the start of training, a score is the cosine of a history and an item, divided by this."""
    attributes: Attributes = "item"
    """With `item` or `both`, the embeddings of an item's attributes are added to its own."""
    shuffle: bool = False
    """Each epoch puts every user's events in a new random order. That suits `ranking`, where any item may be held
    out."""
    max_tokens: Annotated[int, Bounds(1, 10**12)] = 40_000_000
    """Training ends with the epoch that reaches this many events, and no epoch is longer."""
    batch_size: Annotated[int, Bounds(AUTO, 100_000_000)] = AUTO
    """Each step takes this many events. -1 means a 64th of the rows, from 64 to 1,024, or for a large catalogue a 32nd
    of the items, up to 8,192."""
    patience: Annotated[int, Bounds(AUTO, 100_000)] = AUTO
    """Training stops after this many epochs without a better validation metric. -1 means 5, or 3 from 500,000 rows
    on."""
    learning_rate: Annotated[float, Bounds(AUTO, 10), LogUniform(1e-3, 1e-2)] = AUTO
    """This is Adam's learning rate. -1 means 0.32 divided by the dimension, and at most 0.005."""
    shrinkage: float = 0.0
    averaging: float = 3.0
    negatives: Annotated[int, Bounds(AUTO, 1_000_000)] = AUTO
    """The events of a step share this many negatives. -1 means a 16th of the items, as the nearest of 256, 512 and
    1,024."""
    popularity_power: float = 0.5

    @classmethod
    def defaults_for_task(cls, task: str | None) -> dict[str, Value]:
        # Under `ranking`, any of a user's items may be held out, and not only the next.
        return {"shuffle": True} if task == "ranking" else {}

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return {"vectors": "none"}

    @property
    def uses_attributes(self) -> bool:
        """Whether the items' attributes are read, if the dataset has any."""
        return self.attributes in ("item", "both")

    def optional_tables(self) -> tuple[str, ...]:
        attributes = [ITEM_ATTRIBUTES] if self.uses_attributes else []
        return (*super().optional_tables(), *attributes, *([ITEM_TERMS] if self.reads_vectors_of("tfidf") else []))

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
        # Most weights belong to items, so the rows of an item tell how soon the model overfits.
        dimension = _positive_or(self.dimension, 128 if rows_per_item >= 100 and n_rows >= LARGE else 64)
        dropout = round(min(max(0.75 - 0.22 * math.log10(rows_per_item), 0.1), 0.5), 2)
        # Each step updates every item's embedding, which a batch must be large enough to outweigh.
        batch_size = max(_power_of_two(n_rows / 64, 64, 1024), _power_of_two(features.n_items / 32, 64, 8192))
        return replace(
            self,
            dimension=dimension,
            hidden=_positive_or(self.hidden, dimension),
            # A window holds several typical histories, so that few of them are cut.
            history=_positive_or(self.history, _power_of_two(4 * rows_per_user, 16, 64)),
            dropout=self.dropout if self.dropout >= 0 else dropout,
            batch_size=_positive_or(self.batch_size, batch_size),
            negatives=_positive_or(self.negatives, _power_of_two(features.n_items / 16, 256, 1024)),
            patience=_positive_or(self.patience, 3 if n_rows >= LARGE else 5),
            learning_rate=self.learning_rate if self.learning_rate > 0 else 0.32 / max(dimension, 64),
        )


def _positive_or(given: int, default: int) -> int:
    return given if given > 0 else default


def _power_of_two(value: float, lowest: int, highest: int) -> int:
    """Round to the nearest power of two within the bounds."""
    return min(1 << round(math.log2(max(value, lowest))), highest)
