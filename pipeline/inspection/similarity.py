"""Find the nearest neighbours of a tag or an item, and the known users who resemble a new one."""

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
from pipeline.inspection.tables import choose_encoder, find_text, read_table, vector_matrix
from pipeline.stages.embeddings.vectors import Matrix, pooling_weights, weighted_means
from pipeline.store.artifact import Artifact

COSINE = "cosine"
# The first number of users is chosen, and then all who tie with the last of them, up to the second number.
MIN_SIMILAR_USERS, MAX_SIMILAR_USERS = 20, 100


def similar_tags(folder: Artifact, tag: str, encoder: str | None, top: int) -> pl.DataFrame:
    """Return the `top` tags with the highest cosine to `tag`. If `encoder` is None, the folder's first is used."""
    tags = read_table(folder, TAG_VECTORS[choose_encoder(folder, encoder)].file)
    return _nearest(tags.select(TAG), vector_matrix(tags), find_text(tag, tags[TAG].to_list(), "tag"), top)


def similar_items(folder: Artifact, item: str, encoder: str | None, top: int) -> pl.DataFrame:
    """Return the `top` items with the highest cosine to `item`, which is an id or a title."""
    items = read_table(folder, ITEMS.table.file)
    vectors = read_table(folder, ITEMS.vectors(choose_encoder(folder, encoder)).file)
    row = find_text(item, [*items[ITEM_ID], *items[TITLE]], "item") % items.height
    if not vectors[N_TAGS][row]:
        raise RecmillError(f"The item {item!r} has no tags, and so no vector.\nChoose an item that has tags.")
    return _nearest(items.select(ITEM_ID, TITLE), vector_matrix(vectors), row, top)


def resolve_user_attributes(dataset: Artifact, given: Sequence[tuple[str, str]]) -> list[tuple[str, str, float]]:
    """Turn (field, value) pairs as typed into (field, value, weight), spelled as in the dataset."""
    pairs = read_table(dataset, USERS.attributes.file).filter(pl.col(FIELD) != ID_FIELD)
    fields, found = sorted(pairs[FIELD].unique()), []
    for name, text in given:
        field = fields[find_text(name, fields, "user attribute")]
        values = sorted(pairs.filter(pl.col(FIELD) == field)[VALUE].unique())
        if values != [""]:
            found.append((field, values[find_text(text, values, field)], 1.0))
            continue
        # A numeric field has an empty value, and keeps its number in the weight.
        number = pl.Series([text.strip()]).cast(pl.Float64, strict=False)[0]
        if number is None or not math.isfinite(number):
            raise RecmillError(f"{field} cannot be {text!r}.\nGive a number.")
        found.append((field, "", number))
    return found


def similar_users(dataset: Artifact, attributes: Sequence[tuple[str, str]], tags: Sequence[str]) -> NDArray[np.int64]:
    """Find the users who most resemble a new user.

    Args:
        dataset: A finished dataset.
        attributes: The new user's (field, value) pairs. Each adds up to 1 to a known user's similarity.
        tags: The new user's tags. Together they weigh as much as the same number of attributes.

    Returns:
        The (users,) indexes, most similar first.
    """
    similarity = np.zeros(dataset.manifest["rows"][USERS.table.file])
    pairs = read_table(dataset, USERS.attributes.file)
    for field, value, weight in resolve_user_attributes(dataset, attributes):
        matching = pairs.filter(pl.col(FIELD) == field, pl.col(VALUE) == value)
        weights = matching[WEIGHT].to_numpy()
        # A category matches or does not. A number matches by how near it is.
        similarity[matching[USER_IDX].to_numpy()] += 1 / (1 + np.abs(weights - weight) / (weights.std() or 1))
    if tags:
        similarity += len(tags) * _tag_similarity(dataset, tags)
    # Ties are broken at random, because the lowest ids would otherwise always be chosen.
    shuffled = np.random.default_rng(0).permutation(len(similarity))
    ranked = shuffled[np.argsort(-similarity[shuffled], kind="stable")][:MAX_SIMILAR_USERS]
    cutoff = similarity[ranked[:MIN_SIMILAR_USERS]].min()
    chosen: NDArray[np.int64] = ranked[(similarity[ranked] >= cutoff) & (similarity[ranked] > 0)]
    if not len(chosen):
        raise RecmillError("No user of the dataset is like that.\nGive other attributes or tags.")
    return chosen


def tagged_items(dataset: Artifact, tags: Sequence[str]) -> NDArray[np.int64]:
    """Return the indexes of the items that have any of these tags, in any letter case."""
    if not tags:
        return np.zeros(0, np.int64)
    wanted, used = {tag.strip().casefold() for tag in tags}, read_table(dataset, PROFILE_TAGS.file)
    spellings = pl.Series(TAG, [tag for tag in used[TAG].unique() if tag.casefold() in wanted], pl.String)
    matching = used.join(spellings.to_frame(), on=TAG)
    return (
        read_table(dataset, ITEMS.table.file)
        .join(matching, on=ITEM_ID, how="semi")[ITEM_IDX]
        .to_numpy()
        .astype(np.int64)
    )


def _tag_similarity(dataset: Artifact, given: Sequence[str]) -> Matrix:
    """Return the (users,) cosines between the mean vector of the given tags and that of each user's tags."""
    tags = read_table(dataset, TAG_VECTORS[choose_encoder(dataset, None)].file).with_row_index("position")
    # BERT's vectors are nearly parallel until they are centred.
    vectors, names = vector_matrix(tags), tags[TAG].to_list()
    vectors -= vectors.mean(axis=0)
    used = (
        read_table(dataset, PROFILE_TAGS.file).select(USER_ID, TAG).unique().join(tags.select(TAG, "position"), on=TAG)
    )
    user_tags = dict(used.group_by(USER_ID).agg(pl.col("position").sort()).rows())
    groups = [user_tags.get(user, []) for user in read_table(dataset, USERS.table.file)[USER_ID]]
    wanted = vectors[[find_text(tag, names, "tag") for tag in given]].mean(axis=0)
    return _cosines(weighted_means(lambda rows: vectors[rows], pooling_weights(groups)), wanted)


def _nearest(names: pl.DataFrame, vectors: Matrix, row: int, top: int) -> pl.DataFrame:
    others = (np.abs(vectors).sum(axis=1) > 0) & (np.arange(len(vectors)) != row)
    ranked = names.with_columns(pl.Series(COSINE, _cosines(vectors, vectors[row]))).filter(pl.Series(others))
    return ranked.sort(COSINE, descending=True, maintain_order=True).head(top)


def _cosines(vectors: Matrix, wanted: Matrix) -> Matrix:
    """Return the (n,) cosines of (n, dimension) `vectors` to one (dimension,) vector. A zero vector gets 0."""
    cosines: Matrix = vectors @ wanted / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(wanted), 1e-30)
    return cosines
