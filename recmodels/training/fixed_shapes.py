"""Training steps whose tensors are all on the device and have the same shapes in every step.

Such a step can be compiled, and captured in a CUDA graph. Its ragged lists, such as the attributes of a batch's items,
lie end to end in buffers of a fixed capacity. An item with very many attributes therefore takes only its own room.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.nn.device import to_device
from recmodels.progress import log
from recmodels.training.cuda_graph import TensorFunction, capture

if TYPE_CHECKING:
    from recmodels.models.neural import NeuralRecommender

# The host prepares this many steps at once, and copies their inputs to the device together.
STEPS_PER_BLOCK = 64
# A capacity is this quantile of what a sample of batches needs, times the headroom.
SAMPLED_STEPS, QUANTILE, HEADROOM = 100, 0.95, 1.05


class NoFixedShapesError(Exception):
    """A model cannot take fixed-shape steps with its settings or data. The message is a clause that says why."""


class FixedShapeLoss(ABC):
    """A model's training loss, computed from rows and indexes that are on the model's device."""

    def start_epoch(self) -> None:  # noqa: B027
        """Take over what the model's `training_batches` has drawn. Tensors on the device must change in place."""

    def check(self, capacities: Sequence[int]) -> None:  # noqa: B027
        """Raise a NoFixedShapesError if steps with these capacities would cost too much."""

    @abstractmethod
    def plan(self, batches: Tensor) -> tuple[list[Tensor], Tensor]:
        """Prepare (steps, *batch) batches on the host.

        Returns:
            The (steps, ...) inputs of `loss`, and the (steps, lists) length of each ragged list in each step.
        """

    @abstractmethod
    def loss(self, capacities: Sequence[int], is_real: Tensor, *inputs: Tensor) -> Tensor:
        """Return one step's mean loss. No shape may depend on a tensor's values, and nothing may be on the host.

        Args:
            capacities: The length that each ragged list is padded to.
            is_real: A mask of the batch's shape, which is false for the rows that only fill up the last batch.
            inputs: The step's part of what `plan` has returned.
        """


class FixedShapeSteps:
    """Computes the gradients of a model's batches with its FixedShapeLoss.

    The optimizer stays outside the compiled or captured part. So a failure there has changed no weight, and a
    checkpoint is the same for every kind of step.

    Args:
        model: The model, on its device.
        rows: The training rows.
        kind: The setting train.step: "fixed", "captured" or "compiled".
        uses_bfloat16: Whether to use mixed precision.
    """

    def __init__(self, model: "NeuralRecommender", rows: Interactions, kind: str, uses_bfloat16: bool) -> None:
        self._weights: list[Tensor] = list(model.parameters())
        self._device, self._kind, self._uses_bfloat16 = self._weights[0].device, kind, uses_bfloat16
        self._form = model.fixed_shape_loss(rows)
        self.capacities = self._choose_capacities(partial(model.training_batches, rows))
        self._form.check(self.capacities)
        self._step: TensorFunction | None = None

    def backward(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """Set the weights' gradients for each of an epoch's batches in turn, and yield its loss.

        The next step may overwrite both.
        """
        self._form.start_epoch()
        for inputs, lengths in self._plan_blocks(batches):
            on_device = [to_device(self._weights[0], block).unbind() for block in inputs]
            for needed, *step_inputs in zip(lengths.tolist(), *on_device, strict=True):
                if all(length <= capacity for length, capacity in zip(needed, self.capacities, strict=True)):
                    self._step = self._step or self._build_step(step_inputs)
                    loss, *gradients = self._step(*step_inputs)
                else:
                    # A rare batch does not fit. It runs in its own shapes, neither compiled nor captured.
                    capacities = tuple(map(max, needed, self.capacities))
                    loss, *gradients = self._step_of(self._form.loss, capacities)(*step_inputs)
                for weight, gradient in zip(self._weights, gradients, strict=True):
                    weight.grad = gradient
                assert loss is not None
                yield loss

    def _plan_blocks(self, batches: Sequence[Tensor]) -> Iterator[tuple[list[Tensor], Tensor]]:
        """Yield the inputs and the lengths of each block of steps, as `FixedShapeLoss.plan` does, with `is_real`."""
        first = batches[0]
        for start in range(0, len(batches), STEPS_PER_BLOCK):
            block = batches[start : start + STEPS_PER_BLOCK]
            n_real = sum(map(len, block))
            # Only an epoch's last batch is short. Rows of the first fill it up, so that its lists have usual lengths.
            padded = torch.cat([*block, first[: -n_real % len(first)]])
            is_real = torch.zeros_like(padded, dtype=torch.bool)
            is_real[:n_real] = True
            inputs, lengths = self._form.plan(padded.view(len(block), *first.shape))
            yield [is_real.view(len(block), *first.shape), *inputs], lengths

    def _choose_capacities(self, draw_epoch: Callable[[], Sequence[Tensor]]) -> tuple[int, ...]:
        # The sample has a seed of its own, so that a resumed run finds the same capacities.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            blocks = chain.from_iterable(self._plan_blocks(draw()) for draw in repeat(draw_epoch))
            lengths = torch.stack([*islice(chain.from_iterable(block for _, block in blocks), SAMPLED_STEPS)])
        usual = lengths.sort(dim=0).values[int(QUANTILE * SAMPLED_STEPS)]
        return tuple(max(1, math.ceil(HEADROOM * length)) for length in usual.tolist())

    def _step_of(self, compute_loss: Callable[..., Tensor], capacities: tuple[int, ...]) -> TensorFunction:
        return partial(_loss_and_gradients, partial(compute_loss, capacities), self._weights, self._uses_bfloat16)

    def _build_step(self, inputs: Sequence[Tensor]) -> TensorFunction:
        """Compile and capture the step as far as that is asked for and works."""
        step = self._step_of(self._form.loss, self.capacities)
        # Trial steps must not move the generators, or a resumed run would differ from an unbroken one.
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            if self._kind == "compiled":
                step = _try_to("compiled", partial(self._compile, inputs), step)
            if self._kind != "fixed":
                step = _try_to("captured in a CUDA graph", partial(capture, step, inputs), step)
        return step

    def _compile(self, inputs: Sequence[Tensor]) -> TensorFunction:
        # torch compiles a function for only a few shapes in all, and tuning trains many models in one process.
        torch.compiler.reset()
        compiled = torch.compile(self._form.loss, fullgraph=True, dynamic=False)
        step = self._step_of(compiled, self.capacities)
        # The first call compiles both passes.
        step(*inputs)
        return step


def _loss_and_gradients(
    compute_loss: Callable[..., Tensor], weights: list[Tensor], uses_bfloat16: bool, *inputs: Tensor
) -> list[Tensor | None]:
    """Return the loss, and then each weight's gradient, or None if the loss does not depend on it."""
    # A CUDA graph must not read casts that autocast has cached outside it.
    with torch.autocast(weights[0].device.type, torch.bfloat16, enabled=uses_bfloat16, cache_enabled=False):
        loss = compute_loss(*inputs)
    gradients = torch.autograd.grad(loss, weights, allow_unused=True)
    # The fused Adam needs each gradient in the layout of its weight.
    return [loss.detach(), *(None if gradient is None else gradient.contiguous() for gradient in gradients)]


def _try_to(goal: str, build: Callable[[], TensorFunction], fallback: TensorFunction) -> TensorFunction:
    try:
        return build()
    # The compiler's errors have no common base class.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        log.warning("The step cannot be %s, so it runs without that (%s: %s).", goal, type(error).__name__, reason)
        return fallback
