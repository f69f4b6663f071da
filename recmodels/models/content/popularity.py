"""Predicting from an item's content how popular it will be."""

import torch
from torch import Tensor

from recmodels.models.content.item_content import ItemContent

# The penalties that are tried, as multiples of the number of items.
PENALTIES = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 100.0)
MAX_ITEMS = 20_000


def fit_popularity(content: ItemContent, degree: Tensor) -> Tensor:
    """Regress the logarithm of the (items,) numbers of users on the content, over the items that have users.

    Returns:
        The coefficients for `predict_popularity`, of which the last is the intercept.
    """
    items = degree.nonzero().flatten()
    items = items[torch.randperm(len(items))[:MAX_ITEMS].to(items.device)]
    inputs, target = _inputs(content, items), degree[items].log()
    mean = inputs.mean(dim=0)
    inputs, centred = inputs - mean, target - target.mean()
    variances, components = torch.linalg.eigh((inputs.T @ inputs).double())
    variances, components = variances.float().clamp(min=0), components.float()
    rotated = inputs @ components
    # All three have a column for each penalty. A leave-one-out residual is the ordinary one over 1 - leverage.
    inverses = 1 / (variances[:, None] + len(items) * variances.new_tensor(PENALTIES))
    solutions = (rotated.T @ centred)[:, None] * inverses
    residuals = (centred[:, None] - rotated @ solutions) / (1 - rotated.square() @ inverses).clamp(min=1e-3)
    best = residuals.square().mean(dim=0).argmin()
    coefficients = components @ solutions[:, best]
    # The mean of a count lies above the exponential of its mean logarithm, by this factor (Duan's smearing estimate).
    smearing = residuals[:, best].exp().mean().log()
    return torch.cat([coefficients, (target.mean() - mean @ coefficients + smearing)[None]])


def predict_popularity(content: ItemContent, coefficients: Tensor) -> Tensor:
    """Return the (items,) logarithms of the expected numbers of users."""
    blocks = torch.arange(content.n_items, device=coefficients.device).split(MAX_ITEMS)
    return torch.cat([_inputs(content, items) @ coefficients[:-1] for items in blocks]) + coefficients[-1]


def _inputs(content: ItemContent, items: Tensor) -> Tensor:
    return torch.cat([part[items] for part in (content.amounts, *content.vectors.values())], dim=1)
