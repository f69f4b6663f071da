"""The hybrid: stacked generalization, with a small network on the out-of-fold outputs of simpler predictors."""

import copy
import math
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recmodels.data.dataset import Features, Interactions
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, PROFILE_TAGS, USER_ATTRIBUTES
from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.models.history_based import TRAINING_HISTORIES, load_histories, save_histories
from recmodels.models.hybrid.cold_offset import estimate_cold_offset
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.factors import Factors
from recmodels.models.hybrid.folds import assign_folds
from recmodels.models.hybrid.item_maps import ItemMap
from recmodels.models.hybrid.leave_one_out import LeaveOneOut
from recmodels.models.hybrid.meta_features import N_META_FEATURES, fit_meta_features
from recmodels.models.hybrid.new_items import NewItemFactors
from recmodels.models.neural import SCORING_BATCH_SIZE, NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.ragged import gather, to_float32
from recmodels.progress import track
from recmodels.recommender import FitContext
from recmodels.settings import Bounds, Dimension, HiddenSize, ItemVectorSettings, LayerCount, Value
from recmodels.training.trainer import TrainerSettings

# The fit on all rows makes every score, so its sampler gets this many times the budget of a fold's.
FINAL_SAMPLING_EFFORT = 4
# The catalogue is scored for as many users at once as make about this many pairs.
CATALOGUE_CHUNK_PAIRS = 1 << 18
NEW_ITEM_FACTORS = "new_item_factors.npz"


class HybridSettings(ItemVectorSettings, TrainerSettings):
    """The settings of `hybrid`."""

    batch_size: int = 512
    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    averaging: float = 1.0
    dimension: Dimension = 256
    """The truncated SVDs behind the meta-features have this rank."""
    hidden: HiddenSize = 64
    """Each hidden layer of the stacking network has this width."""
    layers: LayerCount = 2
    """The stacking network has this many hidden layers."""
    folds: Annotated[int, Bounds(2, 100)] = 5
    """The out-of-fold meta-features are fitted on this many folds."""
    max_steps: Annotated[int, Bounds(1, 1_000_000_000)] = 10_000
    """Training ends with the epoch that reaches this many steps. The network has converged by then, but on a large
    dataset its validation loss would go on falling in the fifth decimal, and early stopping would wait."""

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return {"vectors": "none"}

    def max_epochs(self, n_samples: int) -> int:
        return min(self.epochs, math.ceil(self.max_steps / math.ceil(n_samples / self.batch_size)))

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), PROFILE_TAGS)


class Hybrid(NeuralRecommender):
    """Trains a network on out-of-fold meta-features, and scores with meta-features fitted on all training rows."""

    settings_class = HybridSettings
    version = 5
    items: Tensor
    is_cold: Tensor

    def __init__(self, features: Features, settings: HybridSettings) -> None:
        super().__init__(features, settings)
        # The widths of these depend on the data, so they are resized when they are fitted or loaded.
        self.users, self.items, self.readout = (nn.Buffer(torch.zeros(0, 0)) for _ in range(3))
        self.register_load_state_dict_pre_hook(_resize_to_state)  # type: ignore[no-untyped-call]
        self.unit = nn.Buffer(torch.ones(()))
        # The offset is added to the score of an item without training rows, for which `is_cold` is 1.
        self.is_cold, self.cold_offset = nn.Buffer(torch.zeros(features.n_items)), nn.Buffer(torch.zeros(()))
        self.out_of_fold: Tensor = nn.Buffer(torch.zeros(0, N_META_FEATURES), persistent=False)
        self._new_item_factors: NewItemFactors | None = None
        # Only explanations read these. Their weights are the targets, and they include the negatives.
        self._training_rows: Histories | None = None
        self.build_network(N_META_FEATURES)

    def build_network(self, n_meta_features: int) -> None:
        """Create an untrained stacking network for this number of meta-features."""
        self.mean, self.deviation = nn.Buffer(torch.zeros(n_meta_features)), nn.Buffer(torch.ones(n_meta_features))
        self.network = mlp(2 * n_meta_features, self.settings.hidden, self.settings.layers, 1)
        self.shortcut = nn.Parameter(torch.zeros(2 * n_meta_features))

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        history = super().fit(train, valid, context)
        is_cold = torch.bincount(train.item, minlength=self.features.n_items) == 0
        offset = context.first_fit["cold_offset"] if context.first_fit else 0.0
        if valid:
            scores = self.score_pairs(valid.user, valid.item)
            offset = estimate_cold_offset(self.task.loss, scores, valid.target, valid.item, is_cold[valid.item])
        self.is_cold.copy_(is_cold)
        self.cold_offset.fill_(offset)
        return history | {"cold_offset": offset}

    def precompute(self, rows: Interactions) -> None:
        features, device = self.features, self.mean.device
        cpu_rows, rows = rows, rows.to(device)
        content = ContentVectors.from_features(features, self.settings.dimension, device)
        standardised, is_interaction = self._standardise(rows.target), self.task.is_interaction(rows.target)
        self._training_rows = Histories.from_pairs(
            cpu_rows.user, cpu_rows.item.int(), features.n_users, cpu_rows.target
        )

        def fit_on(used: Tensor, sampling_effort: int = 1) -> tuple[Factors, list[ItemMap]]:
            def matrix(kept: Tensor, values: Tensor) -> SparseMatrix:
                return SparseMatrix(
                    rows.user[kept], rows.item[kept], values[kept], (features.n_users, features.n_items)
                )

            targets = matrix(used, standardised)
            # The entries are scaled up to make up for the held-out fold, so that counts mean the same as on all rows.
            implicit = matrix(used & is_interaction, torch.ones_like(rows.target) / used.float().mean())
            return fit_meta_features(targets, implicit, content, self.settings.dimension, sampling_effort)

        fold = assign_folds(cpu_rows, features, self.settings.folds).to(device)
        self.out_of_fold = torch.zeros(len(rows), N_META_FEATURES, device=device)
        for number in track(fold.unique().tolist(), "hybrid", "folds"):
            held_out = fold == number
            self.out_of_fold[held_out] = fit_on(~held_out)[0].for_pairs(rows.user[held_out], rows.item[held_out])
        factors, item_maps = fit_on(fold >= 0, FINAL_SAMPLING_EFFORT)
        self.users, self.items, self.readout = vars(factors).values()
        self._new_item_factors = NewItemFactors.on_cpu(content.item_encoder, item_maps)
        deviations, mean = torch.std_mean(self.out_of_fold, dim=0, correction=0)
        self.mean.copy_(mean)
        # The network has learned nothing about a constant meta-feature, so an infinite deviation zeroes it.
        self.deviation.copy_(deviations.where(deviations > 1e-6, torch.inf))
        self.unit.fill_(self.task.score_scale(rows.target / self.scale))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        factors = Factors(self.users, self.items, self.readout)
        scores = self._stack(factors.for_pairs(to_device(self.users, user), to_device(self.items, item)))
        return scores + self.cold_offset * gather(self.is_cold, item)

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        scores = self._score_all_items(Factors(self.users, self.items, self.readout), histories.users)
        return scores.add_((self.cold_offset * self.is_cold).cpu())

    @torch.no_grad()
    def contributions(self, user: int, listed: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (sources,) items that a user rated or chose, and what some scores lose without each.

        The losses are (sources, listed). An item with several rows has the sum of what is lost without each row.
        """
        if not (self._training_rows and self._new_item_factors):
            raise ModelError(
                "This hybrid was stored by an earlier version of recmill, which kept nothing to explain it with.\n"
                "Train it again, or leave out --explain."
            )
        rows, factors = self._training_rows, Factors(self.users.cpu(), self.items.cpu(), self.readout.cpu())
        assert rows.weights is not None
        shape = (len(self.users), len(self.items))
        targets = SparseMatrix(rows.rows, rows.items.long(), self._standardise(rows.weights), shape)
        left_out = LeaveOneOut(factors, targets, self.task.is_interaction(rows.weights), user)
        sources, source_of_row = left_out.items.unique(return_inverse=True)
        losses = torch.zeros(len(sources), len(listed))
        if losses.numel():
            users = torch.cat([factors.users[[user]], left_out.user_factors(self._new_item_factors.maps)])
            changed = Factors(users.to(self.users), gather(self.items, listed), self.readout)
            scores = self._score_all_items(changed, torch.arange(len(users)))
            losses.index_add_(0, source_of_row, scores[0] - scores[1:])
        return sources, losses

    def with_new_items(self, features: Features) -> Self:
        if self._new_item_factors is None:
            raise ModelError(
                "This hybrid was stored by an earlier version of recmill, which kept nothing to score new items with.\n"
                "Train it again, and then add the items."
            )
        added = self._new_item_factors(features, first_item=self.features.n_items)
        # The memo keeps the large tensors from being copied. None of them is changed after the fit.
        shared = (self.features, self.users, self.items, self.out_of_fold, self._new_item_factors, self._training_rows)
        extended = copy.deepcopy(self, {id(part): part for part in shared})
        extended.features, extended.items = features, torch.cat([self.items, added.to(self.items)])
        extended.is_cold = pad(self.is_cold, (0, len(added)), value=1)
        return extended

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self._new_item_factors:
            self._new_item_factors.save(folder / NEW_ITEM_FACTORS)
        if self._training_rows:
            save_histories(folder, self._training_rows)

    def load(self, folder: Path, device: torch.device) -> None:
        super().load(folder, device)
        path = folder / NEW_ITEM_FACTORS
        self._new_item_factors = NewItemFactors.load(path) if path.exists() else None
        self._training_rows = load_histories(folder) if (folder / TRAINING_HISTORIES).exists() else None

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, float]:
        return self._stack(gather(self.out_of_fold, batch)), 0.0

    def _standardise(self, targets: Tensor) -> Tensor:
        """Give the (rows,) targets of all training rows the mean 0 and the variance 1."""
        deviation = self.scale * (targets / self.scale).std(correction=0).clamp(min=1e-6)
        return (targets - self.features.target_mean) / deviation

    def _score_all_items(self, factors: Factors, users: Tensor) -> Tensor:
        """Return the (users, items) scores of (users,) rows of the factors with all of their items."""
        n_items, scores = len(factors.items), []
        batch_size = SCORING_BATCH_SIZE if self.users.is_cpu else CATALOGUE_CHUNK_PAIRS
        for block in users.split(max(1, CATALOGUE_CHUNK_PAIRS // n_items)):
            meta_features = factors.for_all_items(to_device(self.users, block)).flatten(1).T
            scores += [self._stack(batch.contiguous()) for batch in meta_features.split(batch_size)]
        return torch.cat(scores).view(-1, n_items).cpu()

    def _stack(self, meta_features: Tensor) -> Tensor:
        """Apply the network and its linear shortcut to (pairs, meta-features), and return (pairs,) scores."""
        # Log odds are about linear in the logarithm of a count or a reconstructed entry. asinh is a signed logarithm.
        inputs = torch.cat(
            [(meta_features - self.mean) / self.deviation, (10 * meta_features / self.deviation).asinh() / 3], dim=1
        )
        output = to_float32(self.network(inputs)).flatten() + (inputs * self.shortcut).sum(dim=1)
        return self.to_scores(output * self.unit)


def _resize_to_state(model: Hybrid, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give the model the shapes of the state that is about to be loaded."""
    for name in ("users", "items", "readout"):
        model.get_buffer(name).resize_(state[prefix + name].shape)
    # A model of an earlier version has no offset.
    for name in ("is_cold", "cold_offset"):
        state.setdefault(prefix + name, torch.zeros_like(model.get_buffer(name)))
    # It may also have fewer meta-features. Its factors alone define them, so it scores as it did.
    if model.readout.shape[1] != len(model.mean):
        model.build_network(model.readout.shape[1])
        model.to(model.readout.device)
