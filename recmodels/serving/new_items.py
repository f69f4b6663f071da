"""The features of a fitted model, extended by the rows of new items."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import torch
from torch import Tensor

from recmodels.data.dataset import Features, side_tensors
from recmodels.data.dataset_folder import ITEMS
from recmodels.recommender import Recommender


def takes_new_items(recommender: Recommender) -> bool:
    """Tell whether a model can score an item by its side information alone."""
    return type(recommender).with_new_items is not Recommender.with_new_items


def extend_features(recommender: Recommender, tables: Mapping[str, pa.Table]) -> Features:
    """Return a model's features with the new items appended.

    Args:
        recommender: The model as it was fitted.
        tables: The dataset's tables that it reads, by file and without the interactions. The new items' rows come last.
    """
    fitted = recommender.features
    whole = side_tensors(tables, recommender.settings, fitted.n_items)
    # The fitted rows stay as they are, even those of tags that were on an item which the dataset lacked until now.
    tensors = {name: torch.cat([old, whole[name][len(old) :]]) for name, old in fitted.tensors.items()}
    return replace(fitted, n_items=len(tables[ITEMS]), tensors=tensors)


def items_without_features(features: Features) -> Tensor:
    """Return the items that have no attribute, term, tag or vector. A new item does not even have its id."""
    is_described = torch.zeros(features.n_items, dtype=torch.bool)
    for name, tensor in features.tensors.items():
        if name in ("item_attribute_owner", "item_term_owner", "tagging_item"):
            is_described[tensor[tensor >= 0]] = True
        elif name.startswith("item_vectors"):
            is_described |= tensor.any(dim=1)
    return (~is_described).nonzero().flatten()
