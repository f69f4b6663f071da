"""The base class of the models that are torch modules and learn by gradient descent."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.data.model_folder import WEIGHTS
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.errors import ModelError
from recmodels.nn.device import choose_precision
from recmodels.nn.ragged import to_float32
from recmodels.progress import log
from recmodels.recommender import FitContext, Recommender
from recmodels.settings import Settings
from recmodels.training.fixed_shapes import FixedShapeLoss
from recmodels.training.trainer import Trainer, TrainerSettings

SCORING_BATCH_SIZE = 4096


class NeuralRecommender(Recommender, nn.Module):
    """A recommender that is a torch module, and is fitted by the Trainer.

    A subclass implements `forward(user, item)`, which maps two (pairs,) tensors of indexes to (pairs,) scores.

    Only floats go to a GPU. Indexes stay on the host, which computes each batch's shapes itself and so never
    synchronises with the device. `gather`, `segment_sum` and `to_device` copy an index to where it is used.
    """

    settings_class: ClassVar[type[Settings]] = TrainerSettings
    uses_histories = False
    version = 2

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__(features, settings)
        # A network learns standardised targets, so that its settings mean the same on every rating scale.
        self.offset, self.scale = self.task.score_offset(features), self.task.score_unit(features)

    def precompute(self, train: Interactions) -> None:
        """Fill the buffers that are computed directly from the training rows, before any gradient step."""

    def running_buffers(self) -> list[Tensor]:
        """Return the buffers that a training step changes, such as a batch norm's statistics."""
        return []

    def training_batches(self, train: Interactions) -> Sequence[Tensor]:
        """Return one epoch's batches, each of which is later passed to `training_loss`."""
        return self.task.training_batches(train, self.settings.batch_size)

    def training_loss(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the mean loss of a batch, and a penalty to add to it."""
        return self.task.training_loss(self, rows, batch)

    def fixed_shape_loss(self, rows: Interactions) -> FixedShapeLoss:
        """Return `training_loss` in a form with fixed shapes. A model whose settings are StepSettings implements it."""
        raise NotImplementedError

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the scores of the training rows in the (batch,) positions, and a penalty to add to their loss."""
        return self(rows.user[batch], rows.item[batch]), 0.0

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Return the mean loss of (rows,) positives against other items, and a penalty to add to it.

        A network for the list tasks implements either this or `training_loss`.
        """
        raise NotImplementedError

    def to_scores(self, output: Tensor) -> Tensor:
        """Turn the network's (pairs,) or (pairs, 1) output, which starts near zero, into (pairs,) scores."""
        # bfloat16 resolves a rating near 4 only to a thirty-second.
        return to_float32(output).flatten() * self.scale + self.offset

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        self._refuse_overflowing_targets(train.target)
        self.to(context.device)
        self.precompute(train)
        n_samples = int(train.repeat.sum())
        return self._train(partial(Trainer, self, n_samples=n_samples), len(train), n_samples, train, valid, context)

    def _train(
        self,
        build_trainer: Callable[[str], Trainer],
        n_rows: int,
        n_samples: int,
        train: Interactions,
        valid: Interactions | None,
        context: FitContext,
    ) -> dict[str, Any]:
        """Build a trainer from the precision, run it, and return the training log. `n_samples` counts each repeat."""
        precision = choose_precision(self.settings.precision, context.device)
        log.info("training on %s rows, on %s in %s", f"{n_rows:,}", context.device.type, precision)
        # A refit has no rows left to stop on, so it takes the number of epochs that did best.
        epochs = context.first_fit["best_epoch"] if context.first_fit else self.settings.max_epochs(n_samples)
        trainer = build_trainer(precision)
        history = trainer.train(train, valid, epochs, context.checkpoint_dir and context.checkpoint_dir / "epoch.pt")
        return {"precision": precision, "best_epoch": trainer.best_epoch(history), "epochs": [*map(asdict, history)]}

    def _refuse_overflowing_targets(self, targets: Tensor) -> None:
        """Raise an error if even a constant prediction has an infinite loss, which no setting could mend."""
        if not self.task.loss.function(torch.full_like(targets, self.offset), targets).isfinite():
            largest, column = float(targets[targets.abs().argmax()]), self.task.target_column
            raise ModelError(
                f"A training row has the {column} {largest:.3g}, which is so large that the loss overflows.\n"
                f"Correct or remove such rows in the source, or divide every {column} by a constant."
            )

    @torch.no_grad()
    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        if self.training:
            self.eval()
        batches = zip(users.split(SCORING_BATCH_SIZE), items.split(SCORING_BATCH_SIZE), strict=True)
        return torch.cat([self(user, item) for user, item in batches]).cpu()

    def save(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, self.state_dict())

    def load(self, folder: Path, device: torch.device) -> None:
        self.load_state_dict(load_tensors(folder / WEIGHTS))
        self.to(device).eval()

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move the floating-point tensors as `nn.Module.to` does, and leave the indexes on the host."""
        indexes = [
            (module, name, buffer)
            for module in self.modules()
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False)
            if not buffer.is_floating_point()
        ]
        for module, name, _ in indexes:
            setattr(module, name, None)
        super().to(*args, **kwargs)
        for module, name, buffer in indexes:
            setattr(module, name, buffer)
        return self
