"""Centring, rotating and rescaling an encoder's vectors, so that their dot products tell items apart."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

# A direction with less than this share of the largest variance is rounding noise.
MIN_VARIANCE_SHARE = 1e-6


@dataclass(frozen=True)
class Whitening:
    """An affine map onto the leading principal components. A zero vector, which stands for none, stays zero."""

    # (dimension,)
    mean: Tensor
    # (dimension, width)
    projection: Tensor

    @classmethod
    def fit(cls, vectors: Tensor, width: int, power: float, penalty: float = 0.0) -> Self:
        """Find the map under which the non-zero rows of (n, dimension) vectors have a mean squared norm of 1.

        Args:
            vectors: The vectors to learn from.
            width: The largest number of components to keep. The result has min(width, dimension) columns.
            power: Each component is divided by its standard deviation to this power. With 1, all get equal variance.
            penalty: This many times the mean variance is first added to each, so that weak components stay weak.
        """
        present = vectors[vectors.any(dim=1)]
        mean = present.sum(dim=0) / max(1, len(present))
        centred = present - mean
        variances, components = torch.linalg.eigh((centred.T @ centred).double() / max(1, len(present)))
        variances, components = variances.flip(0)[:width], components.flip(1)[:, :width]
        # The second term covers vectors that are all the same, whose largest variance is itself noise.
        is_signal = variances > MIN_VARIANCE_SHARE * (variances[0] + MIN_VARIANCE_SHARE * mean.square().sum())
        scales = ((variances + penalty * variances.mean()) ** (-power / 2)).where(is_signal, 0)
        scales /= (variances * scales.square()).sum().sqrt().clamp(min=1e-30)
        # A component's sign is arbitrary, and would otherwise depend on the linear algebra library.
        signs = components.gather(0, components.abs().argmax(dim=0, keepdim=True)).sign()
        return cls(mean, (components * signs * scales).float())

    def __call__(self, vectors: Tensor) -> Tensor:
        """Map (n, dimension) vectors to (n, width)."""
        return (vectors - self.mean) @ self.projection * vectors.any(dim=1, keepdim=True)
