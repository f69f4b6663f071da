"""Implicit alternating least squares (Hu, Koren and Volinsky, 2008), in the form of Rendle and others (2022)."""

from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.history_based import LinearRecommender, MemorySettings
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.progress import track
from recmodels.settings import Bounds, Choice, LogUniform

# In training, each solve starts from the last one's result, so a few steps are enough. A new history starts from zero.
TRAINING_STEPS, SCORING_STEPS = 3, 12
# A row whose squared residual is below this takes no further steps.
CONVERGED = 1e-14


class IalsSettings(MemorySettings):
    """The settings of `ials`. The last two are multiplied by the root of the matrix's density, to suit most data."""

    dimension: Annotated[int, Bounds(1, 8192), Choice([32, 64, 128, 256, 512])] = 128
    iterations: Annotated[int, Bounds(1, 1000)] = 10
    # The weight with which every pair is pulled to zero. An observed pair is pulled to one with a weight of 1.
    unobserved_weight: Annotated[float, Bounds(1e-6, 1e6), LogUniform(0.2, 10.0)] = 1.0
    # A user's or item's L2 penalty is this times the total weight of its pairs.
    regularization: Annotated[float, Bounds(1e-6, 1e6), LogUniform(0.005, 0.3)] = 0.08


class Ials(LinearRecommender):
    """Keeps the item vectors, and solves for a user's vector from the history that it is given."""

    settings_class = IalsSettings
    settings: IalsSettings

    def learn(self, histories: Histories, device: torch.device) -> None:
        width = self.settings.dimension
        matrix = interaction_matrix(histories, self.features.n_items, device)
        needed = 4 * width * (sum(matrix.shape) + 7 * max(matrix.shape)) + 100 * len(matrix.value)
        self.settings.check_memory("ials", needed, "Choose item-knn, lower train.dimension")
        has_events = matrix.T.row_counts() > 0
        n_users, n_items = matrix.row_counts().count_nonzero(), has_events.count_nonzero()
        root_density = (len(matrix.value) / (n_users * n_items)).sqrt()
        self.weights = {
            "unobserved_weight": self.settings.unobserved_weight * root_density,
            "regularization": self.settings.regularization * root_density,
            "n_items": n_items,
        }
        by_user, by_item = _Observed(matrix), _Observed(matrix.T)
        # The start is drawn on the CPU, so that a seed gives the same result on every device.
        items = 0.1 / width**0.5 * torch.randn(matrix.shape[1], width).to(device) * has_events[:, None]
        users = items.new_zeros(matrix.shape[0], width)
        for _ in track(range(self.settings.iterations), "ials", "iterations"):
            users, items = self._solve(by_user, items, n_items, users)
            items, users = self._solve(by_item, users, n_users, items)
        # The last rotation serves every later solve.
        self.weights["items"] = items @ _principal_axes(items)

    def encode(self, histories: Histories) -> Tensor:
        """Solve for the (users, dimension) vectors of these histories."""
        items, matrix = self.weights["items"], self.history_matrix(histories)
        if len(histories) == 1 and items.is_cpu:
            return torch.from_numpy(self._encode_one(matrix))[None]
        start = items.new_zeros(len(histories), items.shape[1])
        return self._conjugate_gradients(_Observed(matrix), items, self.weights["n_items"], start, SCORING_STEPS)

    def score_items(self, histories: Histories) -> Tensor:
        return self.encode(histories) @ self.weights["items"].T

    def contributions(self, history: Histories, listed: Tensor) -> Tensor:
        """Split the user's vector by the terms on the right side of its normal equations, as Hu and others do."""
        items, matrix = self.weights["items"], self.history_matrix(history)
        weighted = items[matrix.column] * matrix.value[:, None]
        gram = weighted.T @ items[matrix.column]
        gram.diagonal().add_(self._diagonal(matrix.row_sums(matrix.value), items.square(), self.weights["n_items"])[0])
        terms: Tensor = weighted @ torch.linalg.solve(gram, items[listed].T)
        return terms

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        return self.encode(histories), self.weights["items"]

    def _encode_one(self, matrix: SparseMatrix) -> NDArray[np.float32]:
        """Take the steps of `_conjugate_gradients` for one request, where torch's overhead would take most time."""
        fixed, weights = self.weights["items"].numpy()[matrix.column.numpy()], matrix.value.numpy()
        diagonal = self._diagonal_without_events + float(self.weights["regularization"]) * weights.sum()
        preconditioner = weights @ np.square(fixed) + diagonal
        solution, residual = np.zeros_like(diagonal), weights @ fixed
        direction = residual / preconditioner
        size = residual @ direction
        for _ in range(SCORING_STEPS):
            if size <= CONVERGED:
                break
            product = (weights * (fixed @ direction)) @ fixed + diagonal * direction
            step = size / (direction @ product)
            solution += step * direction
            residual -= step * product
            preconditioned = residual / preconditioner
            previous, size = size, residual @ preconditioned
            direction = preconditioned + size / previous * direction
        return solution

    @cached_property
    def _diagonal_without_events(self) -> NDArray[np.float32]:
        return self._diagonal(torch.zeros(1), self.weights["items"].square(), self.weights["n_items"])[0].numpy()

    def _solve(self, observed: "_Observed", fixed: Tensor, n_fixed: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """Improve one side's vectors, and return both sides, rotated so that the fixed side's Gram is diagonal."""
        rotation = _principal_axes(fixed)
        fixed = fixed @ rotation
        return self._conjugate_gradients(observed, fixed, n_fixed, start @ rotation, TRAINING_STEPS), fixed

    def _conjugate_gradients(
        self, observed: "_Observed", fixed: Tensor, n_fixed: Tensor, solution: Tensor, steps: int
    ) -> Tensor:
        """Take preconditioned steps on the normal equations of all rows at once.

        Args:
            observed: The (rows, columns) weights of the observed pairs.
            fixed: The (columns, dimension) vectors of the other side, whose Gram matrix must be diagonal.
            n_fixed: How many of them have an event.
            solution: The (rows, dimension) start, which is overwritten and returned.
            steps: The number of steps.
        """
        squares = fixed.square()
        diagonal = self._diagonal(observed.totals, squares, n_fixed)
        preconditioner = (observed.matrix @ squares).add_(diagonal)
        residual = observed.matrix @ fixed - observed.gram_times(fixed, solution).addcmul_(diagonal, solution)
        direction = residual / preconditioner
        size = torch.linalg.vecdot(residual, direction)[:, None]
        for _ in range(steps):
            product = observed.gram_times(fixed, direction).addcmul_(diagonal, direction)
            # A row that has converged, or has no entries, would otherwise divide zero by zero.
            is_active = size > CONVERGED
            step = (size / torch.linalg.vecdot(direction, product)[:, None]).where(is_active, 0)
            solution.addcmul_(step, direction)
            preconditioned = residual.addcmul_(step, product, value=-1) / preconditioner
            previous, size = size, torch.linalg.vecdot(residual, preconditioned)[:, None]
            direction = preconditioned.addcmul_((size / previous).where(is_active, 0), direction)
        return solution

    def _diagonal(self, totals: Tensor, squares: Tensor, n_fixed: Tensor) -> Tensor:
        """Return the (rows, dimension) diagonal that the pull to zero and the penalty add to the normal equations.

        `totals` is the (rows,) weight of each row's observed pairs.
        """
        unobserved = self.weights["unobserved_weight"]
        penalty = self.weights["regularization"] * (totals + unobserved * n_fixed)
        return unobserved * squares.sum(dim=0) + penalty[:, None]


def _principal_axes(vectors: Tensor) -> Tensor:
    """Return the (dimension, dimension) rotation that makes the Gram matrix of (rows, dimension) vectors diagonal."""
    axes: Tensor = torch.linalg.eigh((vectors.T @ vectors).double()).eigenvectors
    return axes.float()


class _Observed:
    """The weights of the observed pairs, by row."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self._pattern, self.totals = matrix.to_csr(), matrix.row_sums(matrix.value)
        self.matrix = CsrMatrix(self._pattern.crow_indices(), self._pattern.col_indices(), self._pattern.values())

    def gram_times(self, fixed: Tensor, vectors: Tensor) -> Tensor:
        """Multiply each of the (rows, dimension) vectors by the weighted Gram matrix of that row's `fixed` vectors."""
        products = torch.sparse.sampled_addmm(self._pattern, vectors, fixed.T, beta=0).values()
        return CsrMatrix(self.matrix.offsets, self.matrix.column, products * self.matrix.value) @ fixed
