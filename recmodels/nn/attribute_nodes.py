"""The attribute-value pairs of all users and items, as one flat list of nodes."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from recmodels.data.dataset import SIDES, Features
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, USER_ATTRIBUTES
from recmodels.settings import Dimension
from recmodels.training.pair_settings import PairSettings

# This chooses the sides whose attributes a model uses. It always uses their ids.
Attributes = Literal["both", "user", "item", "none"]


class AttributeSettings(PairSettings):
    """The settings that every model on attributes has."""

    dimension: Dimension = 64
    """Each id and attribute has an embedding of this length."""
    attributes: Attributes = "both"
    """It says whose attributes the model reads: those of `both` sides, the `user`, the `item` or `none`. Ids are always
    read."""

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)


@dataclass(frozen=True)
class AttributeNodes:
    """One node for each attribute-value pair of each user and item. Every tensor has the shape (nodes,)."""

    # The user or item that has the node. Items are numbered after the users.
    owner: Tensor
    attribute: Tensor
    value: Tensor
    # Fields are numbered within each side, and field 0 is the id.
    field: Tensor
    n_attributes: int

    @classmethod
    def from_features(cls, features: Features, attributes: Attributes) -> Self:
        """Collect the ids of both sides, and the other attributes of the chosen sides."""

        def column(name: str) -> Tensor:
            return torch.cat([features.tensors[f"{side}_attribute{name}"] for side in SIDES])

        owner, attribute, value, field = (column(name) for name in ("_owner", "", "_weight", "_field"))
        is_item = torch.arange(len(owner)) >= len(features.tensors["user_attribute"])
        owner = owner + features.n_users * is_item
        kept = (field == 0) | torch.where(is_item, attributes in ("both", "item"), attributes in ("both", "user"))
        return cls(owner[kept], attribute[kept], value[kept], field[kept], int(attribute.max()) + 1)

    def with_profile_nodes(self, owners: Tensor) -> Self:
        """Add a node for the tag profile of each of these owners. Its attribute is `n_attributes` plus the owner."""
        return type(self)(
            torch.cat([self.owner, owners]),
            torch.cat([self.attribute, self.n_attributes + owners]),
            torch.cat([self.value, torch.ones(len(owners))]),
            torch.cat([self.field, torch.full_like(owners, int(self.field.max()) + 1)]),
            self.n_attributes,
        )
