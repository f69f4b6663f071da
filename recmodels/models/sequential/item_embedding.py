"""An item's embedding, as a sum of what its id and its side information say."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.sequential.transformer import ByteDropout
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of, unique_padded
from recmodels.nn.whitening import Whitening

INITIAL_DEVIATION = 0.02
# This share of a step's items goes without its id embedding, so that the model learns to score items that have none.
ID_DROPOUT = 0.25
# The dropout of an item's terms, and of the components of its vectors.
CONTENT_DROPOUT = 0.2
# The number of principal components that are kept of each encoder.
WHITENED_WIDTH = 128
# Adam moves all weights of a dense layer at each step, which would change its output far faster than an embedding.
PROJECTION_GAIN, PROJECTION_DEVIATION = 0.15, 0.1


class BagEmbedding(nn.Module):
    """The weighted sum of the embeddings of an item's attributes or terms.

    Args:
        entries: The (entries,) item, attribute or term, and weight of each entry.
        n_items: The size of the catalogue.
        dimension: The width of an embedding.
        dropout: The share of the entries that a training step leaves out.
    """

    def __init__(self, entries: tuple[Tensor, Tensor, Tensor], n_items: int, dimension: int, dropout: float) -> None:
        super().__init__()
        owner, value, weight = entries
        order = owner.argsort(stable=True)
        distinct, self.rows = value[order].unique(return_inverse=True)
        self.sizes = torch.bincount(owner, minlength=n_items)
        self.starts = offsets_of(self.sizes)
        self.weights = nn.Buffer(weight[order], persistent=False)
        self.dropout = ByteDropout(dropout)
        # An attribute or term that no training row has stays at zero.
        self.table = nn.Parameter(torch.zeros(len(distinct), dimension))

    def forward(self, items: Tensor) -> Tensor:
        """Map (n,) items on the CPU to (n, dimension) vectors."""
        sizes = self.sizes[items]
        entries, _ = concat_ranges(self.starts[items], sizes)
        return BagSum(self.rows[entries], sizes, self.dropout(gather(self.weights, entries)))(self.table)


class VectorProjection(nn.Module):
    """A linear map of one encoder's whitened (items, width) vectors. `gain` multiplies its output."""

    def __init__(self, vectors: Tensor, dimension: int, gain: float) -> None:
        super().__init__()
        whitening = Whitening.fit(vectors, WHITENED_WIDTH, power=1)
        self.vectors = vectors
        self.mean, self.projection = nn.Buffer(whitening.mean), nn.Buffer(whitening.projection * gain)
        self.whitened: Tensor = nn.Buffer(torch.zeros(0), persistent=False)
        self.whiten()
        # The weights suit only the whitening that they were trained with, and new items would give another.
        self.register_load_state_dict_post_hook(VectorProjection.whiten)  # type: ignore[no-untyped-call]
        self.dropout = ByteDropout(CONTENT_DROPOUT)
        self.linear = nn.Linear(self.projection.shape[1], dimension, bias=False)
        nn.init.normal_(self.linear.weight, std=PROJECTION_DEVIATION)

    def whiten(self, *_: Any) -> None:
        """Compute the whitened vectors of the catalogue."""
        self.whitened = Whitening(self.mean, self.projection)(self.vectors.to(self.mean))

    def forward(self, items: Tensor) -> Tensor:
        """Map (n,) items on the CPU to (n, dimension) vectors."""
        projected: Tensor = self.linear(self.dropout(gather(self.whitened, items)))
        return projected


class ItemEmbedding(nn.Module):
    """The embedding of an item's id, plus one term for each kind of side information.

    An item without training rows has only those terms. Each is a module in `side_information` that maps (n,) items on
    the CPU to (n, dimension) vectors.
    """

    def __init__(self, features: Features, dimension: int, uses_attributes: bool) -> None:
        super().__init__()
        self.ids = embedding(features.n_items, dimension, INITIAL_DEVIATION)
        # The number of training rows of each item.
        self.counts = nn.Buffer(torch.zeros(features.n_items))
        self.side_information = nn.ModuleDict()
        tensors, encoders = features.tensors, features.item_vectors
        self.has_vectors = bool(encoders)
        fields = tensors.get("item_attribute_field")
        if uses_attributes and fields is not None and fields.any():
            self.side_information["attributes"] = BagEmbedding(_attributes(features), features.n_items, dimension, 0)
        for name, vectors in encoders.items():
            gain = PROJECTION_GAIN / math.sqrt(len(encoders))
            self.side_information[f"{name}_vectors"] = VectorProjection(vectors, dimension, gain)
        if "tfidf" in encoders and len(tensors.get("item_term", ())):
            terms = (tensors["item_term_owner"], tensors["item_term"], tensors["item_term_weight"])
            self.side_information["terms"] = BagEmbedding(terms, features.n_items, dimension, CONTENT_DROPOUT)

    def forward(self, items: Tensor) -> Tensor:
        """Map (n,) items on the CPU to (n, dimension) vectors."""
        if not (self.has_vectors and self.training):
            return self._sum(items, gather(self.counts, items).sign())
        # An item is embedded once, so it has or lacks its id as an input, as a target and as a negative alike.
        distinct, position = unique_padded(items)
        keeps_id = to_device(self.counts, torch.rand(len(distinct)) >= ID_DROPOUT)
        return gather(self._sum(distinct, gather(self.counts, distinct).sign() * keeps_id), position)

    def _sum(self, items: Tensor, id_weights: Tensor) -> Tensor:
        vectors: Tensor = self.ids(items) * id_weights[:, None]
        for term in self.side_information.values():
            vectors = vectors + term(items)
        return vectors


def _attributes(features: Features) -> tuple[Tensor, Tensor, Tensor]:
    """Return the entries of the items' attributes, with each weight over the square root of the item's number."""
    # Field 0 is the id.
    kept = features.tensors["item_attribute_field"] > 0
    owner, attribute, weight = (features.tensors[f"item_attribute{name}"][kept] for name in ("_owner", "", "_weight"))
    return owner, attribute, weight / torch.bincount(owner)[owner].sqrt()
