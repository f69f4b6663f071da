"""The list of a user of whom the model knows nothing."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recmodels.data.dataset_folder import INTERACTIONS, ITEMS
from recmodels.data.events import count_sales
from recmodels.data.model_folder import SALES
from recmodels.data.tables import column_tensor, index_in, read_table
from recmodels.errors import ModelError


def has_sales(folder: Path) -> bool:
    """Tell whether a model folder or a dataset knows its bestsellers."""
    return (folder / SALES).exists() or (folder / INTERACTIONS).exists()


def bestseller_scores(folder: Path, item_ids: pa.ChunkedArray) -> Tensor:
    """Score items by their recent sales, which is the score's whole part. Its fraction breaks ties by all their sales.

    Args:
        folder: A model folder or a dataset.
        item_ids: The (items,) ids to score. One that the folder lacks has sold nothing.
    """
    if not has_sales(folder):
        raise ModelError(
            f"{folder} is from a release that kept no bestsellers.\n"
            "Run recmill train again, or give a newer dataset with --dataset."
        )
    sales = read_table(folder / SALES) if (folder / SALES).exists() else count_sales(folder)
    recent, total = (column_tensor(sales, name, np.float64) for name in ("recent", "total"))
    position = index_in(item_ids, read_table(folder / ITEMS)["item_id"])
    return torch.where(position >= 0, (recent + total / (total.max() + 1))[position], 0)
