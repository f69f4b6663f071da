"""DeepFM: Guo and others, "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction", IJCAI 2017."""

from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.models.ctr.field_values import BatchValues
from recmodels.models.ctr.fields import DeepSettings
from recmodels.models.ctr.fixed_shapes import FixedShapeDeepFm
from recmodels.models.ctr.wide_deep import WideDeep
from recmodels.training.trainer import StepSettings


class DeepFmSettings(DeepSettings, StepSettings):
    """The settings of `deepfm`."""


class DeepFm(WideDeep):
    """Wide & Deep plus a factorization machine on the same field embeddings that the MLP reads."""

    settings_class = DeepFmSettings

    def fixed_shape_loss(self, rows: Interactions) -> FixedShapeDeepFm:
        return FixedShapeDeepFm(self, rows)

    def _shallow_terms(self, values: BatchValues) -> tuple[Tensor, Tensor]:
        # The dot products of all pairs of fields add up to half of the squared sum, less half of each square.
        sums = values.sum_by_row(values.vectors)
        by_value = values.linear - values.vectors.square().sum(dim=1) / 2
        return values.sum_by_row(by_value[:, None]).flatten() + sums.square().sum(dim=1) / 2, sums
