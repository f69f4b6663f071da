"""The typed recipe: every setting that shapes a dataset. docs/recipes.md explains each."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pipeline.sources.catalog import RELEASES, Quoting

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


def _date_format(text: str) -> str:
    if "%" not in text or re.sub("%[YymdbBaAHIMSpzs]|%[.]f", "", text).count("%"):
        raise ValueError("write it with %Y, %y, %m, %b, %B, %d, %H, %I, %M, %S, %p and %z, as in %d/%m/%Y")
    return text


def to_valid_name(text: str) -> str:
    """One that can be a folder's, a deployment's and an argument."""
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:60] or "recipe"


def _usable_name(name: str) -> str:
    if name != to_valid_name(name):
        raise ValueError(f"use up to 60 letters, digits, dashes and dots, as in {to_valid_name(name)}")
    return name


def _comma_separated(names: Any) -> Any:
    """As a list is typed after --set."""
    if not isinstance(names, str):
        return names
    return [name.strip().strip("\"'") for name in names.strip("[]").split(",") if name.strip()]


Names = Annotated[tuple[str, ...], BeforeValidator(_comma_separated)]
Address = Annotated[str, Field(pattern=r"^https?://.")]
Bound = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Reading(Section):
    """None stands for the source's own default, or for what its values show."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    quoting: Quoting | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[str, AfterValidator(_date_format)] | None = None
    bad_rows: Literal["error", "skip"] = "error"
    repeats: Literal["latest", "keep"] | None = None


class Source(Reading):
    name: Annotated[str, AfterValidator(_known_release)]
    path: Address | Path | None = None

    @property
    def reading(self) -> Reading:
        return Reading(**self.model_dump(exclude={"name", "path"}))


class Columns(Section):
    user_id: str | None = None
    item_id: str | None = None
    rating: str | None = None
    label: str | None = None
    timestamp: str | None = None
    split: str | None = None
    tag: str | None = None
    title: str | None = None
    year: str | None = None
    imdb_id: str | None = None
    categories: Names = ()
    lists: Names = ()
    numbers: Names = ()
    text: Names = ()
    ignore: Names = ()
    list_separator: str = "|"

    @property
    def kinds(self) -> dict[str, tuple[str, ...]]:
        return {"categories": self.categories, "lists": self.lists, "numbers": self.numbers, "text": self.text}

    @model_validator(mode="after")
    def _one_kind_each(self) -> Self:
        names = [name for among in self.kinds.values() for name in {name.lower() for name in among}]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} stands in two of columns.categories, lists, numbers and text")
        return self


class Download(Section):
    mirror: Address | None = None
    proxy: Address | None = None
    ca_bundle: Path | None = None
    offline: bool = False
    max_age_hours: Annotated[float, Field(ge=0)] | None = None


class Imdb(Section):
    enabled: bool = False
    path: Path | None = None
    cast: Count = 3
    search: bool | None = None
    corrections: Path | None = None


class Labels(Section):
    enabled: bool = False
    threshold: float = 3.0


class Filter(Section):
    min_positives: Count = 0
    min_rated: Count = 0
    min_tagged: Count = 0
    listed_items: bool = False
    min_item_rows: Count = 0
    k_core: Count = 0


SplitKind = Literal[
    "auto",
    "given-test",
    "user-ratio",
    "global-ratio",
    "k-fold",
    "time",
    "user-time",
    "leave-last-out",
    "cold-items",
    "hash",
]
# Those that use the source's own split column, and those that go by time.
GIVEN_KINDS = ("auto", "given-test")
TIME_KINDS = ("time", "user-time", "leave-last-out")


class Split(Section):
    kind: SplitKind = "auto"
    valid: Share = 0.2
    test: Share = 0.2
    folds: Annotated[int, Field(ge=2, le=1000)] = 5
    fold: Count = 0

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.kind != "k-fold" and self.valid + self.test >= 1:
            raise ValueError("split.valid and split.test must add up to less than 1")
        if self.kind == "k-fold" and self.valid + 1 / self.folds >= 1:
            raise ValueError("split.valid and one of the split.folds must add up to less than 1")
        if self.fold >= self.folds:
            raise ValueError(f"split.fold counts from 0, so it must be below split.folds ({self.folds})")
        return self


class Negatives(Section):
    per_positive: Annotated[float, Field(ge=0, le=10_000)] | None = None
    pool: Literal["not-positive", "unrated"] = "not-positive"
    sampling: Literal["uniform", "popularity"] = "uniform"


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


class Audit(Section):
    """Each is min_ or max_ and the name of a figure that the audit reports."""

    min_rows: Count | None = None
    max_bad_rows: Bound | None = None
    max_cold_users: Bound | None = None
    max_cold_items: Bound | None = None
    max_shortfall: Bound | None = None
    min_imdb_coverage: Bound | None = None
    max_oov_rate: Bound | None = None


class Latest(Section):
    """The name of a recipe's newest results, and what a model needs on the validation rows to be one of them."""

    name: Annotated[str, AfterValidator(_usable_name)] | None = None
    min_auc: Bound | None = None
    min_ndcg: Bound | None = None
    max_logloss: Annotated[float, Field(ge=0)] | None = None
    max_rmse: Annotated[float, Field(ge=0)] | None = None
    max_mae: Annotated[float, Field(ge=0)] | None = None


class Recipe(Section):
    seed: Seed = 0
    source: Source
    columns: Columns = Columns()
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
    audit: Audit = Audit()
    latest: Latest = Latest()
    # Checked by the models, which the pipeline does not know.
    train: dict[str, Any] = {}

    def portable(self) -> dict[str, Any]:
        """The settings that shape the data, with nothing that belongs to one machine."""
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
        if Path(self.word2vec.vectors).is_absolute():
            settings["word2vec"]["vectors"] = "file"
        if Path(self.bert.model).is_absolute():
            settings["bert"]["model"] = "folder"
        return settings
