"""The typed recipe: every setting that shapes a dataset. docs/recipes.md explains each."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from pipeline.sources.catalog import RELEASES

GOOGLE_NEWS, TRAIN_VECTORS = "google-news", "train"

# The upper bound keeps a typo from overflowing a 32-bit column.
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Size = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def _known_release(name: str) -> str:
    if name not in RELEASES:
        raise ValueError(f"choose one of {', '.join(RELEASES)}")
    return name


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("choose a text encoding, such as utf-8 or latin-1") from None
    return name


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Source(Section):
    name: Annotated[str, AfterValidator(_known_release)]
    path: Path | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    bad_rows: Literal["error", "skip"] = "error"


class Download(Section):
    mirror: Annotated[str, Field(pattern=r"^https?://.")] | None = None


class Imdb(Section):
    enabled: bool = False
    path: Path | None = None
    cast: Count = 3


class Labels(Section):
    enabled: bool = False
    threshold: float = 3.0


class Filter(Section):
    min_positives: Count = 0
    min_rated: Count = 0
    min_tagged: Count = 0


class Split(Section):
    kind: Literal["user-ratio", "global-ratio"] = "user-ratio"
    valid: Share = 0.2
    test: Share = 0.2

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("split.valid and split.test must add up to less than 1")
        return self


class Negatives(Section):
    per_positive: Annotated[float, Field(ge=0, le=10_000)] = 1.0
    pool: Literal["not-positive", "unrated"] = "not-positive"


class Oversample(Section):
    enabled: bool = False


class Attributes(Section):
    year_bucket: Size = 5


class Profiles(Section):
    exclude: Literal["held-out", "rated"] = "held-out"


class Word2vec(Section):
    enabled: bool = False
    vectors: str = GOOGLE_NEWS
    dimension: Annotated[int, Field(ge=1, le=4096)] = 100
    epochs: Size = 20


class Bert(Section):
    enabled: bool = False
    model: str = "bert-base-uncased"
    revision: str = "main"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    pooling: Literal["sequence", "mean"] = "sequence"
    batch_tokens: Size | None = None


class Recipe(Section):
    seed: Seed = 0
    source: Source
    download: Download = Download()
    imdb: Imdb = Imdb()
    labels: Labels = Labels()
    filter: Filter = Filter()
    split: Split = Split()
    negatives: Negatives = Negatives()
    oversample: Oversample = Oversample()
    attributes: Attributes = Attributes()
    profiles: Profiles = Profiles()
    word2vec: Word2vec = Word2vec()
    bert: Bert = Bert()
    # Checked by the models, which the pipeline does not know.
    train: dict[str, Any] = {}

    def portable(self) -> dict[str, Any]:
        """The settings that shape the data, with nothing that belongs to one machine."""
        settings = self.model_dump(
            exclude={
                "train": True,
                "download": True,
                "source": {"path"},
                "imdb": {"path"},
                "bert": {"batch_tokens"},
            }
        )
        if Path(self.word2vec.vectors).is_absolute():
            settings["word2vec"]["vectors"] = "file"
        if Path(self.bert.model).is_absolute():
            settings["bert"]["model"] = "folder"
        return settings
