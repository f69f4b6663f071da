"""Declare the settings, inputs and versions of the embedding stages."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.config import schema
from pipeline.config.schema import INTERACTIONS, ITEMS, USERS
from pipeline.config.section import Section, Size
from pipeline.stages.inputs import Inputs, from_stage
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings
from pipeline.store.stage import RawInput, Stage

GOOGLE_NEWS, TRAIN_VECTORS = "google-news", "train"

Pooling = Literal["sequence", "mean"]
Precision = Literal["auto", "float32", "bfloat16", "int8"]


class ProfileSettings(Section):
    """The [profiles] section says whose tags are kept out of the profiles."""

    exclude: Literal["held-out", "rated"] = "held-out"
    """With `held-out`, the profiles leave out the tags of validation and test pairs. With `rated`, they leave out the
    tags of every pair that a kept user rated. The default was chosen on validation data. See docs/protocols.md#tags."""


class Word2vecSettings(Section):
    """The [word2vec] section says where word vectors come from."""

    enabled: bool = False
    """If it is true, the tags and the users' and items' tag profiles are embedded with word vectors."""
    vectors: str = GOOGLE_NEWS
    """`google-news` downloads the GoogleNews vectors, and `train` trains vectors on the dataset's own tags. Any other
    value is a file in word2vec's binary format, or in its text format if the name ends in `.txt` or `.vec`. The file
    may be gzipped."""
    dimension: Annotated[int, Field(ge=1, le=4096)] = 100
    """Trained vectors have this length. It applies only if `word2vec.vectors` is `train`."""
    epochs: Size = 20
    """Training makes this many passes over the tags. It applies only if `word2vec.vectors` is `train`."""


class BertSettings(Section):
    """The [bert] section chooses the encoder, and how a profile's tags are pooled."""

    enabled: bool = False
    """If it is true, the tags and the users' and items' tag profiles are embedded with BERT."""
    model: str = "bert-base-uncased"
    """It names a model on Hugging Face, or a folder. The model's tokenizer needs `[CLS]` and `[SEP]` tokens."""
    revision: str = "main"
    """It names a branch or a commit of the model. A branch is resolved to a commit once for each data directory, so
    give a commit to get the same weights everywhere."""
    precision: Precision = "auto"
    """The encoder computes in `float32`, `bfloat16` or `int8`. `auto` chooses bfloat16 on a GPU or an x86 CPU that
    has it natively, and otherwise float32. `int8` is faster on a CPU, but less exact. See
    docs/embeddings.md#a-faster-encoder-on-a-cpu."""
    pooling: Pooling = "sequence"
    """With `sequence`, a profile's tags are encoded together as one text. With `mean`, the profile is the mean of its
    tags' own vectors, which is several times as fast. See docs/protocols.md#tags."""
    batch_tokens: Size | None = None
    """A batch holds at most this many tokens. If it is not set, that is 2,048 on a CPU and 65,536 on CUDA. A batch that
    exhausts a GPU's memory is halved and tried again. Changing it rebuilds nothing."""


def profiles_stage(interactions: Stage, profiles: ProfileSettings, split: SplitSettings) -> Stage:
    """Return the stage that selects the usable tags, given the splits that the stage `interactions` writes."""
    inputs = from_stage("read", schema.RAW_TAGS) | from_stage("filter", USERS.index, ITEMS.index)
    inputs |= from_stage(interactions.name, INTERACTIONS)
    if profiles.exclude == "rated":
        inputs |= from_stage("filter", schema.SEEN)
    # The kind of split matters only if it goes by time.
    kind = split.kind if split.kind in TIME_KINDS else None
    return Stage(
        "profiles",
        version=1,
        builder="pipeline.stages.embeddings.profiles:build",
        inputs=inputs,
        settings={"profiles": profiles, "split": {"kind": kind}},
    )


def train_word_vectors_stage(profiles: Stage, word2vec: Word2vecSettings, seed: int) -> Stage:
    """Return the stage that trains word vectors on the tags that the stage `profiles` selected."""
    return Stage(
        "word-vectors",
        version=1,
        builder="pipeline.stages.embeddings.word_vectors:train",
        inputs=from_stage(profiles.name, schema.PROFILE_TAGS),
        settings={"word2vec": {"dimension": word2vec.dimension, "epochs": word2vec.epochs}, "seed": seed},
    )


def convert_word_vectors_stage(file: RawInput) -> Stage:
    """Return the stage that converts a file of pretrained word vectors."""
    return Stage(
        "word-vectors",
        version=1,
        builder="pipeline.stages.embeddings.word_vectors:convert",
        inputs={"word2vec.vectors": file},
    )


def encoder_inputs(profiles: Stage, indexes: Stage) -> Inputs:
    """Return what every encoder reads, given the stages that write the profiles and the user and item indexes."""
    return from_stage(profiles.name, USERS.profiles, ITEMS.profiles) | from_stage(
        indexes.name, USERS.index, ITEMS.index
    )


def word2vec_stage(profiles: Inputs) -> Stage:
    """Return the stage that embeds tags and profiles with the word vectors."""
    inputs = profiles | from_stage("word-vectors", schema.WORDS, schema.WORD_VECTORS_FILE)
    return Stage("word2vec", version=2, builder="pipeline.stages.embeddings.word2vec:build", inputs=inputs)


def bert_stage(profiles: Inputs, model: RawInput, bert: BertSettings, device: str) -> Stage:
    """Return the stage that embeds tags and profiles with the encoder `model`."""
    return Stage(
        "bert",
        version=2,
        builder="pipeline.stages.embeddings.bert:build",
        inputs=profiles | {"bert.model": model},
        settings={"bert": {"pooling": bert.pooling, "precision": bert.precision}},
        options={"device": device, "batch_tokens": bert.batch_tokens},
        shard="pipeline.stages.embeddings.bert:build_shard",
    )
