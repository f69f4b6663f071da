"""The models by name, and their settings from what a user typed. Imports no torch."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from recmodels import settings
from recmodels.errors import ModelError
from recmodels.progress import log


@dataclass(frozen=True)
class ModelEntry:
    settings: type[settings.Settings]
    # "module:class" within recmodels, which is imported only to train or load.
    network: str
    summary: str
    # Raise it whenever the same dataset and settings come to give another model.
    version: int = 1


MODELS = {
    "hybrid": ModelEntry(
        settings.HybridSettings,
        "models.hybrid.model:Hybrid",
        "Our own: closed-form predictors on ratings, attributes and tags, weighed by a small network",
    ),
    "gmcf": ModelEntry(
        settings.GmcfSettings,
        "models.gmcf.model:Gmcf",
        "Neural graph matching of user and item attributes (Su and others, 2021)",
        version=2,
    ),
    "fm": ModelEntry(settings.FmSettings, "models.ctr.fm:Fm", "Factorization machine"),
    "afm": ModelEntry(settings.AfmSettings, "models.ctr.afm:Afm", "Attentional factorization machine"),
    "nfm": ModelEntry(settings.DeepSettings, "models.ctr.nfm:Nfm", "Neural factorization machine"),
    "wide-deep": ModelEntry(settings.DeepSettings, "models.ctr.wide_deep:WideDeep", "Wide & Deep"),
    "deepfm": ModelEntry(
        settings.DeepSettings, "models.ctr.deepfm:DeepFm", "A factorization machine beside a deep network"
    ),
    "autoint": ModelEntry(settings.AttentionSettings, "models.ctr.autoint:AutoInt", "Self-attention among the fields"),
    "fignn": ModelEntry(settings.AttentionSettings, "models.ctr.fignn:FiGnn", "A graph network on the fields"),
    "l0-sign": ModelEntry(
        settings.L0SignSettings, "models.ctr.l0_sign:L0Sign", "A graph network that learns which attributes interact"
    ),
    "tag-mlp": ModelEntry(
        settings.TagMlpSettings,
        "models.tags.tag_mlp:TagMlp",
        "An MLP on tag embeddings (Boudiba and Dkaki, 2022)",
        version=2,
    ),
    "tag-autoencoder": ModelEntry(
        settings.TagAutoencoderSettings,
        "models.tags.tag_autoencoder:TagAutoencoder",
        "An autoencoder on ratings and tag embeddings (the same)",
    ),
    "tag-gnn": ModelEntry(
        settings.TagGraphSettings,
        "models.tags.tag_gnn:TagGnn",
        "Tag embeddings on the rating graph, with a mean aggregator (the same)",
    ),
    "tag-gcn": ModelEntry(
        settings.TagGraphSettings,
        "models.tags.tag_gcn:TagGcn",
        "Tag embeddings on the rating graph, with a convolution (the same)",
    ),
    "neumf": ModelEntry(settings.NcfSettings, "models.factorization.neumf:NeuMf", "Neural matrix factorization"),
    "ncf-mlp": ModelEntry(settings.NcfSettings, "models.factorization.ncf_mlp:NcfMlp", "An MLP on id embeddings"),
    "autorec": ModelEntry(
        settings.AutoRecSettings, "models.factorization.autorec:AutoRec", "An autoencoder on ratings"
    ),
    "hinsage": ModelEntry(
        settings.HinSageSettings, "models.tags.hinsage:HinSage", "GraphSAGE on the rating graph, with attributes"
    ),
    "trsdl": ModelEntry(
        settings.TrsdlSettings, "models.tags.trsdl:Trsdl", "An LSTM on a user's tags, and a network on an item's"
    ),
    "mf": ModelEntry(
        settings.MfSettings, "models.factorization.mf:MatrixFactorization", "Matrix factorization with biases"
    ),
    "biases": ModelEntry(
        settings.BiasesSettings, "models.baselines.biases:Biases", "The mean, and a bias for each user and item"
    ),
    "popularity": ModelEntry(
        settings.Settings, "models.baselines.popularity:Popularity", "The same ranking for everyone", version=2
    ),
}

PRESET = "preset"
PRESETS: dict[str, dict[str, Any]] = {
    "none": {},
    # Section 5.1.3 of that paper, which uses them for its baselines too.
    "gmcf-paper": {
        "dimension": 64,
        "hidden": 256,
        "layers": 1,
        "learning_rate": 1e-3,
        "weight_decay": 1e-5,
        "shrinkage": 0.0,
        "averaging": 0.0,
    },
}

SETTING_TYPES: dict[str, Any] = {
    PRESET: Literal[*PRESETS],
    **{field.name: field.type for entry in MODELS.values() for field in fields(entry.settings)},
}

# The closed range of each number. Most upper ends only turn a typo into a quick refusal.
_RANGES = {
    "catalogue_users": (0, 100_000_000),
    "epochs": (1, 100_000),
    "patience": (1, 100_000),
    "batch_size": (1, 100_000_000),
    "learning_rate": (1e-12, 10),
    "weight_decay": (0, 10),
    "shrinkage": (0, 1_000_000),
    "averaging": (0, 100),
    "dimension": (1, 8192),
    "hidden": (1, 32_768),
    "layers": (0, 16),
    "dropout": (0, 0.99),
    "heads": (1, 64),
    "rounds": (1, 16),
    "edge_penalty": (0, 100),
    "interaction_penalty": (0, 100),
    "neighbours": (1, 1000),
    "folds": (2, 100),
    "history": (1, 1000),
    "default_rating": (-1_000_000, 1_000_000),
}


def settings_for(model: str, values: Mapping[str, Any]) -> settings.Settings:
    """The model's defaults under a preset under `values`, which may be text, and may hold other models' settings."""
    own = settings_of(model)
    parsed = parse_values(values)
    chosen = PRESETS[parsed.pop(PRESET, "none")] | parsed
    return MODELS[model].settings(**{name: value for name, value in chosen.items() if name in own})


def settings_of(model: str) -> list[str]:
    if model not in MODELS:
        raise ModelError(
            f'Unknown model "{model}".\nDid you mean {_nearest(model, MODELS)}? Models: {", ".join(MODELS)}.'
        )
    return [field.name for field in fields(MODELS[model].settings)]


def warn_of_unused(model: str, names: Iterable[str]) -> None:
    if unused := sorted(set(names) - {PRESET, *settings_of(model)}):
        log.warning("%s does not use %s.", model, ", ".join(f"train.{name}" for name in unused))


def parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _parse(name, value) for name, value in values.items()}


def _parse(name: str, value: Any) -> Any:
    if name not in SETTING_TYPES:
        raise ModelError(f'Unknown setting "train.{name}".\nDid you mean train.{_nearest(name, SETTING_TYPES)}?')
    kind = SETTING_TYPES[name]
    if choices := get_args(kind):
        if value not in choices:
            raise ModelError(f"train.{name} cannot be {value!r}.\nChoose one of {', '.join(choices)}.")
        return value
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise ModelError(f"train.{name} cannot be {value!r}.\nGive true or false.")
        return str(value).lower() == "true"
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    low, high = _RANGES[name]
    if not low <= number <= high or (kind is int and not number.is_integer()):
        whole = "whole " if kind is int else ""
        raise ModelError(f"train.{name} cannot be {value!r}.\nGive a {whole}number from {low} to {high}.")
    return int(number) if kind is int else number


def _nearest(name: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)[0]
