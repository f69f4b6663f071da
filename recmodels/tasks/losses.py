"""The losses that tasks train with."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Loss:
    """A mean loss of (rows,) outputs against (rows,) targets. With reduction="none", it is each row's."""

    function: Callable[..., Tensor]
    # The second derivative at an output of zero. It converts train.shrinkage from a number of rows to a weight decay.
    curvature: float


LOG_LOSS = Loss(functional.binary_cross_entropy_with_logits, curvature=0.25)
SQUARED_ERROR = Loss(functional.mse_loss, curvature=2.0)
