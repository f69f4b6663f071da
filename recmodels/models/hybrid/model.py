"""The hybrid: a small network on closed-form predictors, which it learns to weigh on rows that they did not see."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, PROFILE_TAGS, USER_ATTRIBUTES
from recmodels.models.hybrid.content import Descriptions
from recmodels.models.hybrid.signals import N_SIGNALS, Factors, fit_signals
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.ragged import gather, to_float32
from recmodels.progress import track
from recmodels.settings import Bounds, Dimension, HiddenSize, LayerCount
from recmodels.training.trainer import TrainerSettings

# These shares of the users and items are held out whole, so that the network also learns what to do with cold ones.
COLD_USERS, COLD_ITEMS = 0.03, 0.1
# Few enough that their products stay in the processor's cache.
PAIRS_AT_ONCE = 256


class HybridSettings(TrainerSettings):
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
    settings_class = HybridSettings

    def __init__(self, features: Features, settings: HybridSettings) -> None:
        super().__init__(features, settings)
        # Their widths depend on the data.
        self.users, self.items, self.readout = (nn.Buffer(torch.zeros(0, 0)) for _ in range(3))
        self.register_load_state_dict_pre_hook(_take_stored_shapes)  # type: ignore[no-untyped-call]
        self.mean, self.deviation = nn.Buffer(torch.zeros(N_SIGNALS)), nn.Buffer(torch.ones(N_SIGNALS))
        self.unit = nn.Buffer(torch.ones(()))
        self.out_of_fold: Tensor = nn.Buffer(torch.zeros(0, N_SIGNALS), persistent=False)
        self.network = mlp(2 * N_SIGNALS, settings.hidden, settings.layers, 1)
        self.shortcut = nn.Parameter(torch.zeros(2 * N_SIGNALS))

    def precompute(self, rows: Interactions) -> None:
        features, device = self.features, self.mean.device
        rows = rows.to(device)
        described = Descriptions.of(features, self.settings.dimension, device)
        deviation = rows.target.std(correction=0).clamp(min=1e-6)
        is_present = self.task.is_interaction(rows.target)

        def fitted(used: Tensor) -> Factors:
            def matrix(kept: Tensor, values: Tensor) -> SparseMatrix:
                return SparseMatrix(
                    rows.user[kept], rows.item[kept], values[kept], (features.n_users, features.n_items)
                )

            targets = matrix(used, (rows.target - features.target_mean) / deviation)
            # Scaled up for the rows left out, so that a signal means the same in a fold as on all rows.
            present = matrix(used & is_present, torch.ones_like(rows.target) / used.float().mean())
            return fit_signals(targets, present, described, self.settings.dimension)

        fold = self._folds(rows)
        self.out_of_fold = torch.zeros(len(rows), N_SIGNALS, device=device)
        for number in track(fold.unique().tolist(), "hybrid", "folds"):
            held = fold == number
            self.out_of_fold[held] = _signals(fitted(~held), rows.user[held], rows.item[held])
        self.users, self.items, self.readout = vars(fitted(fold >= 0)).values()
        of_signals, mean = torch.std_mean(self.out_of_fold, dim=0, correction=0)
        self.mean.copy_(mean)
        # A signal that never varied has taught the network nothing, and must stay silent.
        self.deviation.copy_(of_signals.where(of_signals > 1e-6, torch.inf))
        self.unit.fill_(self.task.score_scale(rows.target))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        factors = Factors(self.users, self.items, self.readout)
        return self._combined(_signals(factors, to_device(self.users, user), to_device(self.items, item)))

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, float]:
        return self._combined(gather(self.out_of_fold, batch)), 0.0

    def _combined(self, signals: Tensor) -> Tensor:
        # Log odds follow the logarithm of a count or of a rebuilt entry, and asinh is one that passes through zero.
        inputs = torch.cat([(signals - self.mean) / self.deviation, (10 * signals / self.deviation).asinh() / 3], dim=1)
        output = to_float32(self.network(inputs)).flatten() + (inputs * self.shortcut).sum(dim=1)
        return self.to_scores(output * self.unit)

    def _folds(self, rows: Interactions) -> Tensor:
        folds, features = self.settings.folds, self.features
        fold = torch.randint(folds, (len(rows),))
        for owner, count, share in (
            (rows.user, features.n_users, COLD_USERS),
            (rows.item, features.n_items, COLD_ITEMS),
        ):
            whole = torch.randint(folds, (count,)).where(torch.rand(count) < share, -1)[owner.cpu()]
            fold = whole.where(whole >= 0, fold)
        return fold.to(rows.user.device)


def _signals(factors: Factors, user: Tensor, item: Tensor) -> Tensor:
    size = PAIRS_AT_ONCE if user.is_cpu else 64 * PAIRS_AT_ONCE
    return torch.cat(
        [
            factors.users.index_select(0, users).mul_(factors.items.index_select(0, items)) @ factors.readout
            for users, items in zip(user.split(size), item.split(size), strict=True)
        ]
    )


def _take_stored_shapes(model: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    for name in ("users", "items", "readout"):
        model.get_buffer(name).resize_(state[prefix + name].shape)
