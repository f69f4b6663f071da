"""Who and what is alike: a tag's or an item's neighbours, and the users who stand in for a new one."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import (
    FIELD,
    ID_FIELD,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    N_TAGS,
    PROFILE_TAGS,
    TAG,
    TAG_VECTORS,
    TITLE,
    USER_ID,
    USER_IDX,
    USERS,
    VALUE,
    WEIGHT,
)
from pipeline.errors import RecmillError
from pipeline.inspection.tables import choose_encoder, position_of, read_table, vector_matrix
from pipeline.stages.embeddings.vectors import Matrix, means, mixture
from pipeline.store.artifact import Artifact

COSINE = "cosine"
# The most alike, and all who tie with the last of them, up to the second number.
MIN_SIMILAR_USERS, MAX_SIMILAR_USERS = 20, 100


def similar_tags(folder: Artifact, tag: str, encoder: str | None, top: int) -> pl.DataFrame:
    tags = read_table(folder, TAG_VECTORS[choose_encoder(folder, encoder)].file)
    return _nearest(tags.select(TAG), vector_matrix(tags), position_of(tag, tags[TAG].to_list(), "tag"), top)


def similar_items(folder: Artifact, item: str, encoder: str | None, top: int) -> pl.DataFrame:
    """`item` is an id or a title."""
    items, vectors = (
        read_table(folder, ITEMS.table.file),
        read_table(folder, ITEMS.vectors(choose_encoder(folder, encoder)).file),
    )
    row = position_of(item, [*items[ITEM_ID], *items[TITLE]], "item") % items.height
    if not vectors[N_TAGS][row]:
        raise RecmillError(f"The item {item!r} has no tags, and so no vector.\nChoose another.")
    return _nearest(items.select(ITEM_ID, TITLE), vector_matrix(vectors), row, top)


def resolve_user_attributes(dataset: Artifact, given: Sequence[tuple[str, str]]) -> list[tuple[str, str, float]]:
    """A user's fields and values as the dataset spells them, with their weights."""
    pairs = read_table(dataset, USERS.attributes.file).filter(pl.col(FIELD) != ID_FIELD)
    fields, found = sorted(pairs[FIELD].unique()), []
    for name, text in given:
        field = fields[position_of(name, fields, "user attribute")]
        values = sorted(pairs.filter(pl.col(FIELD) == field)[VALUE].unique())
        if values != [""]:
            found.append((field, values[position_of(text, values, field)], 1.0))
        elif math.isfinite(number := pl.Series([text.strip()]).cast(pl.Float64, strict=False).fill_null(math.nan)[0]):
            found.append((field, "", number))
        else:
            raise RecmillError(f"{field} cannot be {text!r}.\nGive a number.")
    return found


def similar_users(dataset: Artifact, attributes: Sequence[tuple[str, str]], tags: Sequence[str]) -> NDArray[np.int64]:
    """The indexes of the users who are most like one with these attributes and tags."""
    likeness = np.zeros(dataset.manifest["rows"][USERS.table.file])
    pairs = read_table(dataset, USERS.attributes.file)
    for field, value, weight in resolve_user_attributes(dataset, attributes):
        having = pairs.filter(pl.col(FIELD) == field, pl.col(VALUE) == value)
        weights = having[WEIGHT].to_numpy()
        # A category matches or does not. A number matches by how near it is.
        likeness[having[USER_IDX].to_numpy()] += 1 / (1 + np.abs(weights - weight) / (weights.std() or 1))
    if tags:
        likeness += len(tags) * _likeness_of_tags(dataset, tags)
    # Ties fall by lot, or the lowest ids would always stand in.
    lot = np.random.default_rng(0).permutation(len(likeness))
    ranked = lot[np.argsort(-likeness[lot], kind="stable")][:MAX_SIMILAR_USERS]
    chosen: NDArray[np.int64] = ranked[
        (likeness[ranked] >= likeness[ranked[:MIN_SIMILAR_USERS]].min()) & (likeness[ranked] > 0)
    ]
    if not len(chosen):
        raise RecmillError("No user of the dataset is like that.\nGive other attributes or tags.")
    return chosen


def tagged_items(dataset: Artifact, tags: Sequence[str]) -> NDArray[np.int64]:
    """The indexes of the items that have any of these tags, in any letter case."""
    if not tags:
        return np.zeros(0, np.int64)
    wanted, used = {tag.strip().casefold() for tag in tags}, read_table(dataset, PROFILE_TAGS.file)
    spellings = pl.Series(TAG, [tag for tag in used[TAG].unique() if tag.casefold() in wanted], pl.String)
    having = used.join(spellings.to_frame(), on=TAG)
    return (
        read_table(dataset, ITEMS.table.file).join(having, on=ITEM_ID, how="semi")[ITEM_IDX].to_numpy().astype(np.int64)
    )


def _likeness_of_tags(dataset: Artifact, given: Sequence[str]) -> Matrix:
    """The cosine of the given tags' mean vector with that of each user's tags."""
    tags = read_table(dataset, TAG_VECTORS[choose_encoder(dataset, None)].file).with_row_index("position")
    # BERT's vectors are nearly parallel until their mean is taken away.
    vectors, names = vector_matrix(tags), tags[TAG].to_list()
    vectors -= vectors.mean(axis=0)
    used = (
        read_table(dataset, PROFILE_TAGS.file).select(USER_ID, TAG).unique().join(tags.select(TAG, "position"), on=TAG)
    )
    of_user = dict(used.group_by(USER_ID).agg(pl.col("position").sort()).rows())
    groups = [of_user.get(user, []) for user in read_table(dataset, USERS.table.file)[USER_ID]]
    wanted = vectors[[position_of(tag, names, "tag") for tag in given]].mean(axis=0)
    return _cosines(means(lambda rows: vectors[rows], mixture(groups)), wanted)


def _nearest(names: pl.DataFrame, vectors: Matrix, row: int, top: int) -> pl.DataFrame:
    others = (np.abs(vectors).sum(axis=1) > 0) & (np.arange(len(vectors)) != row)
    ranked = names.with_columns(pl.Series(COSINE, _cosines(vectors, vectors[row]))).filter(pl.Series(others))
    return ranked.sort(COSINE, descending=True, maintain_order=True).head(top)


def _cosines(vectors: Matrix, wanted: Matrix) -> Matrix:
    cosines: Matrix = vectors @ wanted / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(wanted), 1e-30)
    return cosines
