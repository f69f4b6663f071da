"""The learned map from an item's content to the space in which users choose items."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize

from recmodels.data.histories import Histories
from recmodels.models.content.item_content import WORDS, ItemContent
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.whitening import Whitening
from recmodels.progress import track

# Cosines are divided by this to give logits.
TEMPERATURE = 0.1
VECTOR_DROPOUT, TERM_DROPOUT, WEIGHT_DECAY = 0.1, 0.2, 0.1
# The few weights of the sources have far to go in few steps, and cannot overfit.
SOURCE_LEARNING_RATE = 0.15
# A step takes about this many events, and at most this many of one user. This share of them is predicted from the rest.
EVENTS_PER_STEP, MAX_EVENTS_OF_USER, TARGET_SHARE = 12_000, 100, 0.3
N_NEGATIVES, MIN_STEPS, MAX_STEPS = 2048, 20, 150
# The starting projection is found on about this many items.
SAMPLE_ITEMS = 20_000


class ContentMap(nn.Module):
    """Learns two ways to compare an item with a history, whose errors differ so that their mean beats both.

    One is a cosine between tuned vectors, which are a linear function of all of an item's vectors and terms. The other
    is a weighted sum of the similarities by each source's own vectors.
    """

    def __init__(self, content: ItemContent, dimension: int) -> None:
        super().__init__()
        # The TF-IDF vectors are a linear function of the words, so they would add nothing to those.
        self._inputs = [name for name in content.vectors if name != "tfidf" or WORDS not in content.terms]
        self.projection = nn.Parameter(
            torch.zeros(sum(content.vectors[name].shape[1] for name in self._inputs), dimension)
        )
        self.terms = nn.ParameterList(torch.zeros(matrix.shape[1], dimension) for matrix in content.terms.values())
        self.source_weights = nn.Parameter(torch.zeros(len(content.vectors)))

    def forward(self, content: ItemContent, items: Tensor) -> Tensor:
        """Return the (n, dimension) tuned vectors of (n,) items, at unit length."""
        tuned = dropout(self._input(content, items), VECTOR_DROPOUT, self.training) @ self.projection
        for matrix, table in zip(content.term_rows.values(), self.terms, strict=True):
            rows = matrix.select_rows(items)
            tuned = tuned + replace(rows, value=dropout(rows.value, TERM_DROPOUT, self.training)) @ table
        return normalize(tuned)

    def source_scales(self) -> Tensor:
        """Return the (sources,) factors that turn the similarity by each source's vectors into a logit."""
        return self.source_weights.exp() / (TEMPERATURE * max(1, len(self.source_weights)))

    def fit(self, content: ItemContent, histories: Histories, epochs: int, learning_rate: float) -> None:
        """Learn to tell a user's items from others, given the rest of the user's history.

        Negatives are drawn by popularity, so the logits leave popularity out, and an item without events is never one.
        """
        self._initialise(content)
        histories = histories.select((histories.lengths > 1).nonzero().flatten())
        if not len(histories):
            return
        n_events = int(histories.lengths.clamp(max=MAX_EVENTS_OF_USER).sum())
        users_per_step = math.ceil(len(histories) * EVENTS_PER_STEP / n_events)
        n_steps = min(MAX_STEPS, max(MIN_STEPS, epochs * n_events // EVENTS_PER_STEP))
        groups: list[dict[str, Any]] = [
            {"params": [self.projection, *self.terms]},
            {"params": [self.source_weights], "lr": SOURCE_LEARNING_RATE, "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / n_steps)
        self.train()
        for _ in track(range(n_steps), "content"):
            batch = histories.select(torch.randperm(len(histories))[:users_per_step])
            batch = batch.filter(torch.rand(len(batch.items)) * batch.lengths[batch.rows] < MAX_EVENTS_OF_USER)
            optimizer.zero_grad()
            self._loss(content, batch, histories.items[torch.randint(len(histories.items), (N_NEGATIVES,))]).backward()
            optimizer.step()
            schedule.step()
        self.eval()

    def _input(self, content: ItemContent, items: Tensor) -> Tensor:
        parts = [content.vectors[name][items] for name in self._inputs]
        return torch.cat([self.projection.new_zeros(len(items), 0), *parts], dim=1) / math.sqrt(max(1, len(parts)))

    @torch.no_grad()
    def _initialise(self, content: ItemContent) -> None:
        """Start from the content's leading components, so that the tuned vectors are useful before the first step."""
        if not self._inputs:
            for table in self.terms:
                table.copy_(torch.randn(table.shape) / table.shape[1] ** 0.5)
            return
        items = torch.arange(0, content.n_items, math.ceil(content.n_items / SAMPLE_ITEMS))
        inputs = self._input(content, items.to(self.projection.device))
        components = Whitening.fit(inputs, self.projection.shape[1], power=0).projection
        self.projection[:, : components.shape[1]] = components

    def _loss(self, content: ItemContent, batch: Histories, negatives: Tensor) -> Tensor:
        """Return the sum of the sampled softmax losses of the two comparisons."""
        device = self.projection.device
        negatives, draws = negatives.unique(return_counts=True)
        items, position = torch.cat([batch.items, negatives]).unique(return_inverse=True)
        of_event, of_negative = position.split([len(batch.items), len(negatives)])
        is_target = torch.rand(len(batch.items)) < TARGET_SHARE
        known, targets = (replace(batch, items=of_event).filter(mask) for mask in (~is_target, is_target))
        # A negative counts as often as it was drawn, and not at all for a user whose history has it.
        offsets = draws.log().where(~known.to_dense(len(items))[:, of_negative], -100).to(device)
        # Metrics count each user once, yet a user with more events teaches more. The root lies between the two.
        weights = ((known.lengths > 0) / targets.lengths.clamp(min=1).sqrt())[targets.rows].to(device)
        sums = CsrMatrix(known.offsets.to(device), known.items.to(device), torch.ones(len(known.items), device=device))
        items, row, target, negative = (part.to(device) for part in (items, targets.rows, targets.items, of_negative))

        def cosines(vectors: Tensor) -> tuple[Tensor, Tensor]:
            users = normalize(sums @ vectors)
            return (users.index_select(0, row) * vectors.index_select(0, target)).sum(dim=1), users @ vectors[
                negative
            ].T

        def softmax_loss(of_targets: Tensor, of_negatives: Tensor) -> Tensor:
            total = torch.logaddexp((of_negatives + offsets).logsumexp(dim=1).index_select(0, row), of_targets)
            return ((total - of_targets) * weights).sum() / weights.sum().clamp(min=1e-9)

        loss = softmax_loss(*(part / TEMPERATURE for part in cosines(self(content, items))))
        if content.vectors:
            by_source = zip(*(cosines(vectors[items]) for vectors in content.vectors.values()), strict=True)
            scales = self.source_scales()
            loss = loss + softmax_loss(*(torch.tensordot(scales, torch.stack(part), 1) for part in by_source))
        return loss
