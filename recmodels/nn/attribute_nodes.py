"""Users' and items' attribute-value pairs as one list. Owners are the users, then the items."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from recmodels.data.dataset import SIDES, Features
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, USER_ATTRIBUTES
from recmodels.settings import Dimension
from recmodels.training.trainer import TrainerSettings

# Whose attributes are used. Ids always are.
Attributes = Literal["both", "user", "item", "none"]


class AttributeSettings(TrainerSettings):
    """The settings that every model on attributes has."""

    dimension: Dimension = 64
    attributes: Attributes = "both"

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)


@dataclass(frozen=True)
class Nodes:
    owner: Tensor
    attribute: Tensor
    value: Tensor
    # Numbered within each side.
    field: Tensor
    n_attributes: int

    @classmethod
    def of(cls, features: Features, attributes: Attributes) -> Self:
        def column(name: str) -> Tensor:
            return torch.cat([features.tensors[f"{side}_attribute{name}"] for side in SIDES])

        owner, attribute, value, field = (column(name) for name in ("_owner", "", "_weight", "_field"))
        of_item = torch.arange(len(owner)) >= len(features.tensors["user_attribute"])
        owner = owner + features.n_users * of_item
        kept = (field == 0) | torch.where(of_item, attributes in ("both", "item"), attributes in ("both", "user"))
        return cls(owner[kept], attribute[kept], value[kept], field[kept], int(attribute.max()) + 1)

    def with_own_node(self, owners: Tensor) -> Self:
        """Each of these owners gets one more node, whose attribute is `n_attributes` plus the owner."""
        return type(self)(
            torch.cat([self.owner, owners]),
            torch.cat([self.attribute, self.n_attributes + owners]),
            torch.cat([self.value, torch.ones(len(owners))]),
            torch.cat([self.field, torch.full_like(owners, int(self.field.max()) + 1)]),
            self.n_attributes,
        )
