"""The learned attribute embeddings, for the analysis in section 5.5 of GMCF's paper."""

import numpy as np
import torch
from numpy.typing import NDArray

from recmodels.errors import ModelError
from recmodels.models.gmcf.model import Gmcf
from recmodels.recommender import Recommender


def can_explain(model: Recommender) -> bool:
    """Tell whether a model is GMCF with the paper's node matching, in which a match is a product of two embeddings."""
    return isinstance(model, Gmcf) and model.settings.cross == "bi"


@torch.no_grad()
def attribute_vectors(model: Recommender) -> NDArray[np.float32]:
    """Return the (attributes, dimension) embeddings by attribute_idx, with zeros for unused attributes.

    The elements of the node matching in equation 3 sum to the dot product of two of them.
    """
    if not can_explain(model):
        raise ModelError(
            "Only gmcf with train.cross=bi can be explained by attributes.\nTrain such a model, or leave out --explain."
        )
    assert isinstance(model, Gmcf)
    vectors = model.embedding.weight.cpu()
    return (vectors * torch.isin(torch.arange(len(vectors)), model.graphs.attribute)[:, None]).numpy()


def node_values(model: Recommender, side: str) -> NDArray[np.float32]:
    """Return the value that multiplies the embedding of each row in the user's or the item's attribute table."""
    return model.features.tensors[f"{side}_attribute_weight"].numpy()
