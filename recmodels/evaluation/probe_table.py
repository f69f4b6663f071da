"""Probing every kind of item vector of a dataset folder, beside TF-IDF, the attributes and random vectors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Features, load_dataset
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, ITEM_TERMS
from recmodels.evaluation.probe import probe_vectors
from recmodels.evaluation.probe_folds import make_folds
from recmodels.evaluation.probe_names import ATTRIBUTES, METRICS, NDCG, RANDOM, TFIDF_KINDS, TFIDF_TERMS, TOGETHER
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.settings import ItemVectorSettings

# Of terms and attribute values, only this many of the commonest are used, as a fit costs the cube of their number.
MAX_SPARSE_COLUMNS = 4096
RANDOM_DIMENSION = 64


class _AllItemTables(ItemVectorSettings):
    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), ITEM_TERMS, ITEM_ATTRIBUTES)


def probe_dataset(folder: Path, further: Mapping[str, Tensor | SparseMatrix], seed: int) -> dict[str, Any]:
    """Run the cold-item probe on a dataset's training and validation rows.

    Args:
        folder: The dataset.
        further: Further kinds of (items, dimension) vectors, which must include TF-IDF if the dataset has none.
        seed: The seed of the folds and of the random vectors.

    Returns:
        A row for each kind of vector under "vectors", the best first, the kind of TF-IDF that they are compared with
        under "baseline", and what they were measured on under "sample".
    """
    dataset = load_dataset(folder, _AllItemTables())
    features = dataset.features
    tuning, folds = make_folds(dataset.splits["train"], dataset.splits["valid"], features, seed)
    given = {**features.item_vectors, **_sparse_kinds(features), **further}
    given[RANDOM] = torch.randn(features.n_items, RANDOM_DIMENSION, generator=torch.Generator().manual_seed(seed))
    vectors = {kind: _regressors(matrix) for kind, matrix in given.items()}
    result = probe_vectors(vectors, tuning, folds, combined=[kind for kind in vectors if kind != RANDOM])

    def ndcg(kind: str) -> float:
        return result.estimate(kind, NDCG)["mean"]

    # Taking the best form of TF-IDF errs against the costly vectors, and never in their favour.
    baseline = max((kind for kind in TFIDF_KINDS if kind in vectors), key=ndcg)
    has_vector = {kind: _has_vector(matrix) for kind, matrix in given.items()}
    rows = [
        {
            "name": kind,
            **{metric: result.estimate(kind, metric) for metric in METRICS},
            "against_tfidf": result.estimate(kind, NDCG, baseline),
            "against_random": result.estimate(kind, NDCG, RANDOM),
            "dimension": given[kind].shape[1] if kind in given else None,
            "items_without_vector": int((~has_vector[kind]).sum()) if kind in given else None,
            "penalty": result.penalties.get(kind),
        }
        for kind in (*sorted(vectors, key=ndcg, reverse=True), TOGETHER)
    ]
    sample = {
        "folds": len(folds),
        "cold_items": sum(len(fold.cold_items) for fold in folds),
        "users": len(set(result.users.tolist())),
        "rows": len(result.users),
    }
    return {"vectors": rows, "baseline": baseline, "sample": sample}


def _sparse_kinds(features: Features) -> dict[str, SparseMatrix]:
    """Return the dataset's TF-IDF weights and its attributes other than the id, as far as it has them."""
    tensors, kinds = features.tensors, {}
    for kind, prefix in ((TFIDF_TERMS, "item_term"), (ATTRIBUTES, "item_attribute")):
        if prefix in tensors:
            is_kept = tensors["item_attribute_field"] > 0 if kind == ATTRIBUTES else slice(None)
            row, column, value = (tensors[prefix + part][is_kept] for part in ("_owner", "", "_weight"))
            distinct, column = column.unique(return_inverse=True)
            kinds[kind] = SparseMatrix(row, column, value, (features.n_items, len(distinct)))
    return kinds


def _has_vector(matrix: Tensor | SparseMatrix) -> Tensor:
    return matrix.row_counts() > 0 if isinstance(matrix, SparseMatrix) else matrix.any(dim=1)


def _regressors(matrix: Tensor | SparseMatrix) -> Tensor:
    """Centre dense vectors and give them unit length, or keep a sparse matrix's commonest columns. Zeros stay zeros."""
    if isinstance(matrix, Tensor):
        has_vector = _has_vector(matrix)[:, None]
        return normalize(matrix - matrix.sum(dim=0) / has_vector.sum().clamp(min=1)).mul_(has_vector)
    counts = matrix.T.row_counts()
    # A column of a single item is never both learned and used.
    kept = counts.argsort(descending=True, stable=True)[: min(int((counts > 1).sum()), MAX_SPARSE_COLUMNS)]
    return matrix.to_coo().index_select(1, kept) if len(kept) else torch.zeros(matrix.shape[0], 1)
