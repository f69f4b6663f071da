"""The hybrid: stacked generalization, with a small network on the out-of-fold outputs of closed-form predictors."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, PROFILE_TAGS, USER_ATTRIBUTES
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.meta_features import N_META_FEATURES, Factors, fit_meta_features
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.ragged import gather, to_float32
from recmodels.progress import track
from recmodels.settings import Bounds, Dimension, HiddenSize, LayerCount
from recmodels.training.trainer import TrainerSettings

# These fractions of the users and items have all their rows in one fold, so that the network also trains on cold ones.
COLD_USERS, COLD_ITEMS = 0.03, 0.1
# The products of this many pairs fit in a CPU's cache.
CPU_CHUNK_PAIRS = 256


class HybridSettings(TrainerSettings):
    """The settings of `hybrid`. `hidden` and `layers` size the stacking network."""

    batch_size: int = 512
    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    averaging: float = 1.0
    # The rank of the truncated SVDs.
    dimension: Dimension = 256
    hidden: HiddenSize = 64
    layers: LayerCount = 2
    folds: Annotated[int, Bounds(2, 100)] = 5

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), PROFILE_TAGS)


class Hybrid(NeuralRecommender):
    """Trains a network on out-of-fold meta-features, and scores with meta-features fitted on all training rows."""

    settings_class = HybridSettings

    def __init__(self, features: Features, settings: HybridSettings) -> None:
        super().__init__(features, settings)
        # The widths of these depend on the data, so they are resized when they are fitted or loaded.
        self.users, self.items, self.readout = (nn.Buffer(torch.zeros(0, 0)) for _ in range(3))
        self.register_load_state_dict_pre_hook(_resize_buffers)  # type: ignore[no-untyped-call]
        self.mean, self.deviation = nn.Buffer(torch.zeros(N_META_FEATURES)), nn.Buffer(torch.ones(N_META_FEATURES))
        self.unit = nn.Buffer(torch.ones(()))
        self.out_of_fold: Tensor = nn.Buffer(torch.zeros(0, N_META_FEATURES), persistent=False)
        self.network = mlp(2 * N_META_FEATURES, settings.hidden, settings.layers, 1)
        self.shortcut = nn.Parameter(torch.zeros(2 * N_META_FEATURES))

    def precompute(self, rows: Interactions) -> None:
        features, device = self.features, self.mean.device
        rows = rows.to(device)
        content = ContentVectors.from_features(features, self.settings.dimension, device)
        deviation = rows.target.std(correction=0).clamp(min=1e-6)
        is_interaction = self.task.is_interaction(rows.target)

        def fit_on(used: Tensor) -> Factors:
            def matrix(kept: Tensor, values: Tensor) -> SparseMatrix:
                return SparseMatrix(
                    rows.user[kept], rows.item[kept], values[kept], (features.n_users, features.n_items)
                )

            targets = matrix(used, (rows.target - features.target_mean) / deviation)
            # The entries are scaled up to make up for the held-out fold, so that counts mean the same as on all rows.
            implicit = matrix(used & is_interaction, torch.ones_like(rows.target) / used.float().mean())
            return fit_meta_features(targets, implicit, content, self.settings.dimension)

        fold = self._assign_folds(rows)
        self.out_of_fold = torch.zeros(len(rows), N_META_FEATURES, device=device)
        for number in track(fold.unique().tolist(), "hybrid", "folds"):
            held_out = fold == number
            self.out_of_fold[held_out] = _meta_features(fit_on(~held_out), rows.user[held_out], rows.item[held_out])
        self.users, self.items, self.readout = vars(fit_on(fold >= 0)).values()
        deviations, mean = torch.std_mean(self.out_of_fold, dim=0, correction=0)
        self.mean.copy_(mean)
        # The network has learned nothing about a constant meta-feature, so an infinite deviation zeroes it.
        self.deviation.copy_(deviations.where(deviations > 1e-6, torch.inf))
        self.unit.fill_(self.task.score_scale(rows.target))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        factors = Factors(self.users, self.items, self.readout)
        return self._stack(_meta_features(factors, to_device(self.users, user), to_device(self.items, item)))

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, float]:
        return self._stack(gather(self.out_of_fold, batch)), 0.0

    def _stack(self, meta_features: Tensor) -> Tensor:
        """Apply the network and its linear shortcut to (pairs, meta-features), and return (pairs,) scores."""
        # Log odds are about linear in the logarithm of a count or a reconstructed entry. asinh is a signed logarithm.
        inputs = torch.cat(
            [(meta_features - self.mean) / self.deviation, (10 * meta_features / self.deviation).asinh() / 3], dim=1
        )
        output = to_float32(self.network(inputs)).flatten() + (inputs * self.shortcut).sum(dim=1)
        return self.to_scores(output * self.unit)

    def _assign_folds(self, rows: Interactions) -> Tensor:
        """Return the (rows,) fold of each training row."""
        folds, features = self.settings.folds, self.features
        fold = torch.randint(folds, (len(rows),))
        for owner, count, fraction in (
            (rows.user, features.n_users, COLD_USERS),
            (rows.item, features.n_items, COLD_ITEMS),
        ):
            owner_fold = torch.randint(folds, (count,)).where(torch.rand(count) < fraction, -1)[owner.cpu()]
            fold = owner_fold.where(owner_fold >= 0, fold)
        return fold.to(rows.user.device)


def _meta_features(factors: Factors, user: Tensor, item: Tensor) -> Tensor:
    """Compute the (pairs, meta-features) of (pairs,) users and items."""
    size = CPU_CHUNK_PAIRS if user.is_cpu else 64 * CPU_CHUNK_PAIRS
    return torch.cat(
        [
            factors.users.index_select(0, users).mul_(factors.items.index_select(0, items)) @ factors.readout
            for users, items in zip(user.split(size), item.split(size), strict=True)
        ]
    )


def _resize_buffers(model: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Give the factors the shapes that they have in the state that is about to be loaded."""
    for name in ("users", "items", "readout"):
        model.get_buffer(name).resize_(state[prefix + name].shape)
