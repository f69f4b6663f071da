"""Match a description's keywords against the words and tags of every item, by BM25."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pipeline.config.schema import ITEM_IDX, TAG, TERM, TERM_IDX, USER_IDX
from pipeline.inspection.catalogue import Catalogue
from pipeline.sources.readers.fields import STOP_WORDS
from pipeline.stages.embeddings.tfidf import distinct_terms

Indexes = NDArray[np.int64]
Scores = NDArray[np.float64]

ROW = "row"
# These are BM25's usual k1 and b.
SATURATION, LENGTH_WEIGHT = 1.2, 0.75
MAX_WORDS_OF_TAG = 8
# Titles and tags have these words so seldom that they would count as the subject of a request.
_REQUEST_WORDS = "about am any anything d i like looking love m me my please some something want would"
_FILLER = "|".join([*STOP_WORDS.split(), *_REQUEST_WORDS.split()])
_FILLER_AT_ENDS = re.compile(rf"^\W*(?:(?:{_FILLER})\b[\s']*)*|(?:\s+(?:{_FILLER}))*[\s.!?]*$", re.IGNORECASE)
_BETWEEN_SUBJECTS = re.compile(r"[,;\n\uff0c\u3001]|\s(?:and|or)\s", re.IGNORECASE)


def split_subjects(text: str) -> list[str]:
    """Split a text into the things that it lists, without the stop words around each.

    >>> split_subjects("I'd like a film about zombies, Pixar and time travel, please.")
    ['film about zombies', 'Pixar', 'time travel']
    """
    subjects = (_FILLER_AT_ENDS.sub("", part) for part in _BETWEEN_SUBJECTS.split(text))
    return [subject for subject in subjects if subject] or [text]


class KeywordIndex:
    """This counts the terms of each item. A term is a word of its text, attributes or tags, or a whole tag.

    Attributes:
        tags: The distinct tags, sorted.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        taggings, n_items = catalogue.taggings(), catalogue.items.height
        self.tags: list[str] = taggings[TAG].unique().sort().to_list()
        parts = [_tag_terms(self.tags), _words(catalogue.titles_and_attributes()), _words(catalogue.texts())]
        self._vocabulary = pl.concat(part[TERM] for part in parts).unique().sort().to_frame().with_row_index(TERM_IDX)
        self._of_tags, named, written = map(self._to_matrix, parts, (len(self.tags), n_items, n_items))

        self._taggings = taggings.with_columns(pl.col(TAG).rank("dense") - 1).sort(USER_IDX, TAG, ITEM_IDX)
        tagged = self._count_taggings(self._taggings, n_items) @ self._of_tags
        # A text may be made of the tags. Counted again there, a user's own tags could not be left out.
        self._counts = csr_array(tagged + named.maximum(written - written.multiply(tagged > 0)))
        self._by_term, self._lengths = self._counts.tocsc(), self._counts.sum(axis=1)

    def terms_of_tags(self, tags: Sequence[str]) -> Indexes:
        """Return the known terms of some tags, which are their words and the whole tags."""
        return self._known(_tag_terms(tags)[TERM])

    def terms_of_text(self, text: str) -> Indexes:
        """Return the known words of a text, without its stop words unless it has no others."""
        words = _words([text])[TERM]
        content = words.filter(~words.is_in(_words([_FILLER])[TERM].implode()))
        return self._known(content if len(content) else words)

    def terms_of_item(self, item: int) -> Indexes:
        """Return the terms that an item has."""
        return np.asarray(self._counts[[item]].indices, np.int64)

    def terms_of_commonest_tags(self, count: int) -> dict[int, Indexes]:
        """Return, for each user who has tags, the terms of the `count` tags that they use most."""
        uses = self._taggings.drop_nulls(USER_IDX).group_by(USER_IDX, TAG).len()
        ordered = uses.sort(USER_IDX, "len", TAG, descending=[False, True, False])
        commonest = ordered.group_by(USER_IDX, maintain_order=True).agg(pl.col(TAG).head(count))
        return {user: np.unique(self._of_tags[tags].indices).astype(np.int64) for user, tags in commonest.iter_rows()}

    def split_into_tags(self, phrase: str) -> list[str]:
        """Return the fewest known tags that make up a phrase such as "pixar film noir", or else just the phrase.

        A phrase such as "japanese animation" stays whole too, because some items have all of its words.
        """
        terms = self.terms_of_text(phrase)
        if ((self._by_term[:, terms] > 0).sum(axis=1) == len(terms)).any():
            return [phrase]
        words = phrase.split()
        spans = [
            (start, start + length)
            for start in range(len(words))
            for length in range(1, min(MAX_WORDS_OF_TAG, len(words) - start) + 1)
            # Someone will have used even "about" as a tag.
            if length > 1 or words[start].lower() not in _FILLER.split("|")
        ]
        parts = [" ".join(words[start:end]) for start, end in spans]
        is_known = _whole_tags(parts)[TERM].is_in(self._vocabulary[TERM].implode())
        # It maps a number of leading words to the fewest tags that make them up.
        fewest: dict[int, list[str]] = {0: []}
        for (start, end), part in compress(zip(spans, parts, strict=True), is_known):
            if start in fewest and (end not in fewest or len(fewest[start]) + 1 < len(fewest[end])):
                fewest[end] = [*fewest[start], part]
        return fewest.get(len(words)) or [phrase]

    def has_tag(self, tag: str) -> NDArray[np.bool_]:
        """Return an (items,) mask of the items that have a tag, in any letter case, as a singular or a plural."""
        found: NDArray[np.bool_] = self._by_term[:, self._known(_whole_tags([tag])[TERM])].sum(axis=1) > 0
        return found

    def match(self, terms: Indexes, without_user: int | None = None) -> Scores:
        """Return each item's BM25 score for some terms, as a share of the highest that is possible.

        Args:
            terms: The distinct terms of the description.
            without_user: A user whose tags are not to count.
        """
        counts, lengths = self._by_term[:, terms], self._lengths
        if without_user is not None:
            own = self._count_taggings(self._taggings.filter(pl.col(USER_IDX) == without_user), len(lengths))
            own_terms = own @ self._of_tags
            counts, lengths = counts - own_terms[:, terms], lengths - own_terms.sum(axis=1)
        entries = counts.tocoo()
        n_having = np.bincount(entries.col, minlength=len(terms))
        idf = np.log1p((len(lengths) - n_having + 0.5) / (n_having + 0.5)) * (n_having > 0)
        half_count = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths[entries.row] / (lengths.mean() or 1))
        weights = idf[entries.col] * entries.data / (entries.data + half_count)
        scores: Scores = np.bincount(entries.row, weights, len(lengths)) / (idf.sum() or 1)
        return scores

    def _known(self, terms: pl.Series) -> Indexes:
        return self._vocabulary.filter(pl.col(TERM).is_in(terms.implode()))[TERM_IDX].to_numpy().astype(np.int64)

    def _to_matrix(self, terms: pl.DataFrame, n_rows: int) -> csr_array:
        entries = terms.join(self._vocabulary, on=TERM)
        return _count_pairs(entries[ROW], entries[TERM_IDX], (n_rows, self._vocabulary.height))

    def _count_taggings(self, taggings: pl.DataFrame, n_items: int) -> csr_array:
        return _count_pairs(taggings[ITEM_IDX], taggings[TAG], (n_items, len(self.tags)))


def _count_pairs(rows: pl.Series, columns: pl.Series, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows.to_numpy(), columns.to_numpy())), shape)


def _words(texts: Sequence[str | None]) -> pl.DataFrame:
    """Return the distinct words of each row's text."""
    return distinct_terms(texts).select(ROW, _singular(pl.col(TERM))).unique()


def _whole_tags(tags: Sequence[str]) -> pl.DataFrame:
    # No word has the prefix, so a tag of one word is a term apart from that word.
    whole = "#" + _singular(pl.col(TERM).str.normalize("NFKC").str.strip_chars().str.to_lowercase())
    return pl.DataFrame({TERM: tags}, {TERM: pl.String}).with_row_index(ROW).with_columns(whole.alias(TERM))


def _tag_terms(tags: Sequence[str]) -> pl.DataFrame:
    return pl.concat([_words(tags), _whole_tags(tags)])


def _singular(words: pl.Expr) -> pl.Expr:
    return words.str.replace(r"(...)s$", "${1}")
