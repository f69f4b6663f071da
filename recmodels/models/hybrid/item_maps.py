"""The maps from an item's content vector to the factors that it has while it has no training rows."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# The RBF kernel of two vectors is exp(KERNEL_SHARPNESS * (cosine - 1)).
KERNEL_SHARPNESS, MIN_KERNEL_EIGENVALUE = 4.0, 0.01


@dataclass(frozen=True)
class RbfFeatures:
    """Nyström's map to features whose dot products approximate the RBF kernel, and equal it for a landmark."""

    # (landmarks, width), each of length 1 or 0.
    landmarks: Tensor
    # (landmarks, features), with at most one feature for each landmark.
    projection: Tensor

    @classmethod
    def fit(cls, landmarks: Tensor) -> Self:
        """Build the map for (landmarks, width) vectors."""
        landmarks = normalize(landmarks)
        values, components = torch.linalg.eigh(_kernel(landmarks, landmarks).double())
        kept = values > MIN_KERNEL_EIGENVALUE
        return cls(landmarks, (components[:, kept] / values[kept].sqrt()).float())

    def __call__(self, vectors: Tensor) -> Tensor:
        """Map (n, width) vectors to (n, features)."""
        return _kernel(normalize(vectors), self.landmarks) @ self.projection


@dataclass(frozen=True)
class Lift:
    """Divides an item's features by their dot product with those of the average history."""

    # (features,)
    average: Tensor
    # A number that is added to the divisor.
    smoothing: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Rescale (n, features) vectors."""
        return features / ((features @ self.average).clamp(min=0) + self.smoothing).clamp(min=1e-9)[:, None]


@dataclass(frozen=True)
class ItemMap:
    """An affine map, which an RBF kernel's features and then a lift may follow."""

    # (content width + 1, width), with the intercept in the last row.
    weights: Tensor
    kernel: RbfFeatures | None = None
    lift: Lift | None = None

    def __call__(self, content: Tensor) -> Tensor:
        """Map (n, content width) vectors to (n, factors)."""
        factors = content @ self.weights[:-1] + self.weights[-1]
        for step in (self.kernel, self.lift):
            factors = step(factors) if step else factors
        return factors


def _kernel(vectors: Tensor, landmarks: Tensor) -> Tensor:
    return (KERNEL_SHARPNESS * (vectors @ landmarks.T - 1)).exp()
