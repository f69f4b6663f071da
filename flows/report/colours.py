"""The colour, marker and line style by which the plots of a page show each model."""

from collections.abc import Mapping
from typing import Any

# Okabe and Ito's palette without its yellow, which is too faint on white, and then four colours of Paul Tol's muted
# one. Each palette suits colour-blind readers, but their union is not proven to, so no two colours share a marker.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, BLACK, VERMILION, GREY = "#56B4E9", "#000000", "#D55E00", "#888888"
INDIGO, OLIVE, WINE, TEAL = "#332288", "#999933", "#882255", "#44AA99"
_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, BLACK, VERMILION, GREY, INDIGO, OLIVE, WINE, TEAL)
_MARKERS = dict(zip(_COLOURS, "os^vPXDp<>*h", strict=True))
_LINE_STYLES = ("-", "--", ":", "-.")

# There are more models than colours. Those that share one are seldom compared.
_MODELS_BY_COLOUR = {
    VERMILION: ("hybrid",),
    GREY: ("popularity",),
    BLUE: ("gmcf", "tag-gcn", "ease"),
    ORANGE: ("biases", "fm", "item-knn"),
    GREEN: ("mf", "ials"),
    PINK: ("deepfm", "tag-mlp", "sasrec"),
    SKY: ("nfm", "tag-gnn", "linear-next"),
    BLACK: ("afm", "tag-autoencoder", "chebycf"),
    INDIGO: ("wide-deep", "neumf", "bpr"),
    OLIVE: ("autoint", "ncf-mlp", "lightgcn"),
    WINE: ("fignn", "autorec"),
    TEAL: ("l0-sign", "hinsage"),
}
_USUAL_COLOUR = {model: colour for colour, models in _MODELS_BY_COLOUR.items() for model in models}

# The keyword arguments of matplotlib's `plot`.
Style = Mapping[str, Any]


def assign_styles(models: Mapping[str, str]) -> dict[str, Style]:
    """Give each label a style of its own, with its model's usual colour unless an earlier label has taken that.

    Args:
        models: The name of the model behind each label on the page.
    """
    free = [(colour, line) for line in _LINE_STYLES for colour in _COLOURS]
    chosen = {}
    for label, model in models.items():
        if (usual := (_USUAL_COLOUR.get(model, ""), _LINE_STYLES[0])) in free:
            chosen[label] = usual
            free.remove(usual)
    for number, label in enumerate([label for label in models if label not in chosen]):
        chosen[label] = free[number % len(free)]
    return {
        label: {"color": colour, "marker": _MARKERS[colour], "linestyle": line}
        for label, (colour, line) in chosen.items()
    }
