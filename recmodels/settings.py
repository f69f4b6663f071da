"""Every model's settings. Imports no torch, so that a run can be planned and looked up without it."""

from dataclasses import dataclass
from typing import Literal

from recmodels.errors import ModelError

INTERACTIONS, USERS, ITEMS = "interactions.parquet", "users.parquet", "items.parquet"
USER_ATTRIBUTES, ITEM_ATTRIBUTES = "user_attributes.parquet", "item_attributes.parquet"
PROFILE_TAGS, TAGS, SEEN = "profile_tags.parquet", "tags.parquet", "seen.parquet"

Embedding = Literal["bert", "word2vec", "none"]
# Whose attributes are used. Ids always are.
Attributes = Literal["both", "user", "item", "none"]


def vector_files(embedding: Embedding, *tables: str) -> tuple[str, ...]:
    return () if embedding == "none" else tuple(f"embeddings/{embedding}/{table}" for table in tables)


@dataclass(frozen=True)
class Settings:
    # How many users have the whole catalogue ranked for them after training.
    catalogue_users: int = 1000
    # After it has been measured, the model is fitted again on all rows.
    refit: bool = False

    def tables(self) -> tuple[str, ...]:
        """The files of a dataset folder that the model needs."""
        return (INTERACTIONS, USERS, ITEMS)

    def optional_tables(self) -> tuple[str, ...]:
        """Those that it reads if the dataset has them."""
        return (SEEN,)


@dataclass(frozen=True)
class GradientSettings(Settings):
    epochs: int = 100
    # Epochs without a better validation loss before training stops.
    patience: int = 2
    batch_size: int = 2048
    learning_rate: float = 5e-3
    # Two measures of one L2 penalty, which add up: beside the mean loss, as papers state it, and as a number of
    # further rows that pull each weight to zero, which suits a dataset of any size.
    weight_decay: float = 0.0
    shrinkage: float = 28.0
    # The weights that are validated and saved are a moving average over about this many epochs.
    averaging: float = 0.5
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True)
class BiasesSettings(GradientSettings):
    learning_rate: float = 0.02
    shrinkage: float = 3.0


@dataclass(frozen=True)
class MfSettings(GradientSettings):
    learning_rate: float = 0.01
    shrinkage: float = 11.0
    dimension: int = 64


@dataclass(frozen=True)
class AttributeSettings(GradientSettings):
    dimension: int = 64
    attributes: Attributes = "both"

    def tables(self) -> tuple[str, ...]:
        return (*super().tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)


@dataclass(frozen=True)
class FmSettings(AttributeSettings):
    pass


@dataclass(frozen=True)
class AfmSettings(AttributeSettings):
    hidden: int = 64
    dropout: float = 0.0


@dataclass(frozen=True)
class DeepSettings(AttributeSettings):
    hidden: int = 256
    layers: int = 1
    dropout: float = 0.0


@dataclass(frozen=True)
class AttentionSettings(AttributeSettings):
    learning_rate: float = 2e-3
    heads: int = 2
    rounds: int = 2

    def __post_init__(self) -> None:
        if self.dimension % self.heads:
            raise ModelError(
                f"train.dimension ({self.dimension}) cannot be shared evenly by {self.heads} heads.\n"
                "Make it a multiple of train.heads."
            )


@dataclass(frozen=True)
class L0SignSettings(AttributeSettings):
    hidden: int = 256
    edge_penalty: float = 1e-3
    interaction_penalty: float = 1e-3


@dataclass(frozen=True)
class GmcfSettings(AttributeSettings):
    hidden: int = 256
    layers: int = 1
    inner: Literal["mlp", "bi", "none"] = "mlp"
    cross: Literal["bi", "mlp", "shared-mlp", "none"] = "bi"
    fusing: Literal["gru", "sum", "mlp"] = "gru"
    variant: Literal["equations", "authors-code"] = "equations"
    embedding: Embedding = "none"

    def __post_init__(self) -> None:
        if self.cross == "shared-mlp" and self.inner != "mlp":
            raise ModelError(
                f"With train.inner={self.inner} there is no MLP to share.\nSet train.cross=mlp, or train.inner=mlp."
            )

    def tables(self) -> tuple[str, ...]:
        return (*super().tables(), *vector_files(self.embedding, USERS, ITEMS))


@dataclass(frozen=True)
class NcfSettings(GradientSettings):
    batch_size: int = 1024
    learning_rate: float = 2e-3
    shrinkage: float = 10.0
    dimension: int = 100
    hidden: int = 128
    layers: int = 2
    dropout: float = 0.2


@dataclass(frozen=True)
class AutoRecSettings(GradientSettings):
    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    dimension: int = 200
    default_rating: float = 3.0


@dataclass(frozen=True)
class HinSageSettings(AttributeSettings):
    batch_size: int = 1024
    shrinkage: float = 5.0
    neighbours: int = 8
    layers: int = 1
    dropout: float = 0.1


@dataclass(frozen=True)
class TagSettings(GradientSettings):
    batch_size: int = 1024
    learning_rate: float = 2e-3
    shrinkage: float = 5.0
    embedding: Embedding = "bert"
    dimension: int = 100
    dropout: float = 0.1

    def tables(self) -> tuple[str, ...]:
        return (*super().tables(), *vector_files(self.embedding, USERS, ITEMS))


@dataclass(frozen=True)
class TagMlpSettings(TagSettings):
    learning_rate: float = 5e-3
    hidden: int = 256
    layers: int = 2


@dataclass(frozen=True)
class TagAutoencoderSettings(TagSettings):
    default_rating: float = 2.5


@dataclass(frozen=True)
class TagGraphSettings(TagSettings):
    learning_rate: float = 6e-3
    shrinkage: float = 1.0
    dropout: float = 0.0
    neighbours: int = 2
    layers: int = 1


@dataclass(frozen=True)
class TrsdlSettings(TagSettings):
    batch_size: int = 2048
    learning_rate: float = 4e-3
    embedding: Embedding = "word2vec"
    layers: int = 2
    history: int = 20

    def __post_init__(self) -> None:
        if self.embedding == "none":
            raise ModelError("trsdl has nothing to go on without tags.\nSet train.embedding to word2vec or bert.")

    def tables(self) -> tuple[str, ...]:
        return (INTERACTIONS, USERS, ITEMS, *vector_files(self.embedding, ITEMS, TAGS), PROFILE_TAGS)


@dataclass(frozen=True)
class HybridSettings(GradientSettings):
    batch_size: int = 512
    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    averaging: float = 1.0
    dimension: int = 256
    hidden: int = 64
    layers: int = 2
    folds: int = 5

    def tables(self) -> tuple[str, ...]:
        return (*super().tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), PROFILE_TAGS)
