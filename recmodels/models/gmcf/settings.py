"""GMCF's settings, which cover the variants in its paper's studies."""

from typing import Literal

from recmodels.data.dataset_folder import ITEMS, USERS
from recmodels.errors import ModelError
from recmodels.nn.attribute_nodes import AttributeSettings
from recmodels.nn.tag_profiles import EncoderName, vector_files
from recmodels.recommender import LIST_TASKS
from recmodels.settings import HiddenSize, LayerCount, Value
from recmodels.training.trainer import StepSettings


class GmcfSettings(AttributeSettings, StepSettings):
    """The settings of `gmcf`. `inner`, `cross` and `fusing` select the variants in the paper's ablation studies."""

    hidden: HiddenSize = 256
    """Each hidden layer of the MLP that joins two attributes has this many units."""
    layers: LayerCount = 1
    """The MLP that joins two attributes has this many hidden layers."""
    inner: Literal["mlp", "bi", "none"] = "mlp"
    """Attributes within one graph interact through an `mlp`, through their element-wise product (`bi`), or not at
    all."""
    cross: Literal["bi", "mlp", "shared-mlp", "none"] = "bi"
    """A user's attributes interact with an item's through their element-wise product (`bi`), an `mlp` of their own, the
    inner one (`shared-mlp`), or not at all."""
    fusing: Literal["gru", "sum", "mlp"] = "gru"
    """A node's embedding, its messages and its matches are joined by a `gru`, their `sum` or an `mlp`."""
    variant: Literal["equations", "authors-code"] = "equations"
    """The model follows the paper's `equations`, or the `authors-code` where that differs. See docs/models.md#gmcf."""
    embedding: EncoderName = "none"
    """The user's and the item's tag profiles from this encoder become one more node of each graph."""
    batches: Literal["grouped", "shuffled"] = "grouped"
    """`grouped` puts rows that share users and items into one batch, which then has fewer graphs to compute. `shuffled`
    draws each batch from all rows, as the paper does. An epoch of fewer than 100 batches is always shuffled."""

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return {"batches": "shuffled"}

    @classmethod
    def unused_under(cls, task: str | None) -> set[str]:
        return super().unused_under(task) | ({"batches"} if task in LIST_TASKS else set())

    def __post_init__(self) -> None:
        if self.cross == "shared-mlp" and self.inner != "mlp":
            raise ModelError(
                f"With train.inner={self.inner} there is no MLP to share.\nSet train.cross=mlp, or train.inner=mlp."
            )

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), *vector_files(self.embedding, USERS, ITEMS))
