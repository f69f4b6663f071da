"""The values of `train.preset`, each of which gives models the form that they have in a paper."""

from typing import Literal

from recmodels.settings import DeclaredSetting, Value

PRESET = DeclaredSetting("preset", Literal["none", "gmcf-paper", "tag-paper"], "none")
"""It gives a model the form that it has in a paper, and your other settings override it. `gmcf-paper` has the sizes and
the optimisation of GMCF's paper. `tag-paper` gives the four tag models their paper's form, and changes no other model.
"""

# These are from section 5.1.3 of GMCF's paper, which uses them for its baselines too.
GMCF_PAPER: dict[str, Value] = {
    "dimension": 64,
    "hidden": 256,
    "layers": 1,
    "learning_rate": 1e-3,
    "weight_decay": 1e-5,
    "shrinkage": 0.0,
    "averaging": 0.0,
    "batches": "shuffled",
}

# The tag paper gives only a grid of settings, so the sizes and rates are those that suit each model in its form there.
_TAG_FORM: dict[str, Value] = {
    "whiten": False,
    "ids": False,
    "neighbour_profiles": False,
    "dot_product": False,
    "batch_size": 1024,
    "averaging": 0.5,
    "dimension": 100,
}
_TAG_GRAPH = _TAG_FORM | {"residual": False, "neighbours": 2, "learning_rate": 6e-3, "shrinkage": 1.0, "dropout": 0.0}
TAG_PAPER: dict[str, dict[str, Value]] = {
    "tag-mlp": _TAG_FORM | {"hidden": 256, "layers": 2, "learning_rate": 5e-3, "shrinkage": 5.0, "dropout": 0.1},
    "tag-autoencoder": _TAG_FORM | {"default_rating": "auto", "learning_rate": 2e-3, "shrinkage": 5.0, "dropout": 0.1},
    "tag-gnn": _TAG_GRAPH,
    "tag-gcn": _TAG_GRAPH,
}


def preset_values(preset: str, model: str) -> dict[str, Value]:
    """Return the settings that a preset gives a model. `tag-paper` changes only the four models of its paper."""
    return {"none": {}, "gmcf-paper": GMCF_PAPER, "tag-paper": TAG_PAPER.get(model, {})}[preset]
