"""Attributes, tags and words as sparse (owners, terms) matrices."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.nn.linear_algebra import SparseMatrix


def tag_matrix(features: Features) -> SparseMatrix:
    """Return the square root of how often each item has each tag."""
    item, tag = (features.tensors.get(f"tagging_{name}", torch.zeros(0).long()) for name in ("item", "tag"))
    n_tags = int(tag.max()) + 1 if len(tag) else 1
    pairs, counts = (item * n_tags + tag)[item >= 0].unique(return_counts=True)
    return SparseMatrix(pairs // n_tags, pairs % n_tags, counts.sqrt(), (features.n_items, n_tags))


def weigh_terms(entries: SparseMatrix, terms: Tensor, scales: Tensor) -> SparseMatrix:
    """Keep the ascending columns in `terms` and multiply them by `scales`, and then give each row the length 1."""
    kept = torch.isin(entries.column, terms)
    column = torch.searchsorted(terms, entries.column[kept])
    weight = entries.value[kept] * scales[column]
    matrix = SparseMatrix(entries.row[kept], column, weight, (entries.shape[0], len(terms)))
    return matrix.with_values(weight / matrix.row_sums(weight.square()).sqrt().clamp(min=1e-9)[matrix.row])
