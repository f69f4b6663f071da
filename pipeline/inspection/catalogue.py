"""Read a finished dataset's tables together with the rows of any items that were added to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from pipeline.config.schema import (
    FIELD,
    ID_FIELD,
    INTERACTIONS,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TERMS,
    ITEM_TEXTS,
    ITEMS,
    LABEL,
    N_TAGS,
    PROFILE_TAGS,
    RATING,
    TAG,
    TAG_VECTORS,
    TERM_IDX,
    TEXT,
    TITLE,
    USER_ID,
    USER_IDX,
    USERS,
    VALUE,
    VECTOR,
    WEIGHT,
)
from pipeline.inspection.new_items import NewItems, read_new_items
from pipeline.inspection.tables import read_table, vector_matrix
from pipeline.stages.embeddings.new_tags import embed_profiles
from pipeline.stages.embeddings.new_texts import TEXT_ENCODERS, embed_texts, weigh_terms
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.store.artifact import Artifact


@dataclass(frozen=True, eq=False)
class Catalogue:
    """This is a dataset, or a folder of embeddings, as it would be with some further items. The folder never changes.

    Attributes:
        dataset: The folder.
        device: Where encoders run.
        text_model: The sentence encoder's folder, if it is no longer where the dataset was prepared with it.
        added: The further items, in the order in which they were added.
    """

    dataset: Artifact
    device: str = "cpu"
    text_model: Path | None = None
    added: tuple[NewItems, ...] = ()
    _vectors: dict[str, Matrix] = field(default_factory=dict, init=False)

    @property
    def encoders(self) -> list[str]:
        """The names of the encoders that have item vectors."""
        return ITEMS.encoders(self.dataset.manifest["files"])

    @cached_property
    def items(self) -> pl.DataFrame:
        """The table of items."""
        return self.table(ITEMS.table.file)

    def with_items(self, path: Path) -> Self:
        """Return a catalogue that also has the items of a table, after the others."""
        new = read_new_items(self.dataset, path, self.items[ITEM_ID])
        return replace(self, added=(*self.added, new)) if new.items.height else self

    def table(self, file: str) -> pl.DataFrame:
        """Read one of the dataset's files. The added items are encoded when their vectors are first asked for."""
        stored = read_table(self.dataset, file)
        for new in self.added:
            if file not in new.rows and (rows := self._encode(new, file, stored)) is not None:
                new.rows[file] = rows
        parts = [new.rows[file] for new in self.added if file in new.rows]
        return pl.concat([stored, *parts], how="diagonal_relaxed").cast(stored.schema) if parts else stored

    def vectors(self, encoder: str) -> Matrix:
        """Return an encoder's (items, dimension) vectors."""
        if encoder not in self._vectors:
            self._vectors[encoder] = vector_matrix(self.table(ITEMS.vectors(encoder).file))
        return self._vectors[encoder]

    def embed_query(self, encoder: str, text: str) -> Matrix:
        """Return the (dimension,) vector of a query."""
        vector: Matrix = self._embed(encoder, [text], as_queries=True)[0]
        return vector

    def taggings(self) -> pl.DataFrame:
        """Return the user_idx, item_idx and tag of each use of a tag. A user whom the dataset lacks is null."""
        if not self.has(PROFILE_TAGS.file):
            return pl.DataFrame(schema={USER_IDX: pl.Int32, ITEM_IDX: pl.Int32, TAG: pl.String})
        rows = self.table(PROFILE_TAGS.file).join(self.items, on=ITEM_ID, maintain_order="left")
        users = self.table(USERS.table.file)
        return rows.join(users, on=USER_ID, how="left", maintain_order="left").select(USER_IDX, ITEM_IDX, TAG)

    def texts(self) -> list[str | None]:
        """Return the texts that the encoders read, or none if the dataset has no text encoder."""
        return self.table(ITEM_TEXTS.file)[TEXT].to_list() if self.has(ITEM_TEXTS.file) else []

    def titles_and_attributes(self) -> list[str]:
        """Return each item's title and the values of its attributes, as one text."""
        if not self.has(ITEMS.attributes.file):
            return self.items[TITLE].fill_null("").to_list()
        attributes = self.table(ITEMS.attributes.file).filter(pl.col(FIELD) != ID_FIELD)
        values = attributes.group_by(ITEM_IDX).agg(pl.col(VALUE).str.join(" "))
        rows = self.items.join(values, on=ITEM_IDX, how="left", maintain_order="left")
        return rows.select(pl.concat_str(TITLE, VALUE, separator=" ", ignore_nulls=True)).to_series().to_list()

    def likes(self) -> csr_array:
        """Return the (users, items) matrix of positive labels, of ratings from the median up, or of all events."""
        rows = self.table(INTERACTIONS.file)
        if LABEL in rows.columns:
            rows = rows.filter(pl.col(LABEL) == 1)
        elif RATING in rows.columns:
            rating = pl.col(RATING)
            # On a scale of like and dislike, the median may be the dislike.
            rows = rows.filter(rating >= rating.median(), (rating > rating.min()) | (rating == rating.max()))
        pairs = (rows[USER_IDX].to_numpy(), rows[ITEM_IDX].to_numpy())
        shape = (self.dataset.manifest["rows"][USERS.table.file], self.items.height)
        return csr_array((np.ones(rows.height, np.bool_), pairs), shape).astype(np.float64)

    def has(self, file: str) -> bool:
        """Tell whether the folder has a file."""
        return file in self.dataset.manifest["files"]

    def _embed(self, encoder: str, texts: list[str | None], as_queries: bool) -> Matrix:
        return embed_texts(
            self.dataset, encoder, texts, as_queries=as_queries, folder=self.text_model, device=self.device
        )

    def _encode(self, new: NewItems, file: str, stored: pl.DataFrame) -> pl.DataFrame | None:
        """Return the new items' rows of a file that an encoder writes, or None for any other file."""
        indexes = new.items[ITEM_IDX]
        if file == ITEM_TERMS.file:
            row, term, weight = weigh_terms(self.dataset, new.texts)
            return pl.DataFrame({ITEM_IDX: indexes.gather(row), TERM_IDX: term, WEIGHT: weight})
        if not (encoders := ITEMS.encoders([file])):
            return None
        [encoder], n_tags = encoders, None
        if encoder in TEXT_ENCODERS:
            vectors = self._embed(encoder, new.texts, as_queries=False)
        elif encoder in TAG_VECTORS and any(new.profiles):
            vectors = embed_profiles(self.dataset, encoder, new.profiles, self.device)
            n_tags = np.array([len(profile) for profile in new.profiles])
        elif encoder == "own" and new.own_vectors is not None:
            vectors = new.own_vectors
        else:
            vectors = np.zeros((len(indexes), stored.head(1)[VECTOR].to_numpy().size), np.float32)
        counts = vectors.any(axis=1) * (1 if n_tags is None else n_tags)
        return pl.DataFrame({ITEM_IDX: indexes, VECTOR: vectors, N_TAGS: counts})
