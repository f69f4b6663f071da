"""Find the nearest neighbours of a tag, an item or a text."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_ID,
    ITEM_IDX,
    ITEM_TERMS,
    OOV,
    TAG,
    TAG_VECTORS,
    TERM_IDX,
    TERMS,
    TITLE,
    WEIGHT,
)
from pipeline.errors import RecmillError
from pipeline.inspection.catalogue import Catalogue
from pipeline.inspection.tables import choose_encoder, find_text, read_table, vector_matrix
from pipeline.progress import log
from pipeline.stages.embeddings.new_texts import TEXT_ENCODERS, weigh_terms
from pipeline.stages.embeddings.tfidf import fit_tfidf
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.store.artifact import Artifact

# A query is an item's index, or free text.
Query = int | str

COSINE = "cosine"
# The encoders are tried in this order, and then any others.
PREFERRED_ENCODERS = ("text", "own", "tfidf", "bert", "word2vec")


def similar_tags(folder: Artifact, tag: str, encoder: str | None, top: int) -> pl.DataFrame:
    """Return the `top` tags with the highest cosine to `tag`. If `encoder` is None, the folder's first is used."""
    encoder = choose_encoder(folder, encoder)
    tags = read_table(folder, TAG_VECTORS[encoder].file)
    vectors, row = vector_matrix(tags), find_text(tag, tags[TAG].to_list(), "tag")
    log.info("The tags are compared by their %s vectors.", encoder)
    if OOV in tags.columns and tags[OOV][row]:
        log.warning("%s knows no word of %r, so its vector is random and its neighbours mean nothing.", encoder, tag)
    return _nearest(tags.select(TAG), np.where(vectors.any(axis=1), cosines(vectors, vectors[row]), np.nan), row, top)


def similar_items(catalogue: Catalogue, query: Query, encoder: str | None, top: int) -> tuple[pl.DataFrame, str]:
    """Find the items with the highest cosine to an item or a text.

    Args:
        catalogue: The items.
        query: An item's index, or free text.
        encoder: Whose vectors to compare. By default it is the first that has a vector for the query. If none has, the
            items are compared by their words, or else by their users.
        top: How many items to return.

    Returns:
        The item_id, title and cosine of each, and a phrase that says what was compared.
    """
    usable = [name for name in catalogue.encoders if name in TEXT_ENCODERS or isinstance(query, int)]
    if encoder and encoder not in usable:
        problem = "cannot encode text by" if encoder in catalogue.encoders else "has no vectors from"
        remedy = f"Choose {' or '.join(usable)}." if usable else "Leave out the encoder."
        raise RecmillError(f"{catalogue.dataset.path} {problem} {encoder}.\n{remedy}")
    encoders = [encoder] if encoder else [name for name in (*PREFERRED_ENCODERS, *usable) if name in usable]
    comparisons: dict[str, Callable[[Catalogue, Query], Matrix | None]] = {
        f"the dataset's {name} vectors": _by_terms if name == "tfidf" else partial(_by_vectors, name)
        for name in encoders
    }
    if not encoder:
        comparisons |= {"TF-IDF of the titles, attributes and tags": _by_words, "the users that they share": _by_users}
    for basis, compare in comparisons.items():
        if (found := compare(catalogue, query)) is not None:
            return _nearest(catalogue.items.select(ITEM_ID, TITLE), found, query, top), basis
    raise _no_neighbours_error(catalogue, query, encoder)


def cosines(vectors: Matrix, wanted: Matrix) -> Matrix:
    """Return the (n,) cosines of (n, dimension) `vectors` to one (dimension,) vector. A zero vector gets 0."""
    found: Matrix = vectors @ wanted / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(wanted), 1e-30)
    return found


# Each comparison returns the (items,) cosines, with NaN for an item that is not to be listed, or None if it has none.


def _by_vectors(encoder: str, catalogue: Catalogue, query: Query) -> Matrix | None:
    vectors = catalogue.vectors(encoder)
    wanted = catalogue.embed_query(encoder, query) if isinstance(query, str) else vectors[query]
    return np.where(vectors.any(axis=1), cosines(vectors, wanted), np.nan) if wanted.any() else None


def _by_terms(catalogue: Catalogue, query: Query) -> Matrix | None:
    """Compare by the weights of the dataset's TF-IDF. They keep the rare words, which its SVD loses."""
    rows, n_terms = catalogue.table(ITEM_TERMS.file), catalogue.dataset.manifest["rows"][TERMS.file]
    item, term, weight = (rows[name].to_numpy() for name in (ITEM_IDX, TERM_IDX, WEIGHT))
    weights = csr_array((weight, (item, term)), (catalogue.items.height, n_terms))
    if isinstance(query, int):
        return _overlaps(weights, query)
    row, term, weight = weigh_terms(catalogue.dataset, [query])
    return _overlaps(weights, csr_array((weight, (row, term)), (1, n_terms)))


def _by_words(catalogue: Catalogue, query: Query) -> Matrix | None:
    tags = dict(catalogue.taggings().group_by(ITEM_IDX).agg(pl.col(TAG).str.join(" ")).rows())
    texts = [f"{text} {tags.get(item, '')}" for item, text in enumerate(catalogue.titles_and_attributes())]
    tfidf, weights = fit_tfidf(texts, dimension=1)
    return _overlaps(weights, query if isinstance(query, int) else tfidf.weigh([query]))


def _by_users(catalogue: Catalogue, query: Query) -> Matrix | None:
    if isinstance(query, str) or not catalogue.has(INTERACTIONS.file):
        return None
    users = catalogue.likes().T
    return _overlaps(csr_array(users / np.sqrt(np.maximum(users.sum(axis=1), 1))[:, None]), query)


def _overlaps(rows: csr_array, wanted: int | csr_array) -> Matrix | None:
    """Compare sparse rows of unit length with one of them or with another. Those that share nothing are not listed."""
    found = rows @ (rows[[wanted]] if isinstance(wanted, int) else wanted).toarray()[0]
    if isinstance(wanted, int):
        found[wanted] = 0
    return np.where(found > 0, found, np.nan).astype(np.float32) if found.any() else None


def _no_neighbours_error(catalogue: Catalogue, query: Query, encoder: str | None) -> RecmillError:
    if isinstance(query, str):
        return RecmillError(
            f"No item has a word of {query!r}.\n"
            "Use other words, or a dataset with text.enabled=true, whose encoder knows any word."
        )
    item = f"The item {catalogue.items[ITEM_ID][query]!r}"
    if encoder in TAG_VECTORS:
        return RecmillError(f"{item} has no tags, and so no vector.\nChoose an item that has tags.")
    if encoder:
        return RecmillError(f"{item} has nothing that {encoder} can compare.\nChoose another item or encoder.")
    return RecmillError(f"{item} has no vector, and shares no word, tag or user with another.\nChoose another item.")


def _nearest(names: pl.DataFrame, found: Matrix, query: Query, top: int) -> pl.DataFrame:
    """Return the rows with the highest cosines, without the query's own."""
    is_listed = ~np.isnan(found)
    if isinstance(query, int):
        is_listed[query] = False
    ranked = names.with_columns(pl.Series(COSINE, found)).filter(pl.Series(is_listed))
    return ranked.sort(COSINE, descending=True, maintain_order=True).head(top)
