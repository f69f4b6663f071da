"""A user's own nn.Module, trained and evaluated like the built-in models."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from recmodels.data.dataset import Features, load_dataset
from recmodels.errors import ModelError
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import choose_device, to_device
from recmodels.registry import parse_values
from recmodels.settings import GradientSettings
from recmodels.training.fit import evaluate, fit

# A refit would need a second, untrained module.
SETTINGS = [field.name for field in fields(GradientSettings) if field.name != "refit"]


class OwnModel(NeuralRecommender):
    """Unlike a built-in model, the module has all its tensors and its arguments on the device."""

    def __init__(self, features: Features, module: nn.Module) -> None:
        super().__init__(features)
        self.module = module

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        nn.Module._apply(self, fn, recurse)
        return self

    def running_buffers(self) -> list[Tensor]:
        return list(self.buffers())

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        weight = next(self.parameters())
        output = self.module(to_device(weight, user), to_device(weight, item))
        if not isinstance(output, Tensor) or output.numel() != len(user):
            found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ModelError(
                f"For {len(user)} pairs, the module returned {found}.\n"
                "Have forward(user, item) return one logit or rating for each pair."
            )
        return output.flatten()


def fit_module(module: nn.Module, folder: Path, values: Mapping[str, Any], seed: int, device: str) -> dict[str, Any]:
    """The module is left with its best weights. Returns what a model's metrics.json would hold."""
    for name in parse_values(values).keys() - SETTINGS:
        raise ModelError(f"train.{name} does not apply to your own module.\nThese do: {', '.join(SETTINGS)}.")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ModelError("The module has no parameters to train.\nGive it some, or unfreeze them.")
    settings = GradientSettings(**parse_values(values))
    dataset = load_dataset(folder, settings)
    own = OwnModel(dataset.features, module)
    model, training = fit(dataset, type(module).__name__, settings, seed, choose_device(device), model=own)
    return {**evaluate(dataset, model, settings, seed)[0], "training": training}
