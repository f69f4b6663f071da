"""What the training loop and a saved model ask of a network."""

import pkgutil
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.evaluation import metrics
from recmodels.nn.ragged import to_float32
from recmodels.registry import MODELS
from recmodels.settings import Settings

SCORING_BATCH = 4096


class NeuralRecommender(nn.Module):
    """`forward(user, item)` gives one number for each pair of indexes: a logit for labels, else a rating.

    Only floats go to a GPU. Rows and indexes stay on the host, which works out each batch's shapes by itself and
    so never waits for an answer from the device. `spread`, `sum_by` and `beside` send an index where it is used.
    """

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        # A network starts near zero, which is even odds for a label but far from any rating.
        self.offset = features.target_mean if features.task == "ratings" else 0.0

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def on_floats(tensor: Tensor) -> Tensor:
            return fn(tensor) if tensor.is_floating_point() else tensor

        super()._apply(on_floats, recurse)  # type: ignore[no-untyped-call]
        return self

    def fit(self, rows: Interactions) -> None:
        """Whatever is computed from the training rows directly, before any gradient step."""

    def running_buffers(self) -> list[Tensor]:
        """Those that a training step changes, such as a batch norm's."""
        return []

    def training_output(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor | float]:
        """The outputs for these positions among the rows that `fit` saw, and a penalty to add to their mean loss."""
        return self(rows.user[batch], rows.item[batch]), 0.0

    def with_offset(self, output: Tensor) -> Tensor:
        # bfloat16 resolves a rating near 4 only to a thirty-second.
        return to_float32(output).flatten() + self.offset

    @torch.no_grad()
    def outputs(self, user: Tensor, item: Tensor) -> Tensor:
        """For any number of pairs, on the CPU. Never computed in reduced precision."""
        self.eval()
        batches = zip(user.cpu().split(SCORING_BATCH), item.cpu().split(SCORING_BATCH), strict=True)
        return torch.cat([self(users, items) for users, items in batches]).double().cpu()

    def score(self, user: Tensor, item: Tensor) -> NDArray[np.float64]:
        return self.as_scores(self.outputs(user, item))

    def over_all_items(self, users: Tensor) -> Tensor:
        """A row of outputs for each user. Item by item, because the graph models share an item's work among them."""
        n_items = self.features.n_items
        return (
            self.outputs(users.repeat(n_items), torch.arange(n_items).repeat_interleave(len(users))).view(n_items, -1).T
        )

    def as_scores(self, outputs: Tensor) -> NDArray[np.float64]:
        """Probabilities, or ratings within the range seen in training."""
        if self.features.task == "labels":
            return outputs.sigmoid().numpy()
        return outputs.clamp(self.features.target_min, self.features.target_max).numpy()

    def measure(self, rows: Interactions) -> dict[str, float]:
        scores = self.score(rows.user, rows.item)
        return metrics.overall(self.features.task, rows.user.numpy(), rows.target.numpy(), scores)


def build_model(name: str, features: Features, settings: Settings) -> NeuralRecommender:
    model: NeuralRecommender = pkgutil.resolve_name(f"recmodels.{MODELS[name].network}")(features, settings)
    return model
