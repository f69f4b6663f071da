"""Every model's settings. Imports no torch, so that a run can be planned and looked up without it."""

import difflib
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from recmodels.errors import TrainingError

log = logging.getLogger("recmill")

INTERACTIONS, USERS, ITEMS = "interactions.parquet", "users.parquet", "items.parquet"
USER_ATTRIBUTES, ITEM_ATTRIBUTES = "user_attributes.parquet", "item_attributes.parquet"

# The closed range of each number. The upper ends only turn a typo into a quick refusal.
_RANGES = {
    "epochs": (1, 100_000),
    "patience": (1, 100_000),
    "batch_size": (1, 100_000_000),
    "learning_rate": (1e-12, 10),
    "weight_decay": (0, 10),
    "averaging": (0, 100),
    "dimension": (1, 8192),
    "hidden": (1, 32_768),
    "dropout": (0, 0.99),
}


def vector_file(embedding: str, table: str) -> str:
    return f"embeddings/{embedding}/{table}"


@dataclass(frozen=True)
class Settings:
    """Those of a model that has none."""

    def tables(self) -> tuple[str, ...]:
        """The files of a dataset folder that the model reads."""
        return (INTERACTIONS, USERS, ITEMS)


@dataclass(frozen=True)
class GradientSettings(Settings):
    epochs: int = 30
    # Epochs without a better validation loss before training stops.
    patience: int = 2
    batch_size: int = 2048
    learning_rate: float = 5e-3
    weight_decay: float = 1e-5
    # The weights that are validated and saved are a moving average over about this many epochs.
    averaging: float = 0.5
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True)
class GmcfSettings(GradientSettings):
    dimension: int = 64
    hidden: int = 256

    def tables(self) -> tuple[str, ...]:
        return (*super().tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)


@dataclass(frozen=True)
class TagMlpSettings(GradientSettings):
    batch_size: int = 512
    learning_rate: float = 1e-3
    embedding: Literal["bert", "word2vec", "none"] = "bert"
    dimension: int = 100
    hidden: int = 256
    dropout: float = 0.2

    def tables(self) -> tuple[str, ...]:
        vectors = () if self.embedding == "none" else (vector_file(self.embedding, side) for side in (USERS, ITEMS))
        return (*super().tables(), *vectors)


@dataclass(frozen=True)
class ModelEntry:
    settings: type[Settings]
    # "module:class", which is imported only to train or load.
    network: str
    # Raise it whenever the same dataset and settings come to give another model.
    version: int = 1


MODELS = {
    "gmcf": ModelEntry(GmcfSettings, "recmodels.attribute.gmcf:Gmcf"),
    "tag-mlp": ModelEntry(TagMlpSettings, "recmodels.tags.tag_mlp:TagMlp"),
    "popularity": ModelEntry(Settings, "recmodels.attribute.popularity:Popularity"),
}

SETTING_TYPES = {field.name: field.type for entry in MODELS.values() for field in fields(entry.settings)}


def settings_for(model: str, values: Mapping[str, Any]) -> Settings:
    """The model's defaults under `values`, which may be text. One recipe may hold several models' settings."""
    if model not in MODELS:
        raise TrainingError(
            f'Unknown model "{model}".\nDid you mean {_nearest(model, MODELS)}? Models: {", ".join(MODELS)}.'
        )
    own = {field.name for field in fields(MODELS[model].settings)}
    parsed = parse_values(values)
    if unused := sorted(parsed.keys() - own):
        log.warning("%s does not use %s.", model, ", ".join(f"train.{name}" for name in unused))
    return MODELS[model].settings(**{name: value for name, value in parsed.items() if name in own})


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
