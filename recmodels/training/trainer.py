"""The one training loop."""

import copy
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recmodels.data.dataset import Interactions
from recmodels.errors import DivergenceError
from recmodels.evaluation.metrics import LOSS
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.progress import log, track
from recmodels.settings import GradientSettings
from recmodels.training.checkpoint import load_state, save_state

# An epoch of a small dataset is a few steps, too few to tell a slow start from the end of learning.
LEAST_PATIENCE_STEPS = 50
# The loss's second derivative at an output of zero, which is how hard one row pulls.
CURVATURE = {"labels": 0.25, "ratings": 2.0}


@dataclass(frozen=True)
class Epoch:
    number: int
    train_loss: float
    valid: dict[str, float]


class Trainer:
    """Adam on the model, and a moving average of its weights.

    The average stands in for a decaying learning rate, which would need to know when training will stop.
    """

    def __init__(self, model: NeuralRecommender, settings: GradientSettings, precision: str, n_samples: int) -> None:
        self.model = model
        self.averaged = copy.deepcopy(model)
        l2 = settings.weight_decay + settings.shrinkage * CURVATURE[model.features.task] / n_samples
        self._adam = torch.optim.Adam(model.parameters(), settings.learning_rate, weight_decay=l2, fused=True)
        self._weights: list[Tensor] = list(model.parameters())
        self._means: list[Tensor] = list(self.averaged.parameters())
        self._in_bfloat16 = precision == "bfloat16"
        self._horizon = max(1.0, settings.averaging * math.ceil(n_samples / settings.batch_size))
        self._steps = 0

    def step(self, rows: Interactions, batch: Tensor) -> Tensor:
        with torch.autocast(self._weights[0].device.type, torch.bfloat16, enabled=self._in_bfloat16):
            output, penalty = self.model.training_output(rows, batch)
        for_labels = self.model.features.task == "labels"
        loss = (functional.binary_cross_entropy_with_logits if for_labels else functional.mse_loss)(
            output.float(), to_device(output, rows.target[batch])
        )
        self._adam.zero_grad()
        (loss + penalty).backward()
        self._adam.step()
        self._steps += 1
        # Early on, only the latest tenth of the steps counts, so that the random start is soon forgotten.
        share = 1 / min(self._horizon, 1 + self._steps / 10)
        with torch.no_grad():
            torch._foreach_lerp_(self._means, self._weights, share)
        return loss.detach()

    def averages(self) -> list[Tensor]:
        return [mean.detach().clone() for mean in _learned(self.averaged)]

    def state(self) -> dict[str, Any]:
        """Buffers are left out: they come from `Model.fit`, which the seed repeats."""
        return {"weights": self._weights, "means": self._means, "adam": self._adam.state_dict(), "steps": self._steps}

    def restore(self, state: Mapping[str, Any]) -> None:
        _assign(self._weights, state["weights"])
        _assign(self._means, state["means"])
        self._adam.load_state_dict(state["adam"])
        self._steps = state["steps"]


def descend(
    model: NeuralRecommender,
    train: Interactions,
    valid: Interactions | None,
    settings: GradientSettings,
    precision: str,
    state_file: Path | None = None,
) -> list[Epoch]:
    """Leave `model` with the weights of its best epoch on `valid`, or without such rows of its last.

    Each epoch is saved in `state_file`, and training carries on from what that holds.
    """
    samples = torch.repeat_interleave(train.repeat)
    trainer = Trainer(model, settings, precision, len(samples))
    patience = max(settings.patience, LEAST_PATIENCE_STEPS / math.ceil(len(samples) / settings.batch_size))
    device = next(model.parameters()).device
    history: list[Epoch] = []
    if state_file and (saved := load_state(state_file, device)):
        trainer.restore(saved["optimisation"])
        history, best_weights = [Epoch(**epoch) for epoch in saved["history"]], saved["best"]
        log.info("Carrying on after epoch %d", len(history))

    def best() -> int:
        return best_epoch(history, LOSS[model.features.task]).number if history and valid else len(history)

    while len(history) < settings.epochs and len(history) - best() < patience:
        history.append(_epoch(len(history) + 1, trainer, train, samples, valid, settings.batch_size))
        if best() == len(history):
            best_weights = trainer.averages()
        if state_file:
            state = {"optimisation": trainer.state(), "history": [*map(asdict, history)], "best": best_weights}
            save_state(state_file, state, device)
    _assign(_learned(model), best_weights)
    return history


def best_epoch(history: list[Epoch], metric: str) -> Epoch:
    return min(history, key=lambda epoch: epoch.valid[metric])


def _epoch(
    number: int, trainer: Trainer, train: Interactions, samples: Tensor, valid: Interactions | None, batch_size: int
) -> Epoch:
    started, model = time.monotonic(), trainer.model
    model.train()
    total_loss = next(model.parameters()).new_zeros(())
    shuffled = samples[torch.randperm(len(samples))]
    for batch in track(shuffled.split(batch_size), f"epoch {number}"):
        total_loss += trainer.step(train, batch) * len(batch)
    _assign(trainer.averaged.running_buffers(), model.running_buffers())
    epoch = Epoch(number, total_loss.item() / len(samples), trainer.averaged.measure(valid) if valid else {})
    if not math.isfinite(epoch.train_loss + epoch.valid.get(LOSS[model.features.task], 0)):
        raise DivergenceError(f"The loss is not finite in epoch {number}.\nLower train.learning_rate.")
    figures = ", ".join(f"{name} {value:.4f}" for name, value in epoch.valid.items())
    validation = f"; validation {figures}" if valid else ""
    log.info("epoch %d: loss %.4f%s (%.1f s)", number, epoch.train_loss, validation, time.monotonic() - started)
    return epoch


def _learned(model: NeuralRecommender) -> list[Tensor]:
    return [*model.parameters(), *model.running_buffers()]


@torch.no_grad()
def _assign(weights: list[Tensor], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
