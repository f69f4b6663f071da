"""The training loop of every model that learns by gradient descent."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from recmodels.data.dataset import Interactions
from recmodels.errors import DivergenceError
from recmodels.progress import log, track
from recmodels.settings import Bounds, Choice, LogUniform, Settings
from recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from recmodels.training.fixed_shapes import FixedShapeSteps, NoFixedShapesError

if TYPE_CHECKING:
    from recmodels.models.neural import NeuralRecommender

# An epoch of a small dataset is a few steps, too few to tell a slow start from convergence.
MIN_PATIENCE_STEPS = 50


class TrainerSettings(Settings):
    """The settings of the training loop."""

    epochs: Annotated[int, Bounds(1, 100_000)] = 100
    """Training takes at most this many epochs. The epoch with the best validation log loss, RMSE or NDCG@10 is kept."""
    patience: Annotated[int, Bounds(1, 100_000)] = 2
    """Training stops after this many epochs without a better validation metric, but it waits for at least 50 steps."""
    batch_size: Annotated[int, Bounds(1, 100_000_000)] = 2048
    """Each step of Adam takes this many rows. Under `ranking` and `next-item`, a small dataset gets smaller batches, so
    that an epoch has at least eight."""
    learning_rate: Annotated[float, Bounds(1e-12, 10), LogUniform(5e-4, 3e-2)] = 5e-3
    """This is Adam's learning rate, which stays constant."""
    weight_decay: Annotated[float, Bounds(0, 10)] = 0.0
    """This L2 penalty on all weights is added to the mean loss, which is how papers state it. It adds to
    `train.shrinkage`."""
    shrinkage: Annotated[float, Bounds(0, 1_000_000), LogUniform(0.5, 200.0)] = 28.0
    """This L2 penalty on all weights is stated as a number of further rows that pull each weight to zero. Unlike a
    weight decay, it needs no change when the dataset grows."""
    averaging: Annotated[float, Bounds(0, 100)] = 0.5
    """The weights that are validated and saved are a moving average over about this many epochs. 0 turns the averaging
    off."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`bfloat16` trains in mixed precision, and `auto` chooses it on a GPU or an x86 CPU that has it natively.
    Evaluation is always in float32."""

    def max_epochs(self, n_samples: int) -> int:
        """Return the largest number of epochs to train for, if each has `n_samples` rows."""
        return self.epochs

    def search_grid(self) -> dict[str, Choice]:
        """Return the tag paper's grid of learning rates and dimensions."""
        grid = {"learning_rate": Choice([0.0001, 0.0005, 0.001, 0.005])}
        if hasattr(self, "dimension"):
            grid["dimension"] = Choice([100, 200, 300, 400, 500, 1000])
        return grid


class StepSettings(TrainerSettings):
    """The setting of the models whose training step also has a form with fixed shapes, which is meant for a GPU."""

    step: Literal["ragged", "fixed", "captured", "compiled"] = "ragged"
    """It says how a training step is computed. `ragged` suits a CPU. `fixed`, `captured` and `compiled` use tensors of
    fixed shapes, and are meant for a GPU. See docs/training.md#fixed-shapes-on-a-gpu."""


@dataclass(frozen=True)
class Epoch:
    """The log of one epoch. `valid` is empty if there are no validation rows."""

    number: int
    train_loss: float
    valid: dict[str, float]


class Trainer:
    """Trains a model with Adam, early stopping and an exponential moving average of the weights.

    The average takes the place of a decaying learning rate, which would need to know when training will stop.

    Args:
        model: The model, already on its device. Its settings are a TrainerSettings.
        precision: "float32", or "bfloat16" for mixed precision.
        n_samples: The number of rows in an epoch, counting each repeat.
        is_warm_start: Whether the model has been trained before, so that its present weights are worth averaging.
    """

    def __init__(self, model: NeuralRecommender, precision: str, n_samples: int, is_warm_start: bool = False) -> None:
        settings: TrainerSettings = model.settings
        self.model, self._settings = model, settings
        # torch's AveragedModel would copy every buffer, and wait for the GPU, at each step. The memo shares the
        # features, which never change.
        self._averaged = copy.deepcopy(model, {id(tensor): tensor for tensor in model.features.tensors.values()})
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self._averaged.parameters())
        l2 = settings.weight_decay + settings.shrinkage * model.task.loss.curvature / n_samples
        self._optimizer = torch.optim.Adam(self._weights, settings.learning_rate, weight_decay=l2, fused=True)
        self._uses_bfloat16 = precision == "bfloat16"
        self._steps_per_epoch = math.ceil(n_samples / settings.batch_size)
        self._steps, self._is_warm_start = 0, is_warm_start
        self._step_kind = settings.step if isinstance(settings, StepSettings) else "ragged"
        self._fixed_steps: FixedShapeSteps | None = None

    def update_averaged_model(self) -> NeuralRecommender:
        """Give the copy with the averaged weights the model's running buffers, and return it ready to score."""
        _copy_into(self._averaged.running_buffers(), self.model.running_buffers())
        # A model may keep what it has computed from its weights until its mode is set again.
        return self._averaged.eval()

    def train(
        self, train: Interactions, valid: Interactions | None, epochs: int, checkpoint: Path | None
    ) -> list[Epoch]:
        """Train, and leave the model with the weights of its best epoch.

        Args:
            train: The training rows.
            valid: The rows that choose the best epoch. Without them, it is the last.
            epochs: The largest number of epochs.
            checkpoint: A file that is written after each epoch. Training resumes from it if it exists.
        """
        patience = max(self._settings.patience, MIN_PATIENCE_STEPS / self._steps_per_epoch)
        device = self._weights[0].device
        history: list[Epoch] = []
        if checkpoint and (saved := load_checkpoint(checkpoint, device)):
            self._load_state_dict(saved["trainer"])
            history, best_weights = [Epoch(**epoch) for epoch in saved["history"]], saved["best"]
            log.info("Resuming after epoch %d", len(history))

        while len(history) < epochs and len(history) - self.best_epoch(history) < patience:
            history.append(self._run_epoch(len(history) + 1, train, valid))
            if self.best_epoch(history) == len(history):
                best_weights = [tensor.detach().clone() for tensor in _learned_tensors(self._averaged)]
            if checkpoint:
                state = {"trainer": self._state_dict(), "history": [*map(asdict, history)], "best": best_weights}
                save_checkpoint(checkpoint, state, device)
        _copy_into(_learned_tensors(self.model), best_weights)
        # Gradients that a CUDA graph has written would keep its memory.
        self._optimizer.zero_grad()
        self.model.eval()
        return history

    def best_epoch(self, history: list[Epoch]) -> int:
        """Return the number of the epoch with the best validation metric, or of the last if none was validated."""
        if not history or not history[0].valid:
            return len(history)
        return min(history, key=lambda epoch: self.model.task.objective(epoch.valid)).number

    def step(self, rows: Interactions, batch: Tensor) -> Tensor:
        """Take one gradient step on the rows in the (batch,) positions, and return their standardised loss."""
        (loss,) = self._ragged_backward(rows, [batch])
        self._update()
        return loss

    def train_epoch(self, train: Interactions, label: str = "epoch") -> Tensor:
        """Take an epoch's steps, and return their mean standardised loss. Every call must pass the same rows."""
        self.model.train()
        self._prepare_fixed_steps(train)
        batches = self.model.training_batches(train)
        losses = self._fixed_steps.backward(batches) if self._fixed_steps else self._ragged_backward(train, batches)
        total_loss = self._weights[0].new_zeros(())
        for batch, loss in zip(track(batches, label), losses, strict=True):
            self._update()
            total_loss += loss * len(batch)
        return total_loss.double() / sum(map(len, batches))

    def _prepare_fixed_steps(self, train: Interactions) -> None:
        if self._step_kind == "ragged" or self._fixed_steps:
            return
        try:
            self._fixed_steps = FixedShapeSteps(self.model, train, self._step_kind, self._uses_bfloat16)
        except NoFixedShapesError as reason:
            log.warning("train.step=%s cannot be used, because %s. The steps are ragged.", self._step_kind, reason)
            self._step_kind = "ragged"

    def _ragged_backward(self, rows: Interactions, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Set the weights' gradients for each batch in turn, and yield its loss."""
        for batch in batches:
            with torch.autocast(self._weights[0].device.type, torch.bfloat16, enabled=self._uses_bfloat16):
                loss, penalty = self.model.training_loss(rows, batch)
            self._optimizer.zero_grad()
            (loss + penalty).backward()
            yield loss.detach()

    def _update(self) -> None:
        """Move the weights along their gradients, and the averages towards the weights."""
        self._optimizer.step()
        self._steps += 1
        # Early on, only the latest tenth of the steps counts, so that the random initialisation is soon forgotten.
        longest = 1 + self._steps / (2 if self._is_warm_start else 10)
        horizon = min(max(1.0, self._settings.averaging * self._steps_per_epoch), longest)
        get_ema_multi_avg_fn(decay=1 - 1 / horizon)(self._averages, self._weights, None)

    def _run_epoch(self, number: int, train: Interactions, valid: Interactions | None) -> Epoch:
        started, task = time.monotonic(), self.model.task
        # The log shows a squared error in the ratings' own unit. Any other loss has a scale of 1.
        train_loss = self.train_epoch(train, f"epoch {number}").item() * self.model.scale**2
        if not (math.isfinite(train_loss) and all(weight.isfinite().all() for weight in self._averages)):
            raise DivergenceError(f"The loss is not finite in epoch {number}.\nLower train.learning_rate.")

        averaged = self.update_averaged_model()
        metrics = task.validate(averaged, train, valid) if valid else {}
        listed = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        validation = f"; validation {listed}" if valid else ""
        log.info("epoch %d: loss %.4f%s (%.1f s)", number, train_loss, validation, time.monotonic() - started)
        return Epoch(number, train_loss, metrics)

    def _state_dict(self) -> dict[str, Any]:
        # The other buffers come from the model's `precompute`, which the seed repeats.
        return {
            "weights": _learned_tensors(self.model),
            "averages": self._averages,
            "optimizer": self._optimizer.state_dict(),
            "steps": self._steps,
        }

    def _load_state_dict(self, state: Mapping[str, Any]) -> None:
        _copy_into(_learned_tensors(self.model), state["weights"])
        _copy_into(self._averages, state["averages"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._steps = state["steps"]


def _learned_tensors(model: NeuralRecommender) -> list[Tensor]:
    return [*model.parameters(), *model.running_buffers()]


@torch.no_grad()
def _copy_into(tensors: list[Tensor], values: list[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)
