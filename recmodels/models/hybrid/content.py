"""Content vectors of users and items: the truncated SVD of their attributes and tags, and the items' embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Features
from recmodels.nn.linear_algebra import SparseMatrix, truncated_svd
from recmodels.nn.term_matrices import tag_matrix, weigh_terms
from recmodels.nn.whitening import Whitening

# Each principal component of an encoder's vectors is divided by its standard deviation to this power.
WHITENING_POWER = 0.5


@dataclass(frozen=True)
class TermProjection:
    """Latent semantic analysis: a linear map from an owner's weighted terms to a dense vector."""

    # The (terms,) indexes of the terms that count, in ascending order, and what their weights are multiplied by.
    terms: Tensor
    scales: Tensor
    # (terms, width). The width is 0 if no two owners share a term.
    components: Tensor

    @classmethod
    def fit(cls, entries: SparseMatrix, rank: int, uses_idf: bool) -> Self:
        """Find at most `rank` components of an (owners, all terms) matrix."""
        # A term with only one owner, such as an id, adds nothing to any similarity.
        document_frequency = torch.bincount(entries.column)
        terms = (document_frequency > 1).nonzero().flatten()
        scales = (1 + entries.shape[0] / document_frequency[terms]).log() if uses_idf else torch.ones(len(terms))
        if not len(terms):
            return cls(terms, scales, torch.zeros(0, 0))
        return cls(terms, scales, truncated_svd(weigh_terms(entries, terms, scales), rank)[2])

    def __call__(self, entries: SparseMatrix) -> Tensor:
        """Map an (owners, all terms) matrix to (owners, width) vectors."""
        return weigh_terms(entries, self.terms, self.scales) @ self.components


@dataclass(frozen=True)
class ItemEncoder:
    """The map from an item's attributes, tags and embeddings to its content vector, in which they lie side by side."""

    attributes: TermProjection
    tags: TermProjection
    # The results of these add up to the leading principal components of all encoders' whitened vectors.
    embeddings: dict[str, Whitening]

    @classmethod
    def fit(cls, features: Features, rank: int) -> Self:
        """Give attributes and tags at most `rank` dimensions each, and all embeddings together half as many."""
        return cls(
            TermProjection.fit(_attribute_matrix(features, "item"), rank, uses_idf=False),
            TermProjection.fit(tag_matrix(features), rank, uses_idf=True),
            _whiten_jointly(features.item_vectors, max(1, rank // 2)),
        )

    def __call__(self, features: Features) -> Tensor:
        """Return the (items, width) content vectors."""
        parts = [self.attributes(_attribute_matrix(features, "item")), normalize(self.tags(tag_matrix(features)))]
        if self.embeddings:
            terms = [whiten(features.item_vectors[name]) for name, whiten in self.embeddings.items()]
            parts.append(normalize(sum(terms[1:], terms[0])))
        return torch.cat(parts, dim=1)


@dataclass(frozen=True)
class ContentVectors:
    """Holds (users, width) and (items, width) vectors whose dot products approximate cosine similarities.

    Users' tags are left out, because the tags of a training row would appear in both its user's and its item's vector.
    """

    users: Tensor
    items: Tensor
    item_encoder: ItemEncoder

    @classmethod
    def from_features(cls, features: Features, rank: int, device: torch.device) -> Self:
        """Embed the attributes of the users, and all that is known of the items."""
        encoder, attributes = ItemEncoder.fit(features, rank), _attribute_matrix(features, "user")
        users = TermProjection.fit(attributes, max(1, rank // 8), uses_idf=False)(attributes)
        return cls(users.to(device), encoder(features).to(device), encoder)


def _attribute_matrix(features: Features, side: str) -> SparseMatrix:
    owner, attribute, weight = (features.tensors[f"{side}_attribute{name}"] for name in ("_owner", "", "_weight"))
    count = features.n_users if side == "user" else features.n_items
    return SparseMatrix(owner, attribute, weight, (count, int(attribute.max()) + 1))


def _whiten_jointly(vectors: Mapping[str, Tensor], width: int) -> dict[str, Whitening]:
    """Give each encoder the same variance, and keep `width` components of them all, so that more cost no more time."""
    separate = {name: Whitening.fit(matrix, width, WHITENING_POWER) for name, matrix in vectors.items()}
    if not separate:
        return {}
    parts = [whiten(vectors[name]) for name, whiten in separate.items()]
    rotation = Whitening.fit(torch.cat(parts, dim=1), width, power=0).projection
    rotations = rotation.split([part.shape[1] for part in parts])
    return {
        name: Whitening(whiten.mean, whiten.projection @ own)
        for (name, whiten), own in zip(separate.items(), rotations, strict=True)
    }
