"""The settings of the networks that score a pair of a user and an item, and can be trained for every task."""

from typing import Annotated

from recmodels.data.dataset_folder import STREAM_ABOVE
from recmodels.recommender import LIST_TASKS
from recmodels.settings import Bounds, Value, declared_settings
from recmodels.tasks.list_losses import ListLossSettings
from recmodels.training.trainer import TrainerSettings

# Under the list tasks, this shrinkage stands for one that suits the density of the training rows.
BY_DENSITY = -1.0
Shrinkage = Annotated[float, Bounds(BY_DENSITY, 1_000_000)]


class StreamingSettings(TrainerSettings):
    """The setting of the networks whose training rows may stay on disk."""

    stream_above: Annotated[int, Bounds(0, 10**15)] = STREAM_ABOVE
    """A dataset with more interactions than this is streamed from disk, and 0 always streams. A model that needs all
    its training rows at once warns and loads them."""


class PairSettings(ListLossSettings, StreamingSettings):
    """The settings of the training loop, and those of the loss for lists."""

    shrinkage: Shrinkage = TrainerSettings.shrinkage
    """This L2 penalty on all weights counts as so many further rows that pull each weight to zero, so it suits a
    dataset of any size. Under `ranking` and `next-item`, -1 follows the density of the data. See
    docs/training.md#shrinkage-for-lists."""
    # Each negative costs as much as the positive.
    negatives: int = 4

    @classmethod
    def defaults_for_lists(cls) -> dict[str, Value]:
        """Return the defaults that differ under the tasks `ranking` and `next-item`."""
        # NDCG is noisier than a loss, and a deep network's stays at that of popularity for some epochs before it rises.
        return {"patience": 6, "averaging": 2.0, "batch_size": 1024, "shrinkage": BY_DENSITY}

    @classmethod
    def defaults_for_task(cls, task: str | None) -> dict[str, Value]:
        return cls.defaults_for_lists() if task in LIST_TASKS else {}

    @classmethod
    def unused_under(cls, task: str | None) -> set[str]:
        if task in LIST_TASKS:
            return set()
        return declared_settings(PairSettings).keys() - declared_settings(StreamingSettings).keys()
