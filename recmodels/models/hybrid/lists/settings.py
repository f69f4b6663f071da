"""The settings of the hybrid for lists."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from recmodels.data.dataset import Features
from recmodels.models.content.item_content import ItemContentSettings
from recmodels.models.hybrid.lists.holdout import HoldoutKind
from recmodels.settings import Bounds, Choice, HiddenSize, LayerCount, Value

# Scoring more pairs of users and items than this takes about an hour. On a smaller catalogue, a pool would save little.
MAX_SCORES, MIN_POOL_ITEMS = 10**10, 10_000
DEFAULT_CANDIDATES = {"catalogue": 150, "pool": 50}


class ListHybridSettings(ItemContentSettings):
    """The settings of `hybrid` under the list tasks."""

    retrieval: Literal["auto", "catalogue", "pool"] = "auto"
    """The base models score the whole catalogue, or only a pool of items that they propose. `auto` takes a pool for
    many users on a large catalogue. See docs/list-models.md#on-large-data."""
    candidates: Annotated[int, Bounds(-1, 2000), Choice([50, 100, 150, 300])] = -1
    """The ranker orders this many items for each history. -1, like any number below 2, means 150 from the catalogue
    and 50 from a pool."""
    holdout: Literal["auto", HoldoutKind] = "auto"
    """It says how the ranker's training events are held out. `auto` does as the validation rows were. See
    docs/list-models.md#what-the-ranker-learns-from."""
    queries: Annotated[int, Bounds(1, 10_000_000)] = 40_000
    """The ranker learns from about this many histories, if the data has enough."""
    hidden: Annotated[HiddenSize, Choice([32, 64, 128])] = 64
    """Each hidden layer of the rankers' networks has this many units."""
    layers: LayerCount = 2
    """The rankers' networks have this many hidden layers."""
    epochs: Annotated[int, Bounds(1, 100_000), Choice([2, 4, 8])] = 4
    """Each ranker takes this many passes over its histories, and keeps the best."""
    max_tokens: Annotated[int, Bounds(0, 10**12)] = 25_000_000
    """SASRec, which is a base model where the next item is held out, trains on at most about this many events. 0
    leaves it out."""

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return super().legacy_values() | {"retrieval": "catalogue"}

    def adapted_to(self, features: Features) -> Self:
        """Return these settings with a choice in place of `auto` for `retrieval`, and of -1 for `candidates`."""
        retrieval = self.retrieval
        if retrieval == "auto":
            is_large = features.n_items >= MIN_POOL_ITEMS and features.n_users * features.n_items > MAX_SCORES
            retrieval = "pool" if is_large else "catalogue"
        candidates = self.candidates if self.candidates >= 2 else DEFAULT_CANDIDATES[retrieval]
        return replace(self, retrieval=retrieval, candidates=candidates)
