"""DeepFM: Guo and others, "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction", IJCAI 2017."""

from recmodels.data.dataset import Interactions
from recmodels.models.ctr.fields import DeepSettings
from recmodels.models.ctr.fixed_shapes import FixedShapeDeepFm
from recmodels.models.ctr.wide_deep import WideDeep
from recmodels.training.trainer import StepSettings


class DeepFmSettings(DeepSettings, StepSettings):
    """The settings of `deepfm`."""


class DeepFm(WideDeep):
    """Wide & Deep plus a factorization machine on the same field embeddings that the MLP reads."""

    settings_class = DeepFmSettings
    has_products = True

    def fixed_shape_loss(self, rows: Interactions) -> FixedShapeDeepFm:
        return FixedShapeDeepFm(self, rows)
