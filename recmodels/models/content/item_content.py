"""All that describes the items, in the form in which models compare them. Nothing here is learned from events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, ITEM_TERMS, PROFILE_TAGS
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix, truncated_svd
from recmodels.nn.term_matrices import tag_matrix, weigh_terms
from recmodels.nn.whitening import Whitening
from recmodels.settings import ItemVectorSettings

# These three kinds of content are bags of terms. The words are those of the items' texts.
ATTRIBUTES, TAGS, WORDS = "attributes", "tags", "words"
# Of each bag, only the commonest terms are kept. The attributes and the tags are also reduced to this rank.
MAX_TERMS, SVD_RANK = 30_000, 128
# All vectors together hold at most about this many numbers, as long as their widths stay within these limits.
MAX_VECTOR_ELEMENTS, MIN_WIDTH, MAX_WIDTH = 1 << 26, 64, 384
# The dot product of vectors that were whitened with a penalty is the prediction of a ridge regression with it.
RIDGE_PENALTY = 1.5


class ItemContentSettings(ItemVectorSettings):
    """The settings of the models that read all of the items' content."""

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), ITEM_ATTRIBUTES)

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), PROFILE_TAGS, *([ITEM_TERMS] if self.reads_vectors_of("tfidf") else []))


@dataclass(frozen=True)
class ItemContent:
    """The items' content by its source. A source that no two items have in common is left out."""

    n_items: int
    # The vocabularies and projections that were fitted on the first catalogue. They are all that has to be saved.
    encoding: dict[str, Tensor]
    # The (items, width) vectors of each encoder, of the attributes and of the tags. An item that has none has zeros.
    vectors: dict[str, Tensor]
    # The (items, terms) weights of the words, the attributes and the tags, in rows of unit length.
    terms: dict[str, SparseMatrix]

    @classmethod
    def fit(cls, features: Features, device: torch.device) -> Self:
        """Fit the vocabularies and projections on a catalogue, and encode it."""
        encoding: dict[str, Tensor] = {}
        vectors = features.item_vectors
        for name, bag in _bags(features).items():
            frequency = bag.T.row_counts()
            commonest = frequency.argsort(descending=True, stable=True)[:MAX_TERMS]
            # A term with only one owner, such as an id, adds nothing to any similarity.
            vocabulary = commonest[frequency[commonest] > 1].sort().values
            if not len(vocabulary):
                continue
            # The words come with their inverse document frequencies, and a common attribute matters as much as any.
            idf = (1 + features.n_items / frequency[vocabulary]).log() if name == TAGS else torch.ones(len(vocabulary))
            encoding |= {f"{name}.vocabulary": vocabulary, f"{name}.idf": idf}
            if name != WORDS:
                matrix = weigh_terms(bag, vocabulary, idf)
                _, values, components = truncated_svd(matrix, SVD_RANK)
                encoding[f"{name}.components"] = components[:, values > 0]
                if name == TAGS:
                    vectors[name] = matrix @ components[:, values > 0]
        width = min(MAX_WIDTH, max(MIN_WIDTH, MAX_VECTOR_ELEMENTS // (features.n_items * max(1, len(vectors)))))
        for name, raw in vectors.items():
            whitening = Whitening.fit(raw, width, power=1, penalty=RIDGE_PENALTY)
            if whitening.projection.any():
                encoding |= {f"{name}.mean": whitening.mean, f"{name}.projection": whitening.projection}
        return cls.encode(features, encoding, device)

    @classmethod
    def encode(cls, features: Features, encoding: dict[str, Tensor], device: torch.device) -> Self:
        """Encode any catalogue with the `encoding` of an earlier fit."""
        encoding = {name: tensor.cpu() for name, tensor in encoding.items()}
        terms, vectors = {}, {}
        for name, bag in _bags(features).items():
            if f"{name}.vocabulary" in encoding:
                terms[name] = weigh_terms(bag, encoding[f"{name}.vocabulary"], encoding[f"{name}.idf"])
            if f"{name}.components" in encoding:
                vectors[name] = terms[name] @ encoding[f"{name}.components"]
        vectors |= {name: raw for name, raw in features.item_vectors.items() if f"{name}.mean" in encoding}
        for name, raw in vectors.items():
            if f"{name}.mean" in encoding:
                vectors[name] = Whitening(encoding[f"{name}.mean"], encoding[f"{name}.projection"])(raw)
        return cls(
            features.n_items,
            encoding,
            {name: tensor.to(device) for name, tensor in vectors.items()},
            {name: matrix.to(device) for name, matrix in terms.items()},
        )

    @property
    def is_empty(self) -> bool:
        """Whether nothing is known of the items but their ids."""
        return not (self.vectors or self.terms)

    @cached_property
    def unit_vectors(self) -> dict[str, Tensor]:
        """The `vectors` at unit length, whose dot products are cosines."""
        return {name: normalize(vectors) for name, vectors in self.vectors.items()}

    @cached_property
    def term_rows(self) -> dict[str, CsrMatrix]:
        """The `terms`, in the form that multiplies fast."""
        return {name: CsrMatrix.from_coordinates(matrix) for name, matrix in self.terms.items()}

    @cached_property
    def amounts(self) -> Tensor:
        """How much is known of each item, as (items, sources): its log numbers of terms, and which vectors it has."""
        counts = [matrix.row_counts().log1p() for matrix in self.terms.values()]
        return torch.stack([*counts, *(vectors.any(dim=1).float() for vectors in self.vectors.values())], dim=1)

    def term_similarity(self, name: str, histories: SparseMatrix) -> Tensor:
        """Sum each item's cosines to the items of a (users, items) matrix, by one bag. Returns (users, items)."""
        return (self.term_rows[name] @ self._term_profiles(name, histories)).T

    def term_similarity_at(self, name: str, histories: SparseMatrix, row: Tensor, item: Tensor) -> Tensor:
        """Return the entries of `term_similarity` in these (pairs,) rows and items, without computing the others."""
        terms = self.term_rows[name].select_rows(item)
        pair = torch.repeat_interleave(terms.offsets.diff())
        products = self._term_profiles(name, histories)[terms.column, row[pair]] * terms.value
        return products.new_zeros(len(item)).scatter_add_(0, pair, products)

    def _term_profiles(self, name: str, histories: SparseMatrix) -> Tensor:
        """Sum the terms of each history's items, and return (terms, users)."""
        events = self.term_rows[name].select_rows(histories.column)
        event = torch.repeat_interleave(events.offsets.diff())
        shape = (self.terms[name].shape[1], histories.shape[0])
        profiles = SparseMatrix(events.column, histories.row[event], events.value * histories.value[event], shape)
        return profiles.to_dense()


def _bags(features: Features) -> dict[str, SparseMatrix]:
    """Return the (items, terms) weights of each bag that the features have."""
    tensors, bags = features.tensors, {}
    for name, prefix in ((ATTRIBUTES, "item_attribute"), (WORDS, "item_term")):
        if len(tensors.get(prefix, ())):
            owner, term, weight = (tensors[f"{prefix}{part}"] for part in ("_owner", "", "_weight"))
            bags[name] = SparseMatrix(owner, term, weight, (features.n_items, int(term.max()) + 1))
    tags = tag_matrix(features)
    return bags | ({TAGS: tags} if len(tags.value) else {})
