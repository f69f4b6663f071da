"""What the training loop and a saved model ask of a network."""

import pkgutil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from recmodels import metrics
from recmodels.data import Features, Rows
from recmodels.settings import MODELS, Settings

SCORING_BATCH = 8192


class Model(nn.Module):
    """`forward(user, item)` gives one number for each pair of indexes: a logit for labels, else a rating."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        # A network starts near zero, which is even odds for a label but far from any rating.
        self.offset = features.target_mean if features.task == "ratings" else 0.0

    def fit(self, rows: Rows) -> None:
        """Whatever is computed from the training rows directly, before any gradient step."""

    @torch.no_grad()
    def score(self, user: Tensor, item: Tensor) -> NDArray[np.float64]:
        """Probabilities, or ratings within the range seen in training. Never in reduced precision."""
        self.eval()
        device = next(iter(self.state_dict().values())).device
        batches = zip(user.to(device).split(SCORING_BATCH), item.to(device).split(SCORING_BATCH), strict=True)
        outputs = torch.cat([self(users, items) for users, items in batches]).double()
        if self.features.task == "labels":
            return outputs.sigmoid().cpu().numpy()
        return outputs.clamp(self.features.target_min, self.features.target_max).cpu().numpy()

    def measure(self, rows: Rows, scores: NDArray[np.float64] | None = None) -> dict[str, float]:
        measure = metrics.label_metrics if self.features.task == "labels" else metrics.rating_metrics
        scores = self.score(rows.user, rows.item) if scores is None else scores
        return measure(rows.user.cpu().numpy(), rows.target.cpu().numpy(), scores)


def build_model(name: str, features: Features, settings: Settings) -> Model:
    model: Model = pkgutil.resolve_name(MODELS[name].network)(features, settings)
    return model
