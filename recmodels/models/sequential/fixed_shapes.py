"""SASRec's training step with fixed shapes. Its ragged lists are the attributes and the terms of a batch's items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.models.sequential.item_embedding import ID_DROPOUT, BagEmbedding
from recmodels.models.sequential.transformer import MASKED
from recmodels.nn.padded_ranges import concat_padded
from recmodels.nn.ragged import gather, segment_sum
from recmodels.tasks.list_losses import SAMPLED_LOSSES, Negatives, softmax_loss
from recmodels.training.fixed_shapes import FixedShapeLoss

if TYPE_CHECKING:
    from recmodels.models.sequential.sasrec import SasRec


class _Bag(NamedTuple):
    """A BagEmbedding, with its indexes on the device."""

    module: BagEmbedding
    starts: Tensor
    sizes: Tensor
    rows: Tensor

    def embed(self, items: Tensor, capacity: int) -> Tensor:
        entry, owner, is_real = concat_padded(self.starts[items], self.sizes[items], capacity)
        weights = self.module.dropout(self.module.weights[entry]) * is_real
        return segment_sum(gather(self.module.table, self.rows[entry]) * weights[:, None], owner, len(items))


class FixedShapeSasRec(FixedShapeLoss):
    """Computes what `SasRec.training_loss` does, with the same weights."""

    def __init__(self, model: SasRec, rows: Interactions) -> None:
        self._model, device = model, model.items.counts.device
        parts = list(model.items.side_information.values())
        self._projections = [part for part in parts if not isinstance(part, BagEmbedding)]
        self._bags = [
            _Bag(part, part.starts.to(device), part.sizes.to(device), part.rows.to(device))
            for part in parts
            if isinstance(part, BagEmbedding)
        ]
        self._warm_items = model.warm_items.to(device)
        # These three hold the epoch's EventStream.
        self._items, self._n_earlier = (torch.zeros(len(rows), dtype=torch.int64, device=device) for _ in range(2))
        self._weights = torch.ones(len(rows), device=device)
        # An event's key is its item times the number of events, plus its position. They are sorted, and one more
        # follows that is larger than any.
        self._keys = torch.full((len(rows) + 1,), model.features.n_items * len(rows), device=device)

    def start_epoch(self) -> None:
        stream = self._model.stream
        self._items.copy_(stream.items)
        self._n_earlier.copy_(stream.n_earlier)
        if stream.weights is not None:
            self._weights.copy_(stream.weights)
        if self._model.masks_seen_items:
            items, positions = self._items.sort(stable=True)
            self._keys[:-1] = items * len(items) + positions

    def plan(self, batches: Tensor) -> tuple[list[Tensor], Tensor]:
        model, positions, inputs = self._model, batches.flatten(1), [batches]
        if model.loss_name == "softmax":
            candidates = model.warm_items.expand(len(batches), -1)
        else:
            drawn = model.sampler.sample(len(batches), model.settings.negatives)
            inputs += [model.warm_items[drawn.items], drawn.log_q]
            candidates = torch.cat([model.stream.items[positions + 1], inputs[1]], dim=1)
        items = torch.cat([model.stream.items[positions], candidates], dim=1)
        lengths = torch.zeros(len(batches), len(self._bags), dtype=torch.int64)
        for column, bag in enumerate(self._bags):
            lengths[:, column] = bag.module.sizes[items].sum(dim=1)
        return inputs, lengths

    def loss(self, capacities: Sequence[int], is_real: Tensor, *inputs: Tensor) -> Tensor:
        model, (batch, *drawn) = self._model, inputs
        positions = batch.flatten()
        targets, weights = self._items[positions + 1], self._weights[positions + 1] * is_real.flatten()
        candidates = torch.cat([targets, drawn[0]]) if drawn else self._warm_items
        embeddings = self._embed(torch.cat([self._items[positions], candidates]), capacities)
        states, vectors = model.states_and_unit_vectors(embeddings, self._n_earlier[batch])
        if not drawn:
            logits = self._logits(states, vectors, positions, candidates, targets)
            return softmax_loss(logits, torch.searchsorted(candidates, targets), weights)

        negatives = Negatives(*drawn)
        target_vectors, negative_vectors = vectors.split([len(targets), len(negatives.items)])
        target_logits = (states * target_vectors).sum(dim=1) + model.log_popularity(targets)
        negative_logits = self._logits(states, negative_vectors, positions, negatives.items, targets)
        return SAMPLED_LOSSES[model.loss_name](target_logits, negative_logits, targets, negatives, weights)

    def _embed(self, items: Tensor, capacities: Sequence[int]) -> Tensor:
        """Map (n,) items to (n, dimension) vectors, as ItemEmbedding does."""
        embedding = self._model.items
        drops_out, id_weights = embedding.has_vectors and embedding.training, embedding.counts[items].sign()
        if drops_out:
            id_weights = id_weights * (torch.rand_like(id_weights) >= ID_DROPOUT)
        vectors: Tensor = embedding.ids(items) * id_weights[:, None]
        for projection in self._projections:
            vectors = vectors + projection(items)
        for bag, capacity in zip(self._bags, capacities, strict=True):
            vectors = vectors + bag.embed(items, capacity)
        if not drops_out:
            return vectors
        # All occurrences of an item take the vector of its last one, and so share their dropout.
        occurrences = torch.arange(len(items), device=items.device)
        last = items.new_zeros(len(embedding.counts)).scatter_reduce(0, items, occurrences, "amax")
        return gather(vectors, last[items])

    def _logits(self, states: Tensor, vectors: Tensor, positions: Tensor, items: Tensor, targets: Tensor) -> Tensor:
        """Return the (events, items) logits. An event's own target is never masked."""
        offsets = self._model.log_popularity(items)
        if self._model.masks_seen_items:
            # An item is seen if its first event from the start of the history on is not later than this one.
            first_key, starts = items * len(self._items), positions - self._n_earlier[positions]
            found = self._keys[torch.searchsorted(self._keys, first_key + starts[:, None])]
            offsets = offsets + MASKED * ((found <= first_key + positions[:, None]) & (items != targets[:, None]))
        return torch.addmm(offsets, states, vectors.T)
