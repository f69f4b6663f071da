"""What is known of users and items apart from their rows, as dense vectors whose dot products are cosines."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Features
from recmodels.nn.linear_algebra import SparseMatrix, truncated_svd


@dataclass(frozen=True)
class Descriptions:
    """Users' own tags are left out: a training row's tags would stand in both its user's and its item's."""

    users: Tensor
    items: Tensor

    @classmethod
    def of(cls, features: Features, rank: int, device: torch.device) -> Self:
        def by_attributes(side: str, count: int, rank: int) -> Tensor:
            columns = (features.tensors[f"{side}_attribute{name}"] for name in ("_owner", "", "_weight"))
            return _described(*columns, count=count, rank=rank, favours_rare=False)

        items = [by_attributes("item", features.n_items, rank)]
        if "tagging_tag" in features.tensors:
            item, tag = features.tensors["tagging_item"], features.tensors["tagging_tag"]
            pairs, times = (item * len(tag) + tag)[item >= 0].unique(return_counts=True)
            terms = (pairs // len(tag), pairs % len(tag), times.sqrt())
            items.append(normalize(_described(*terms, count=features.n_items, rank=rank, favours_rare=True)))
        users = by_attributes("user", features.n_users, max(1, rank // 8))
        return cls(users.to(device), torch.cat(items, dim=1).to(device))


def _described(*columns: Tensor, count: int, rank: int, favours_rare: bool) -> Tensor:
    """From the owner, term and weight of each entry. Where nothing is shared, the vectors have no columns."""
    owner, term, weight = columns
    # A term that only one has, such as an id, makes no two alike.
    shared = torch.bincount(term)[term] > 1
    if not shared.any():
        return torch.zeros(count, 0)
    _, term, owners = term[shared].unique(return_inverse=True, return_counts=True)
    weight = weight[shared] * ((1 + count / owners).log()[term] if favours_rare else 1)
    matrix = SparseMatrix(owner[shared], term, weight, (count, len(owners)))
    lengths = matrix.row_sums(weight.square()).sqrt().clamp(min=1e-9)
    left, values, _ = truncated_svd(matrix.with_values(weight / lengths[matrix.row]), rank)
    return left * values
