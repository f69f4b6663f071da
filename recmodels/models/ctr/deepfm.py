"""DeepFM: Guo and others, "DeepFM: A Factorization-Machine based Neural Network for CTR Prediction", IJCAI 2017."""

from torch import Tensor

from recmodels.models.ctr.field_values import BatchValues
from recmodels.models.ctr.wide_deep import WideDeep


class DeepFm(WideDeep):
    """Wide & Deep plus a factorization machine on the same field embeddings that the MLP reads."""

    def _interactions(self, values: BatchValues) -> Tensor:
        squares = values.sum_by_row(values.vectors.square().sum(dim=1, keepdim=True)).flatten()
        return (values.sum_by_row(values.vectors).square().sum(dim=1) - squares) / 2 + super()._interactions(values)
