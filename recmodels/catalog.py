"""The models by name, and their settings from what a user typed. Imports no torch."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from recmodels import settings
from recmodels.errors import TrainingError
from recmodels.progress import log


@dataclass(frozen=True)
class ModelEntry:
    settings: type[settings.Settings]
    # "module:class" within recmodels, which is imported only to train or load.
    network: str
    # Raise it whenever the same dataset and settings come to give another model.
    version: int = 1


MODELS = {
    "hybrid": ModelEntry(settings.HybridSettings, "hybrid.stack:Hybrid"),
    "gmcf": ModelEntry(settings.GmcfSettings, "attribute.gmcf:Gmcf", version=2),
    "fm": ModelEntry(settings.FmSettings, "attribute.fm:Fm"),
    "afm": ModelEntry(settings.AfmSettings, "attribute.afm:Afm"),
    "nfm": ModelEntry(settings.DeepSettings, "attribute.nfm:Nfm"),
    "wide-deep": ModelEntry(settings.DeepSettings, "attribute.wide_deep:WideDeep"),
    "deepfm": ModelEntry(settings.DeepSettings, "attribute.deepfm:DeepFm"),
    "autoint": ModelEntry(settings.AttentionSettings, "attribute.autoint:AutoInt"),
    "fignn": ModelEntry(settings.AttentionSettings, "attribute.fignn:FiGnn"),
    "l0-sign": ModelEntry(settings.L0SignSettings, "attribute.l0_sign:L0Sign"),
    "tag-mlp": ModelEntry(settings.TagMlpSettings, "tags.tag_mlp:TagMlp", version=2),
    "tag-autoencoder": ModelEntry(settings.TagAutoencoderSettings, "tags.tag_autoencoder:TagAutoencoder"),
    "tag-gnn": ModelEntry(settings.TagGraphSettings, "tags.tag_gnn:TagGnn"),
    "tag-gcn": ModelEntry(settings.TagGraphSettings, "tags.tag_gcn:TagGcn"),
    "neumf": ModelEntry(settings.NcfSettings, "tags.neumf:NeuMf"),
    "ncf-mlp": ModelEntry(settings.NcfSettings, "tags.ncf_mlp:NcfMlp"),
    "autorec": ModelEntry(settings.AutoRecSettings, "tags.autorec:AutoRec"),
    "hinsage": ModelEntry(settings.HinSageSettings, "tags.hinsage:HinSage"),
    "trsdl": ModelEntry(settings.TrsdlSettings, "tags.trsdl:Trsdl"),
    "mf": ModelEntry(settings.MfSettings, "plain.mf:Mf"),
    "biases": ModelEntry(settings.BiasesSettings, "plain.biases:Biases"),
    "popularity": ModelEntry(settings.Settings, "plain.popularity:Popularity", version=2),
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
        raise TrainingError(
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
        raise TrainingError(f'Unknown setting "train.{name}".\nDid you mean train.{_nearest(name, SETTING_TYPES)}?')
    kind = SETTING_TYPES[name]
    if choices := get_args(kind):
        if value not in choices:
            raise TrainingError(f"train.{name} cannot be {value!r}.\nChoose one of {', '.join(choices)}.")
        return value
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise TrainingError(f"train.{name} cannot be {value!r}.\nGive true or false.")
        return str(value).lower() == "true"
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    low, high = _RANGES[name]
    if not low <= number <= high or (kind is int and not number.is_integer()):
        whole = "whole " if kind is int else ""
        raise TrainingError(f"train.{name} cannot be {value!r}.\nGive a {whole}number from {low} to {high}.")
    return int(number) if kind is int else number


def _nearest(name: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)[0]
