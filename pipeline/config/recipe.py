"""Assemble the recipe from the sections that the stages declare. docs/recipes.md explains each setting."""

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
    proxy: Address | None = None
    ca_bundle: Path | None = None
    offline: bool = False
    max_age_hours: Annotated[float, Field(ge=0)] | None = None


class LatestSettings(Section):
    """The [latest] section names a recipe's newest results, and says what a model needs to become one."""

    name: Annotated[str, AfterValidator(_check_name)] | None = None
    min_auc: Bound | None = None
    min_ndcg: Bound | None = None
    max_logloss: Annotated[float, Field(ge=0)] | None = None
    max_rmse: Annotated[float, Field(ge=0)] | None = None
    max_mae: Annotated[float, Field(ge=0)] | None = None

    # These bound any validation metric, by its name.
    min: dict[str, float] = Field(default_factory=dict)
    max: dict[str, float] = Field(default_factory=dict)
    # If it is None, it is true under the list tasks.
    fresh: bool | None = None
    # If it is None, the gate guards the names of a schedule whose recipe is fresh.
    gate: bool | None = None
    # If it is None, it depends on the metric that the gate compares.
    tolerance: Bound | None = None
    # A nightly run keeps the old lists if the new ones have fewer than this share of their rows.
    min_list_ratio: Bound = 0.5

    def floors(self) -> dict[str, Any]:
        """Return the bounds that are set."""
        return self.model_dump(exclude={"name", "fresh", "gate", "tolerance", "min_list_ratio"}, exclude_defaults=True)


class _Recipe(Section):
    """A recipe holds every setting of a dataset, and those of the models that are trained on it."""

    seed: Seed = 0
    task: Task = "auto"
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
