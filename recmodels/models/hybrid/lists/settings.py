"""The settings of the hybrid for lists."""

from typing import Annotated, Literal

from recmodels.models.content.item_content import ItemContentSettings
from recmodels.models.hybrid.lists.holdout import HoldoutKind
from recmodels.settings import Bounds, Choice, HiddenSize, LayerCount


class ListHybridSettings(ItemContentSettings):
    """The settings of `hybrid` under the list tasks. `hidden`, `layers` and `epochs` are its rankers'."""

    candidates: Annotated[int, Bounds(2, 2000), Choice([50, 100, 150, 300])] = 150
    # How the ranker's training events are held out. `auto` does as the validation rows were.
    holdout: Literal["auto", HoldoutKind] = "auto"
    # The ranker learns from about this many histories, if the data has enough.
    queries: Annotated[int, Bounds(1, 10_000_000)] = 40_000
    hidden: Annotated[HiddenSize, Choice([32, 64, 128])] = 64
    layers: LayerCount = 2
    epochs: Annotated[int, Bounds(1, 100_000), Choice([2, 4, 8])] = 4
    # SASRec trains on at most about this many events. With 0, it is left out.
    max_tokens: Annotated[int, Bounds(0, 10**12)] = 25_000_000
