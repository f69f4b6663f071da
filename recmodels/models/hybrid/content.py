"""Content vectors of users and items: the truncated SVD of their attributes and tags."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Features
from recmodels.nn.linear_algebra import SparseMatrix, truncated_svd


@dataclass(frozen=True)
class ContentVectors:
    """Holds (users, width) and (items, width) vectors whose dot products approximate cosine similarities.

    Users' tags are left out, because the tags of a training row would appear in both its user's and its item's vector.
    """

    users: Tensor
    items: Tensor

    @classmethod
    def from_features(cls, features: Features, rank: int, device: torch.device) -> Self:
        """Embed the attributes of both sides and the tags of the items, each in at most `rank` dimensions."""

        def by_attributes(side: str, count: int, rank: int) -> Tensor:
            columns = (features.tensors[f"{side}_attribute{name}"] for name in ("_owner", "", "_weight"))
            return _latent_vectors(*columns, count=count, rank=rank, uses_idf=False)

        items = [by_attributes("item", features.n_items, rank)]
        if "tagging_tag" in features.tensors:
            item, tag = features.tensors["tagging_item"], features.tensors["tagging_tag"]
            pairs, counts = (item * len(tag) + tag)[item >= 0].unique(return_counts=True)
            terms = (pairs // len(tag), pairs % len(tag), counts.sqrt())
            items.append(normalize(_latent_vectors(*terms, count=features.n_items, rank=rank, uses_idf=True)))
        users = by_attributes("user", features.n_users, max(1, rank // 8))
        return cls(users.to(device), torch.cat(items, dim=1).to(device))


def _latent_vectors(*columns: Tensor, count: int, rank: int, uses_idf: bool) -> Tensor:
    """Apply latent semantic analysis to the owner, term and weight of each entry, and return (count, width).

    The width is 0 if no two owners share a term.
    """
    owner, term, weight = columns
    # A term with only one owner, such as an id, adds nothing to any similarity.
    shared = torch.bincount(term)[term] > 1
    if not shared.any():
        return torch.zeros(count, 0)
    _, term, document_frequency = term[shared].unique(return_inverse=True, return_counts=True)
    weight = weight[shared] * ((1 + count / document_frequency).log()[term] if uses_idf else 1)
    matrix = SparseMatrix(owner[shared], term, weight, (count, len(document_frequency)))
    norms = matrix.row_sums(weight.square()).sqrt().clamp(min=1e-9)
    left, values, _ = truncated_svd(matrix.with_values(weight / norms[matrix.row]), rank)
    return left * values
