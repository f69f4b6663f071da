"""The training loss of a network on pairs, with fixed shapes."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.models.pairs import MAX_PAIRS_PER_STEP, PairRecommender
from recmodels.nn.device import to_device
from recmodels.tasks.list_losses import SAMPLED_LOSSES, Negatives
from recmodels.training.fixed_shapes import FixedShapeLoss, NoFixedShapesError


class FixedShapePairLoss(FixedShapeLoss):
    """The loss of a PairRecommender under any task. A subclass scores the pairs, and counts their ragged lists.

    Args:
        model: The model, on its device.
        rows: The training rows.
    """

    def __init__(self, model: PairRecommender, rows: Interactions) -> None:
        self._model, self._host_rows, self.device = model, rows, next(model.parameters()).device
        self._user, self._item, self._target = (part.to(self.device) for part in (rows.user, rows.item, rows.target))
        self._n_users, self._list_loss = model.features.n_users, None
        self.pairs_per_step: int = min(model.settings.batch_size, int(rows.repeat.sum()))
        if model.task.has_only_positives:
            name = model.settings.choose_loss(model.features.n_items, max_items_for_softmax=0)
            if name not in SAMPLED_LOSSES:
                raise NoFixedShapesError("the loss is the full softmax")
            self.pairs_per_step *= 1 + model.settings.negatives
            if self.pairs_per_step > MAX_PAIRS_PER_STEP:
                raise NoFixedShapesError("a batch has too many pairs")
            self._list_loss = SAMPLED_LOSSES[name]

    @abstractmethod
    def lengths(self, user: Tensor, item: Tensor) -> list[Tensor]:
        """Return what each pair adds to each ragged list, for host tensors of any shape, numbered as in `score`."""

    @abstractmethod
    def score(self, capacities: Sequence[int], user: Tensor, item: Tensor) -> Tensor:
        """Score (pairs,) users and items on the device. The items are numbered after the users."""

    def start_epoch(self) -> None:
        # A stream fills the same rows anew for each part of an epoch.
        host = self._host_rows
        for on_device, column in ((self._user, host.user), (self._item, host.item), (self._target, host.target)):
            on_device.copy_(to_device(on_device, column))

    def plan(self, batches: Tensor) -> tuple[list[Tensor], Tensor]:
        user, items = self._host_rows.user[batches][..., None], self._host_rows.item[batches][..., None]
        inputs = [batches]
        if self._list_loss:
            # The host draws the negatives, since it has to know how many attributes they have.
            negatives = self._model.sampler.sample(*batches.shape, self._model.settings.negatives)
            inputs += [negatives.items, negatives.log_q]
            items = torch.cat([items, negatives.items], dim=2)
        lengths = self.lengths(user.expand_as(items), items + self._n_users)
        return inputs, torch.stack([length.sum(dim=(1, 2)) for length in lengths], dim=1)

    def loss(self, capacities: Sequence[int], is_real: Tensor, *inputs: Tensor) -> Tensor:
        batch, *drawn = inputs
        user, item, target = self._user[batch], self._item[batch], self._target[batch]
        if self._list_loss:
            negatives = Negatives(*drawn)
            items = torch.cat([item[:, None], negatives.items], dim=1)
            users = user[:, None].expand_as(items)
            logits = self.score(capacities, users.flatten(), items.flatten() + self._n_users).view(items.shape)
            return self._list_loss(logits[:, 0], logits[:, 1:], item, negatives, target * is_real)
        scores, scale = self.score(capacities, user, item + self._n_users), self._model.scale
        losses = self._model.task.loss.function(scores.float() / scale, target / scale, reduction="none")
        return (losses * is_real).sum() / is_real.sum()
