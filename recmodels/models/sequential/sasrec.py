"""SASRec: Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.models.cold_start import cold_item_weight
from recmodels.models.history_based import load_histories, save_histories, score_pairs_from_histories
from recmodels.models.neural import NeuralRecommender
from recmodels.models.sequential.fixed_shapes import FixedShapeSasRec
from recmodels.models.sequential.item_embedding import ItemEmbedding
from recmodels.models.sequential.sasrec_settings import SasRecSettings
from recmodels.models.sequential.shared_softmax import shared_softmax_loss
from recmodels.models.sequential.transformer import MASKED, CausalTransformer
from recmodels.models.sequential.windows import EventStream, pack_latest
from recmodels.nn.device import choose_precision, to_device
from recmodels.nn.ragged import gather
from recmodels.progress import log
from recmodels.recommender import LIST_TASKS, FitContext
from recmodels.tasks.list_losses import Negatives, NegativeSampler, bpr_loss
from recmodels.training.trainer import Trainer

# Above this many items, a few hundred negatives learn more in the same time than the full softmax does.
MAX_ITEMS_FOR_SOFTMAX = 512
# A step with fixed shapes or under BPR keeps about four float32 copies of its logits.
BYTES_PER_LOGIT = 16
# If more of the rows than this repeat an item, the model has to learn when that happens.
MAX_SHARE_OF_REPEATS = 0.01
# Histories are encoded in groups of about this many events, whose states fit in a CPU's cache.
EVENTS_PER_GROUP = 4096


class SasRec(NeuralRecommender):
    """A causal Transformer that predicts each next item of a history. It needs no user id and no times.

    An item's score is the dot product of the history's last state with the item's normalised embedding, plus the
    logarithm of the item's popularity. That is `encode(histories) @ item_vectors().T`.

    Another model may use it as a part: `fit` stops early on any held-out rows, `settings.max_tokens` bounds its work,
    and `continue_training` then lets it learn from those rows too.
    """

    tasks = LIST_TASKS
    settings_class = SasRecSettings
    uses_histories = True
    version = 2
    # `score_pairs` is given only a user's index, and scores this history of theirs.
    training_histories: Histories

    def __init__(self, features: Features, settings: SasRecSettings) -> None:
        settings = settings.adapted_to(features)
        super().__init__(features, settings)
        if settings.dimension % settings.heads:
            raise ModelError(
                f"train.heads={settings.heads} does not divide train.dimension={settings.dimension}.\nChange either."
            )
        self.items = ItemEmbedding(features, settings.dimension, settings.uses_attributes)
        self.transformer = CausalTransformer(
            settings.dimension, settings.hidden, settings.layers, settings.heads, settings.history, settings.dropout
        )
        # An item without training rows is as popular as one with this many. Without vectors, that stays 0.
        self.cold_count = nn.Buffer(torch.zeros(()), persistent=self.items.has_vectors)
        self._item_vectors: Tensor | None = None

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        if self.items.has_vectors:
            found = context.first_fit and context.first_fit.get("cold_count")
            self.cold_count.fill_(found or _estimate_cold_count(train, valid, self.features.n_items))
        if not _has_a_next_event(train):
            log.warning("No user has two training rows, so sasrec has nothing to learn and ranks by popularity.")
            self.to(context.device).precompute(train)
            nn.init.zeros_(self.transformer.norm.weight)
            return {"best_epoch": 0, "epochs": []}
        if context.first_fit and not context.first_fit["best_epoch"]:
            # The first fit had nothing to learn, and so found no number of epochs.
            context = FitContext(context.seed, context.device, context.checkpoint_dir)
        history = super().fit(train, valid, context)
        return history | ({"cold_count": float(self.cold_count)} if self.items.has_vectors else {})

    def continue_training(self, train: Interactions, epochs: int, context: FitContext) -> None:
        """Train a fitted or loaded model for some more epochs, on rows that should include those it has learned from.

        Nothing is validated or checkpointed. Like `fit`, it draws from torch's default generators.
        """
        self.to(context.device).precompute(train)
        if _has_a_next_event(train):
            precision = choose_precision(self.settings.precision, context.device)
            Trainer(self, precision, len(train), is_warm_start=True).train(train, None, epochs, None)

    def precompute(self, train: Interactions) -> None:
        n_items = self.features.n_items
        self.training_histories = train.histories(self.features)
        self.items.counts.copy_(torch.bincount(train.item, minlength=n_items))
        self._item_vectors = None
        # An item without rows is never a negative, since nothing is known against it.
        self.warm_items, warm_index = train.item.unique(return_inverse=True)
        self.sampler = NegativeSampler(warm_index, len(self.warm_items), self.settings.popularity_power)
        self.loss_name = self.settings.choose_loss(len(self.warm_items), MAX_ITEMS_FOR_SOFTMAX)
        n_pairs = len((train.user * n_items + train.item).unique())
        # Lists leave out what a user has had, so the model need not spend its capacity on doing the same.
        self.masks_seen_items = 1 - n_pairs / len(train) <= MAX_SHARE_OF_REPEATS
        self._refuse_too_many_logits(len(train))

    def _refuse_too_many_logits(self, n_rows: int) -> None:
        n_candidates = len(self.warm_items) if self.loss_name == "softmax" else self.settings.negatives
        n_events = min(max(self.settings.batch_size, self.settings.history), n_rows)
        remedy = "Set train.loss=sampled-softmax, lower train.negatives or train.batch_size"
        self.settings.check_memory("sasrec", BYTES_PER_LOGIT * n_events * n_candidates, remedy)

    def training_batches(self, train: Interactions) -> Sequence[Tensor]:
        """Draw a new stream of events, and return batches of (windows, length) positions in it."""
        self.stream = EventStream.draw(self.training_histories, self.settings.shuffle)
        windows = self.stream.windows(self.settings.history)
        length = windows.shape[1]
        windows = windows[: math.ceil(self.settings.max_tokens / length)]
        return torch.split(windows, max(1, self.settings.batch_size // length))

    def training_loss(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor | float]:
        stream, positions = self.stream, batch.flatten()
        targets = stream.items[positions + 1]
        weights = None if stream.weights is None else stream.weights[positions + 1]
        negatives = self._draw_negatives()
        states, vectors = self._forward(batch, torch.cat([targets, negatives.items]))
        target_vectors, vectors = vectors.split([len(targets), len(negatives.items)])
        target_logits = (states * target_vectors).sum(dim=1) + self.log_popularity(targets)
        offsets = self.log_popularity(negatives.items)
        masked = stream.find_candidates(positions, negatives.items, self.features.n_items, self.masks_seen_items)
        if self.loss_name == "bpr":
            logits = torch.addmm(offsets, states, vectors.T)
            cells = to_device(logits, masked[0] * len(vectors) + masked[1])
            logits = logits.flatten().index_fill(0, cells, MASKED).view_as(logits)
            return bpr_loss(target_logits, logits, targets, negatives, weights), 0.0
        # This is the logQ correction of `sampled_softmax_loss`.
        offsets = offsets - to_device(offsets, negatives.log_q + math.log(len(vectors)))
        return shared_softmax_loss(states, vectors, offsets, target_logits, masked, weights), 0.0

    def _draw_negatives(self) -> Negatives:
        """Return the (negatives,) items of a step. The full softmax is a uniform draw that gives each item once."""
        if self.loss_name == "softmax":
            return Negatives(self.warm_items, torch.full(self.warm_items.shape, -math.log(len(self.warm_items))))
        drawn = self.sampler.sample(self.settings.negatives)
        return Negatives(self.warm_items[drawn.items], drawn.log_q)

    def fixed_shape_loss(self, rows: Interactions) -> FixedShapeSasRec:
        return FixedShapeSasRec(self, rows)

    def _forward(self, batch: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (events, dimension) states of a batch, and the (candidates, dimension) unit vectors of items."""
        # One lookup serves both, since the gradient of each lookup is as large as the whole table.
        embeddings = self.items(torch.cat([self.stream.items[batch.flatten()], candidates]))
        return self.states_and_unit_vectors(embeddings, self.stream.n_earlier[batch])

    def states_and_unit_vectors(self, embeddings: Tensor, n_earlier: Tensor) -> tuple[Tensor, Tensor]:
        """Encode the first embeddings, which are those of (windows, length) events, and normalise the others."""
        inputs, outputs = embeddings.split([n_earlier.numel(), len(embeddings) - n_earlier.numel()])
        return self._states(inputs, n_earlier), _unit_length(outputs)

    def _states(self, inputs: Tensor, n_earlier: Tensor, wanted: Tensor | None = None) -> Tensor:
        root = math.sqrt(self.settings.dimension)
        states: Tensor = self.transformer(inputs * root, n_earlier, wanted) * (1 / root / self.settings.temperature)
        return states

    def log_popularity(self, items: Tensor) -> Tensor:
        """Return the term that is added to the scores of (n,) items."""
        counts = gather(self.items.counts, items)
        return counts.where(counts > 0, self.cold_count).log1p()

    @torch.no_grad()
    def encode(self, histories: Histories) -> Tensor:
        """Return the (users, dimension + 1) vectors of any histories, on the model's device.

        The last column is 1. An empty history is 0 in the others, and so ranks by popularity.
        """
        if self.training:
            self.eval()
        states = self.items.ids.weight.new_zeros(len(histories), self.settings.dimension)
        lengths = histories.lengths.clamp(max=self.settings.history)
        # Histories of a similar length fill their windows best.
        order = lengths.argsort(stable=True)[int((lengths == 0).sum()) :]
        _, group_sizes = (lengths[order].cumsum(0) // EVENTS_PER_GROUP).unique_consecutive(return_counts=True)
        for group in torch.split(order, group_sizes.tolist()):
            items, n_earlier, last = pack_latest(histories.select(group), self.settings.history)
            states.index_copy_(0, to_device(states, group), self._states(self.items(items.flatten()), n_earlier, last))
        return functional.pad(states, (0, 1), value=1.0)

    @torch.no_grad()
    def item_vectors(self) -> Tensor:
        """Return the (items, dimension + 1) vectors of the catalogue, on the model's device. They must not be changed.

        The last column is the logarithm of one more than the item's number of training rows, or than `cold_count`.
        """
        if self.training:
            self.eval()
        if self._item_vectors is None:
            items = torch.arange(self.features.n_items)
            parts = [_unit_length(self.items(items)), self.log_popularity(items)[:, None]]
            self._item_vectors = torch.cat(parts, dim=1)
        return self._item_vectors

    def train(self, mode: bool = True) -> Self:
        """Set the mode, and forget the item vectors. Whoever changes the weights calls this or `eval` afterwards."""
        self._item_vectors = None
        return super().train(mode)

    def score_items(self, histories: Histories) -> Tensor:
        return self.encode(histories) @ self.item_vectors().T

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return score_pairs_from_histories(self, self.training_histories, users, items)

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        return self.encode(histories), self.item_vectors()

    def with_new_items(self, features: Features) -> Self:
        if not self.items.side_information:
            raise ModelError(
                "This sasrec was trained on ids alone, so it cannot score new items.\n"
                "Train it again on a dataset with item attributes, or with text.enabled=true."
            )
        # The initial weights are all replaced, so drawing them should not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            extended = type(self)(features, self.settings)
        state, n_new = self.state_dict(), features.n_items - self.features.n_items
        state["items.ids.weight"] = functional.pad(self.items.ids.weight.detach(), (0, 0, 0, n_new))
        state["items.counts"] = functional.pad(self.items.counts, (0, n_new))
        extended.to(self.items.counts).load_state_dict(state)
        extended.training_histories = self.training_histories
        return extended.eval()

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_histories(folder, self.training_histories)

    def load(self, folder: Path, device: torch.device) -> None:
        super().load(folder, device)
        self.training_histories = load_histories(folder)


def _has_a_next_event(train: Interactions) -> bool:
    return len(train.user.unique()) < len(train)


def _estimate_cold_count(train: Interactions, valid: Interactions | None, n_items: int) -> float:
    """Return how many training rows make an item as likely to be chosen as the average item that has none."""
    return len(train) / len(train.item.unique()) * cold_item_weight(train, valid, n_items)


def _unit_length(vectors: Tensor) -> Tensor:
    """Scale (n, dimension) vectors to the length 1, in half the time that `functional.normalize` takes on a CPU."""
    return vectors * ((vectors * vectors).sum(dim=1, keepdim=True) + 1e-12).rsqrt()
