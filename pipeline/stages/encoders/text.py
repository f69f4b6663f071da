"""Declare the stage that embeds each item's text with a sentence encoder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from pipeline.config.schema import ITEM_TEXTS, TITLE
from pipeline.config.section import Names, Size
from pipeline.stages.embeddings.item_encoder import EncoderSettings
from pipeline.stages.embeddings.stage import Precision
from pipeline.stages.inputs import from_stage
from pipeline.stages.item_texts.stage import ITEM_TEXTS_STAGE
from pipeline.store.stage import Stage

if TYPE_CHECKING:
    from pipeline.config.recipe import Recipe
    from pipeline.stages.raw_inputs import RawInputs

# Keys and manifests have this in place of a local model's path.
LOCAL_MODEL = "folder"


class TextSettings(EncoderSettings):
    """The [text] section says which columns make an item's text, and which sentence encoder embeds it."""

    name = "text"

    enabled: bool = False
    """If it is true, each item's text is embedded with a sentence encoder. See docs/embeddings.md."""
    columns: Annotated[Names, Field(min_length=1)] = (TITLE,)
    """These columns make an item's text, for the sentence encoder and for TF-IDF. See docs/embeddings.md#item-text."""
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """It names a sentence encoder on Hugging Face, or a folder. See docs/embeddings.md#sentence-encoders."""
    revision: str = "main"
    """It names a branch or a commit of the encoder, as `bert.revision` does for BERT."""
    precision: Precision = "float32"
    """It chooses the encoder's arithmetic, as `bert.precision` does for BERT."""
    batch_tokens: Size | None = None
    """It sizes the encoder's batches, as `bert.batch_tokens` does for BERT."""

    def stage(self, recipe: "Recipe", raw: "RawInputs", device: str) -> Stage | None:
        if not self.enabled:
            return None
        model = raw.transformer("text", self.model, self.revision)
        return Stage(
            self.name,
            version=1,
            builder="pipeline.stages.embeddings.text_vectors:build",
            inputs=from_stage(ITEM_TEXTS_STAGE, ITEM_TEXTS) | {"text.model": model},
            settings={"text": {"model": self.portable()["model"], "precision": self.precision}},
            options={"device": device, "batch_tokens": self.batch_tokens},
            shard="pipeline.stages.embeddings.text_vectors:build_shard",
        )

    def portable(self) -> dict[str, Any]:
        settings = self.model_dump(exclude={"batch_tokens"})
        return settings | {"model": LOCAL_MODEL} if Path(self.model).is_absolute() else settings
