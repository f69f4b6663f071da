"""GMCF's settings, which cover the variants in its paper's studies."""

from typing import Literal

from recmodels.data.dataset_folder import ITEMS, USERS
from recmodels.errors import ModelError
from recmodels.nn.attribute_nodes import AttributeSettings
from recmodels.nn.tag_profiles import EncoderName, vector_files
from recmodels.settings import HiddenSize, LayerCount
from recmodels.training.trainer import StepSettings


class GmcfSettings(AttributeSettings, StepSettings):
    """The settings of `gmcf`. `inner`, `cross` and `fusing` select the variants in the paper's ablation studies."""

    hidden: HiddenSize = 256
    layers: LayerCount = 1
    inner: Literal["mlp", "bi", "none"] = "mlp"
    cross: Literal["bi", "mlp", "shared-mlp", "none"] = "bi"
    fusing: Literal["gru", "sum", "mlp"] = "gru"
    variant: Literal["equations", "authors-code"] = "equations"
    embedding: EncoderName = "none"

    def __post_init__(self) -> None:
        if self.cross == "shared-mlp" and self.inner != "mlp":
            raise ModelError(
                f"With train.inner={self.inner} there is no MLP to share.\nSet train.cross=mlp, or train.inner=mlp."
            )

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), *vector_files(self.embedding, USERS, ITEMS))
