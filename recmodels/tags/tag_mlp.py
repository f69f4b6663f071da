"""The tag-aware MLP of Boudiba and Dkaki (CIRCLE 2022), equations 6 to 8."""

import torch
from torch import Tensor, nn

from recmodels.data import Features
from recmodels.model import Model
from recmodels.settings import TagMlpSettings


class TagMlp(Model):
    """A user and an item are known by their tag vectors alone, or with no embedding by their ids alone."""

    def __init__(self, features: Features, settings: TagMlpSettings) -> None:
        super().__init__(features)
        self.user = _representation(features, "user", features.n_users, settings)
        self.item = _representation(features, "item", features.n_items, settings)
        self.layers = nn.Sequential(
            nn.Linear(3 * settings.dimension, settings.hidden),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.hidden, settings.hidden),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
        )
        self.regressor = nn.Linear(settings.hidden, 1)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        users, items = self.user(user), self.item(item)
        hidden = self.layers(torch.cat([users, items, users * items], dim=1))
        # bfloat16 resolves a rating near 4 only to a thirty-second.
        output: Tensor = self.regressor(hidden).squeeze(1).float() + self.offset
        return output


class ProjectedProfiles(nn.Module):
    """The projection E or F of the profile vectors. Everyone without tags shares the projection's bias."""

    def __init__(self, vectors: Tensor, tagged: Tensor, dimension: int) -> None:
        super().__init__()
        standard = torch.zeros_like(vectors)
        if tagged.any():
            # BERT's [CLS] vectors are nearly parallel, so what tells them apart is small beside their mean.
            centred = vectors[tagged] - vectors[tagged].mean(dim=0)
            standard[tagged] = centred / centred.square().mean().sqrt().clamp(min=1e-6)
        self.vectors = nn.Buffer(standard, persistent=False)
        self.projection = nn.Linear(vectors.shape[1], dimension)

    def forward(self, index: Tensor) -> Tensor:
        projected: Tensor = self.projection(self.vectors[index])
        return projected


def _representation(features: Features, side: str, count: int, settings: TagMlpSettings) -> nn.Module:
    if settings.embedding == "none":
        embedding = nn.Embedding(count, settings.dimension)
        nn.init.normal_(embedding.weight, std=0.1)
        return embedding
    vectors, n_tags = features.tensors[f"{side}_vectors"], features.tensors[f"{side}_n_tags"]
    return ProjectedProfiles(vectors, n_tags > 0, settings.dimension)
