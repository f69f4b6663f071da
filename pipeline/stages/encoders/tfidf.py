"""Encode each item's text by TF-IDF and an SVD, which needs no download."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from pipeline.config.schema import IDF, ITEM_IDX, ITEM_TERMS, ITEM_TEXTS, TERM, TERM_IDX, TERMS, TEXT, VECTOR, WEIGHT
from pipeline.stages.embeddings.item_encoder import EncoderSettings
from pipeline.stages.inputs import from_stage
from pipeline.stages.item_texts.stage import ITEM_TEXTS_STAGE
from pipeline.store.stage import BuildContext, Stage, StageReport

if TYPE_CHECKING:
    from pipeline.config.recipe import Recipe
    from pipeline.stages.raw_inputs import RawInputs


class TfidfSettings(EncoderSettings):
    """The [tfidf] section says whether the items' text is encoded by TF-IDF, and into how many numbers."""

    name = "tfidf"
    other_tables = (TERMS, ITEM_TERMS)

    enabled: bool | None = None
    """If it is true, each item's text is encoded by TF-IDF, which needs no download. If it is not set, it follows
    `text.enabled`. See docs/embeddings.md#tf-idf."""
    dimension: Annotated[int, Field(ge=1, le=4096)] = 256
    """A truncated SVD reduces the TF-IDF vectors to at most this length."""

    def stage(self, recipe: "Recipe", raw: "RawInputs", device: str) -> Stage | None:
        if not (recipe.text.enabled if self.enabled is None else self.enabled):
            return None
        return Stage(
            self.name,
            version=1,
            builder=f"{__name__}:build",
            inputs=from_stage(ITEM_TEXTS_STAGE, ITEM_TEXTS),
            settings={"tfidf": {"dimension": self.dimension}},
        )


def build(context: BuildContext, tfidf: Mapping[str, int]) -> StageReport:
    """Write the items' vectors and term weights, and the terms with all that is needed to encode further texts."""
    import polars as pl

    from pipeline.stages import tables
    from pipeline.stages.embeddings.tfidf import fit_tfidf
    from pipeline.stages.embeddings.vectors import encoder_report, write_item_vectors

    texts, started = tables.read(context, ITEM_TEXTS)[TEXT], time.monotonic()
    fitted, weights = fit_tfidf(texts.to_list(), tfidf["dimension"])
    write_item_vectors(context, "tfidf", len(texts), lambda items: fitted.project(weights[items]))
    seconds = time.monotonic() - started
    terms = pl.DataFrame({TERM: fitted.terms, IDF: fitted.idf, VECTOR: fitted.components})
    tables.write(context, TERMS, terms.with_row_index(TERM_IDX))
    entries = weights.tocoo()
    tables.write(
        context, ITEM_TERMS, pl.DataFrame({ITEM_IDX: entries.row, TERM_IDX: entries.col, WEIGHT: entries.data})
    )
    return encoder_report("tfidf", fitted.components.shape[1], texts.count(), seconds, terms=terms.height)
