"""Section 5.5 of GMCF's paper: what the learned attributes say about each other."""

import numpy as np
import torch
from numpy.typing import NDArray

from recmodels.errors import ModelError
from recmodels.models.gmcf.model import Gmcf
from recmodels.recommender import Recommender


def can_explain(model: Recommender) -> bool:
    """Only with the paper's own node matching is a pair's match a product of two vectors."""
    return isinstance(model, Gmcf) and model.settings.cross == "bi"


@torch.no_grad()
def attribute_vectors(model: Recommender) -> NDArray[np.float32]:
    """By attribute_idx, and zeros for one that the model does not use. Equation 3 sums to their dot product."""
    if not can_explain(model):
        raise ModelError("Only gmcf, with train.cross=bi, can explain itself.\nTrain one, or do without --explain.")
    assert isinstance(model, Gmcf)
    vectors = model.embedding.weight.cpu()
    return (vectors * torch.isin(torch.arange(len(vectors)), model.graphs.attribute)[:, None]).numpy()


def node_values(model: Recommender, side: str) -> NDArray[np.float32]:
    """What the vector of each row of that side's table of attributes is multiplied by."""
    return model.features.tensors[f"{side}_attribute_weight"].numpy()
