"""Implicit alternating least squares (Hu, Koren and Volinsky, 2008), in the form of Rendle and others (2022)."""

import math
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.factorization.ials_solver import (
    CONVERGED,
    ObservedPairs,
    descent_step,
    row_blocks,
    rows_per_block,
    solve,
)
from recmodels.models.history_based import LinearRecommender, MemorySettings
from recmodels.nn.interaction_matrix import interaction_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.progress import track
from recmodels.settings import Bounds, Choice, LogUniform

# In training, each side goes on from where it was, so a few steps are enough. A new history starts from zero.
MAX_TRAINING_STEPS, SCORING_STEPS = 4, 12
# Training takes one step where the product of the settings `regularization` and `unobserved_weight` is at least this.
ONE_STEP_PENALTY = 0.07
# Between the first and the last iteration, a step is this many times the best one, which anticipates the other side's
# move. Any value below 2 still lowers the loss.
RELAXATION = 1.4


class IalsSettings(MemorySettings):
    """The settings of `ials`."""

    dimension: Annotated[int, Bounds(1, 8192), Choice([32, 64, 128, 256, 512])] = 128
    """Each user and item has this many latent factors."""
    iterations: Annotated[int, Bounds(1, 1000)] = 10
    """The users' and the items' factors are updated in turn this many times."""
    unobserved_weight: Annotated[float, Bounds(1e-6, 1e6), LogUniform(0.2, 10.0)] = 1.0
    """Every pair is pulled to zero with this weight, times the root of the matrix's density. A pair with one plain
    event is pulled to one with a weight of 1."""
    regularization: Annotated[float, Bounds(1e-6, 1e6), LogUniform(0.005, 0.3)] = 0.08
    """A vector's L2 penalty is this times the total weight of its pairs, times the root of the matrix's density. See
    docs/list-models.md#formulas."""


class Ials(LinearRecommender):
    """Keeps the item vectors, and solves for a user's vector from the history that it is given."""

    settings_class = IalsSettings
    settings: IalsSettings
    version = 2

    def learn(self, histories: Histories, device: torch.device) -> None:
        width = self.settings.dimension
        matrix = interaction_matrix(histories, self.features.n_items, device)
        needed = 4 * width * (sum(matrix.shape) + matrix.shape[1]) + 100 * len(matrix.value)
        self.settings.check_memory("ials", needed, "Choose item-knn, lower train.dimension")
        has_events = matrix.T.row_counts() > 0
        n_users, n_items = matrix.row_counts().count_nonzero(), has_events.count_nonzero()
        root_density = (len(matrix.value) / (n_users * n_items)).sqrt()
        self.weights = {
            "unobserved_weight": self.settings.unobserved_weight * root_density,
            "regularization": self.settings.regularization * root_density,
            "n_items": n_items,
        }
        to_item_order = matrix.column.argsort(stable=True)
        item, user, value = (part.index_select(0, to_item_order) for part in (matrix.column, matrix.row, matrix.value))
        transposed = SparseMatrix(item, user, value, matrix.T.shape)
        by_user, by_item = list(row_blocks(matrix, width)), list(row_blocks(transposed, width))
        # The start is drawn on the CPU, so that a seed gives the same result on every device.
        items = (
            torch.empty(matrix.shape[1], width).uniform_(-0.2, 0.2).to(device).mul_(has_events[:, None] / width**0.5)
        )
        users, errors = items.new_zeros(matrix.shape[0], width), torch.ones_like(matrix.value)
        for iteration in track(range(self.settings.iterations), "ials", "iterations"):
            relaxation = RELAXATION if 0 < iteration < self.settings.iterations - 1 else 1
            self._improve(users, by_user, errors, items, n_items, relaxation)
            errors_by_item = errors.index_select(0, to_item_order)
            self._improve(items, by_item, errors_by_item, users, n_users, relaxation)
            errors.index_copy_(0, to_item_order, errors_by_item)
        # The last rotation serves every later solve.
        self.weights["items"] = items @ _principal_axes(items)[1]

    def encode(self, histories: Histories) -> Tensor:
        """Solve for the (users, dimension) vectors of these histories."""
        items, matrix = self.weights["items"], self.history_matrix(histories)
        if len(histories) == 1 and items.is_cpu:
            return torch.from_numpy(self._encode_one(matrix))[None]
        vectors = items.new_empty(len(histories), items.shape[1])
        parts = vectors.split(rows_per_block(items.shape[1], items.device))
        for block, part in zip(row_blocks(matrix, items.shape[1]), parts, strict=False):
            diagonal = self._diagonal(block.totals, self._gram_diagonal, self.weights["n_items"])
            preconditioner = (block.matrix @ self._squares).add_(diagonal)
            part.copy_(solve(block, items, diagonal, preconditioner, SCORING_STEPS))
        return vectors

    def score_items(self, histories: Histories) -> Tensor:
        return self.encode(histories) @ self.weights["items"].T

    def contributions(self, history: Histories, listed: Tensor) -> Tensor:
        """Split the user's vector by the terms on the right side of its normal equations, as Hu and others do."""
        items, matrix = self.weights["items"], self.history_matrix(history)
        weighted = items[matrix.column] * matrix.value[:, None]
        gram = weighted.T @ items[matrix.column]
        gram.diagonal().add_(
            self._diagonal(matrix.row_sums(matrix.value), self._gram_diagonal, self.weights["n_items"])[0]
        )
        terms: Tensor = weighted @ torch.linalg.solve(gram, items[listed].T)
        return terms

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        return self.encode(histories), self.weights["items"]

    def _encode_one(self, matrix: SparseMatrix) -> NDArray[np.float32]:
        """Take the steps of `solve` for one request, where torch's overhead would take most time."""
        fixed, weights = self.weights["items"].numpy()[matrix.column.numpy()], matrix.value.numpy()
        diagonal = self._diagonal_without_events + float(self.weights["regularization"]) * weights.sum()
        preconditioner = weights @ np.square(fixed) + diagonal
        solution: NDArray[np.float32] = np.zeros_like(diagonal)
        residual = weights @ fixed
        direction = residual / preconditioner
        size = residual @ direction
        tolerance = CONVERGED * size
        for _ in range(SCORING_STEPS):
            if size <= tolerance:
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
        diagonal: NDArray[np.float32] = self._diagonal(torch.zeros(1), self._gram_diagonal, self.weights["n_items"])[
            0
        ].numpy()
        return diagonal

    @cached_property
    def _squares(self) -> Tensor:
        return self.weights["items"].square()

    @cached_property
    def _gram_diagonal(self) -> Tensor:
        return self.weights["items"].square().sum(dim=0)

    def _improve(
        self,
        vectors: Tensor,
        blocks: list[ObservedPairs],
        errors: Tensor,
        fixed: Tensor,
        n_fixed: Tensor,
        relaxation: float,
    ) -> None:
        """Improve one side's vectors in place. Both sides are rotated, so that the fixed side's Gram is diagonal.

        Args:
            vectors: The (rows, dimension) vectors to improve.
            blocks: The (rows, columns) weights of the observed pairs.
            errors: The (entries,) amounts by which those pairs' dot products fall short of 1. They are kept up to date.
            fixed: The (columns, dimension) vectors of the other side.
            n_fixed: How many of them have an event.
            relaxation: What each move is multiplied by.
        """
        # A weaker penalty leaves the equations worse conditioned.
        penalty = self.settings.regularization * self.settings.unobserved_weight
        steps = min(math.ceil(math.sqrt(ONE_STEP_PENALTY / penalty)), MAX_TRAINING_STEPS)
        gram_diagonal, rotation = _principal_axes(fixed)
        size = rows_per_block(fixed.shape[1], fixed.device)
        for part in fixed.split(size):
            part.copy_(part @ rotation)
        errors_by_block = errors.split([len(block.matrix.value) for block in blocks])
        for block, part, its_errors in zip(blocks, vectors.split(size), errors_by_block, strict=True):
            diagonal = self._diagonal(block.totals, gram_diagonal, n_fixed)
            # It takes a row's observed vectors to be average ones, which saves reading them.
            preconditioner = diagonal.addr(block.totals, gram_diagonal / n_fixed)
            rotated = part @ rotation
            for remaining in reversed(range(steps)):
                direction, step, changes = descent_step(block, fixed, diagonal, preconditioner, rotated, its_errors)
                torch.addcmul(rotated, step[:, None], direction, value=relaxation, out=rotated if remaining else part)
                its_errors.sub_(changes, alpha=relaxation)

    def _diagonal(self, totals: Tensor, gram_diagonal: Tensor, n_fixed: Tensor) -> Tensor:
        """Return the (rows, dimension) diagonal that the pull to zero and the penalty add to the normal equations.

        `totals` is the (rows,) weight of each row's observed pairs.
        """
        unobserved = self.weights["unobserved_weight"]
        penalty = self.weights["regularization"] * (totals + unobserved * n_fixed)
        return unobserved * gram_diagonal + penalty[:, None]


def _principal_axes(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues of the Gram matrix of (rows, dimension) vectors, and the rotation to its axes."""
    values, axes = torch.linalg.eigh((vectors.T @ vectors).double())
    return values.clamp(min=0).float(), axes.float()
