"""Assemble the recipe from the sections that the stages declare."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, create_model

from pipeline.config.events import EventSettings
from pipeline.config.section import Address, Bound, Section
from pipeline.config.task import Task, predicts_lists
from pipeline.sources.addresses import is_absolute_path, is_s3
from pipeline.stages.attributes.stage import AttributeSettings
from pipeline.stages.audit.stage import AuditSettings
from pipeline.stages.embeddings.item_encoder import EncoderSettings, find_encoders
from pipeline.stages.embeddings.stage import BertSettings, ProfileSettings, Word2vecSettings
from pipeline.stages.encoders.text import TextSettings
from pipeline.stages.filter.stage import FilterSettings, LabelSettings
from pipeline.stages.imdb.stage import ImdbSettings
from pipeline.stages.negatives.stage import NegativeSettings
from pipeline.stages.oversample.stage import OversampleSettings
from pipeline.stages.read.stage import Columns, Reading, SourceSettings
from pipeline.stages.split.stage import SplitSettings

__all__ = ["Columns", "Download", "Reading", "Recipe", "Seed", "to_valid_name"]

Seed = Annotated[int, Field(ge=0, lt=2**63)]


def to_valid_name(text: str) -> str:
    """Turn text into a name that is valid for a folder, a deployment and a command-line argument."""
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:60] or "recipe"


def _check_name(name: str) -> str:
    if name != to_valid_name(name):
        raise ValueError(f"use up to 60 letters, digits, dashes and dots, as in {to_valid_name(name)}")
    return name


class Download(Section):
    """The [download] section says how raw files are fetched. It does not affect their content."""

    mirror: Address | None = None
    """Published files are fetched from this address in place of their own hosts. It serves each file under the name
    that the file has in `data/raw`."""
    proxy: Address | None = None
    """Downloads go through the HTTP proxy at this address. If it is not set, the environment's proxy is used."""
    ca_bundle: Path | None = None
    """The certificate authorities in this PEM file are trusted in place of the usual ones."""
    offline: bool = False
    """If it is true, nothing is downloaded and no source is asked for changes. The flag `--offline` sets it."""
    max_age_hours: Annotated[float, Field(ge=0)] | None = None
    """A source that can change is asked for changes once this many hours have passed since its last answer. If it is
    not set, that is 168 hours, and on a schedule 0. See docs/operations.md#refresh."""


class LatestSettings(Section):
    """The [latest] section names a recipe's newest results, and says what a model needs to become one."""

    name: Annotated[str, AfterValidator(_check_name)] | None = None
    """The recipe's latest dataset and models are stored under this name. If it is not set, it is the recipe's name,
    which for a file is its stem, and for `recipe.toml` its folder's name. A recipe does not inherit it. See
    docs/nightly.md#names."""
    min_auc: Bound | None = None
    """A model becomes the latest only if its validation AUC is at least this. A prepared dataset keeps all its recipe's
    floors, so `train` on its folder also fails if one is missed."""
    min_ndcg: Bound | None = None
    """A model becomes the latest only if its NDCG@10 on the validation rows is at least this."""
    max_logloss: Annotated[float, Field(ge=0)] | None = None
    """A model becomes the latest only if its validation log loss is at most this."""
    max_rmse: Annotated[float, Field(ge=0)] | None = None
    """A model becomes the latest only if its validation RMSE is at most this."""
    max_mae: Annotated[float, Field(ge=0)] | None = None
    """A model becomes the latest only if its validation MAE is at most this."""

    min: dict[str, float] = Field(default_factory=dict)
    """It gives a lower bound for any validation metric, as in `--set latest.min.recall@20=0.1`. See
    docs/nightly.md#floors."""
    max: dict[str, float] = Field(default_factory=dict)
    """It gives an upper bound for any validation metric, in the same form."""
    fresh: bool | None = None
    """If it is true, `nightly` and `schedule` measure the model on the latest period, refit it on all rows and use the
    gate, wherever the recipe does not say otherwise. If it is not set, it is true under `ranking` and `next-item`. See
    docs/nightly.md#fresh-by-default."""
    gate: bool | None = None
    """If it is true, a model must pass the gate to become the latest. If it is not set, `nightly` and `schedule` follow
    `latest.fresh`, and `train` has no gate. See docs/nightly.md#the-gate."""
    tolerance: Bound | None = None
    """The gate lets a model be worse than its rival by this share. If it is not set, it is 0.05 for NDCG and 0.01 for a
    loss."""
    min_list_ratio: Bound = 0.5
    """A nightly run fails, and keeps the old lists, if the new ones have less than this share of their rows."""

    def floors(self) -> dict[str, Any]:
        """Return the bounds that are set."""
        return self.model_dump(exclude={"name", "fresh", "gate", "tolerance", "min_list_ratio"}, exclude_defaults=True)


class _Recipe(Section):
    """A recipe holds every setting of a dataset, and those of the models that are trained on it."""

    seed: Seed = 0
    """It seeds the split, the negatives, oversampling, trained word vectors and the model."""
    task: Task = "auto"
    """It says what models predict. `ratings` is a rating, `labels` the probability of a positive, `ranking` a user's
    top items, and `next-item` the item that comes next. `auto` is `ratings` for a source with ratings, unless
    `labels.enabled` is true, and otherwise `labels`. See docs/protocols.md#tasks."""
    source: SourceSettings
    columns: Columns = Columns()
    events: EventSettings = EventSettings()
    download: Download = Download()
    imdb: ImdbSettings = ImdbSettings()
    labels: LabelSettings = LabelSettings()
    filter: FilterSettings = FilterSettings()
    split: SplitSettings = SplitSettings()
    negatives: NegativeSettings = NegativeSettings()
    oversample: OversampleSettings = OversampleSettings()
    attributes: AttributeSettings = AttributeSettings()
    profiles: ProfileSettings = ProfileSettings()
    word2vec: Word2vecSettings = Word2vecSettings()
    bert: BertSettings = BertSettings()
    # It is named here, unlike the other encoders' sections, because they all read the text that it describes.
    text: TextSettings = TextSettings()
    audit: AuditSettings = AuditSettings()
    latest: LatestSettings = LatestSettings()
    # The models validate this section, because the pipeline does not know them.
    train: dict[str, Any] = Field(default_factory=dict)

    @property
    def encoders(self) -> dict[str, EncoderSettings]:
        """Return the sections of the item encoders, by their names."""
        return {name: section for name, section in self if isinstance(section, EncoderSettings)}

    @property
    def is_fresh(self) -> bool:
        """Return whether a scheduled run by default measures on the latest period, refits, and uses the gate."""
        return predicts_lists(self.task) if self.latest.fresh is None else self.latest.fresh

    def portable(self) -> dict[str, Any]:
        """Return the settings that shape the data, without paths or anything else that belongs to one machine."""
        settings = self.model_dump(
            exclude={
                "train": True,
                "download": True,
                "latest": True,
                "source": {"path"},
                "imdb": {"path", "corrections"},
                "bert": {"batch_tokens"},
            }
        )
        if floors := self.latest.floors():
            # They travel with the dataset, for a model that is trained from its folder.
            settings["latest"] = floors
        for table, path in self.source.table_paths.items():
            if is_absolute_path(path) or is_s3(path):
                settings["source"][table] = "file"
        if Path(self.word2vec.vectors).is_absolute():
            settings["word2vec"]["vectors"] = "file"
        if Path(self.bert.model).is_absolute():
            settings["bert"]["model"] = "folder"
        return settings | {name: section.portable() for name, section in self.encoders.items()}


# Each module in pipeline/stages/encoders adds its section, which a type checker cannot follow.
if TYPE_CHECKING:
    Recipe = _Recipe
else:
    Recipe = create_model(
        "Recipe",
        __base__=_Recipe,
        __doc__=_Recipe.__doc__,
        **{name: (settings, settings()) for name, settings in find_encoders().items()},
    )
