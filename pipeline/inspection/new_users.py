"""Find the known users who resemble a new one, and the items that the new one's tags or text ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import FIELD, ID_FIELD, TAG, TAG_VECTORS, USER_IDX, USERS, VALUE, WEIGHT
from pipeline.errors import RecmillError
from pipeline.inspection.catalogue import Catalogue
from pipeline.inspection.keywords import Indexes, KeywordIndex, Scores, split_subjects
from pipeline.inspection.like_model import LikeModel
from pipeline.inspection.similarity import cosines
from pipeline.inspection.tables import find_text, format_nearest, read_table, vector_matrix
from pipeline.progress import log
from pipeline.stages.embeddings.new_tags import embed_profiles
from pipeline.store.artifact import Artifact

# The first number of users is chosen, and then all who tie with the last of them, up to the second number.
MIN_SIMILAR_USERS, MAX_SIMILAR_USERS = 20, 100
# Each thing that a description lists is matched against the whole catalogue, so its length is limited.
MAX_CHARACTERS = 2000
# However many things a description names, one in this many of its items is on its subject.
MAX_STRIDE = 3
WORDS_PER_SUBJECT = 4
# An item is on a text's subject if it matches half as well as the best, or is among this many of the best.
MIN_ON_SUBJECT = 10
# By a sentence encoder, the nearest fiftieth of the items match a text, and at least this many.
MIN_NEAREST = 50


@dataclass(frozen=True)
class Preferences:
    """This is what follows from a new user's tags and text.

    Attributes:
        scores: The (items,) log odds that they like each item, up to a constant.
        is_on_subject: An (items,) mask of what they asked for.
        stride: At least one in this many of the list's items is to be on the subject.
    """

    scores: Scores
    is_on_subject: NDArray[np.bool_]
    stride: int


@dataclass(frozen=True)
class _Subject:
    """This is one tag of a description, or one of the things that its text lists."""

    phrase: str
    terms: Indexes
    # Unless the phrase is a known tag, this is the (items,) match by the dataset's sentence encoder, if it has one.
    meaning: Scores | None
    # An (items,) mask of those that are on the subject.
    items: NDArray[np.bool_]
    # How many subjects it counts as: several if it is long, and none if it matches nothing.
    size: int


class NewUsers:
    """This interprets descriptions of new users. It learns from the known users once, at the first tags or text."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def interpret(
        self, attributes: Sequence[tuple[str, str]], tags: Sequence[str], text: str
    ) -> tuple[Indexes, Preferences | None]:
        """Return the most similar known users, and unless there are only attributes, the new user's preferences."""
        if (length := len(text) + sum(map(len, tags))) > MAX_CHARACTERS:
            raise RecmillError(f"The tags and text have {length:,} characters.\nGive at most {MAX_CHARACTERS:,}.")
        similarity = _attribute_similarity(self._catalogue.dataset, attributes)
        if not (tags or text):
            if not similarity.any():
                raise RecmillError("No user of the dataset is like that.\nGive other attributes or tags.")
            return _most_similar(similarity), None
        subjects = [self._find_subject(tag, is_tag=True) for tag in tags]
        for listed in split_subjects(text) if text else ():
            subjects += [self._find_subject(phrase, is_tag=False) for phrase in self._keywords.split_into_tags(listed)]
        match = self._match(subjects)
        scores = self._like_model.score(match)
        if attributes:
            scores += self._like_model.lift(similarity * (similarity >= similarity[_most_similar(similarity)].min()))
        audience = self._like_model.audience(match)
        similarity += audience / (audience.max() or 1)
        # One subject is a request for just that. Several describe a taste, which other items suit too.
        stride = min(sum(subject.size for subject in subjects), MAX_STRIDE)
        is_on_subject = np.logical_or.reduce([subject.items for subject in subjects])
        return _most_similar(similarity), Preferences(scores, is_on_subject, stride)

    def _find_subject(self, phrase: str, is_tag: bool) -> _Subject:
        keywords = self._keywords
        has_tag = keywords.has_tag(phrase)
        if has_tag.any():
            terms = keywords.terms_of_tags([phrase])
            return _Subject(
                phrase, terms, None, has_tag if is_tag else has_tag | _best_matches(keywords.match(terms)), 1
            )
        terms, encoders = keywords.terms_of_text(phrase), self._catalogue.encoders
        meaning = self._match_by_meaning(phrase) if "text" in encoders else None
        if meaning is None and not len(terms) and "bert" in encoders:
            return self._find_subject(self._nearest_tag(phrase), is_tag)
        match = keywords.match(terms) + (0 if meaning is None else meaning)
        size = max(1, math.ceil(len(terms) / WORDS_PER_SUBJECT)) if match.any() else 0
        return _Subject(phrase, terms, meaning, _best_matches(match), size)

    def _match(self, subjects: Sequence[_Subject]) -> Scores:
        """Return how well each item matches all the subjects, from 0 to 1."""
        if unknown := [subject.phrase for subject in subjects if not subject.items.any()]:
            problem = f"No item has a word of {unknown[0]!r} in its text, attributes or tags."
            if len(unknown) == len(subjects):
                nearest = format_nearest(unknown[0], self._keywords.tags)
                raise RecmillError(
                    f"{problem}{f' The nearest in spelling are {nearest}.' if nearest else ''}\n"
                    "Use other words, or prepare the dataset with text.enabled=true, whose encoder knows any word."
                )
            log.warning("%s It is ignored.", problem)
        match = self._keywords.match(np.unique(np.concatenate([subject.terms for subject in subjects])))
        if not (meanings := [subject.meaning for subject in subjects if subject.meaning is not None]):
            return match
        # A subject that the encoder has read counts half by its keywords, and half by its meaning.
        share = len(meanings) / (2 * len(subjects)) if match.any() else 1
        blended: Scores = (1 - share) * match + share * np.mean(meanings, axis=0)
        return blended

    def _match_by_meaning(self, text: str) -> Scores:
        """Rescale the nearest items' cosines, whose range differs between encoders, to that of keyword matches."""
        found = cosines(self._catalogue.vectors("text"), self._catalogue.embed_query("text", text))
        n_nearest = min(max(MIN_NEAREST, len(found) // 50), len(found) // 2)
        excess = np.maximum(found - np.sort(found)[-n_nearest - 1], 0).astype(np.float64)
        match: Scores = excess / (2 * excess.max() or 1)
        return match

    def _nearest_tag(self, phrase: str) -> str:
        """Return the tag that BERT finds nearest to a phrase of which no word is known."""
        rows = self._catalogue.table(TAG_VECTORS["bert"].file).filter(pl.col(TAG).is_in(self._keywords.tags))
        vectors, [wanted] = vector_matrix(rows), embed_profiles(self._catalogue.dataset, "bert", [[phrase]])
        # BERT's vectors are nearly parallel until they are centred.
        mean = vectors.mean(axis=0)
        nearest: str = rows[TAG][int(cosines(vectors - mean, wanted - mean).argmax())]
        log.warning("No item has a word of %r. The nearest tag by BERT, %r, takes its place.", phrase, nearest)
        return nearest

    @cached_property
    def _keywords(self) -> KeywordIndex:
        return KeywordIndex(self._catalogue)

    @cached_property
    def _like_model(self) -> LikeModel:
        return LikeModel(self._catalogue, self._keywords)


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


def _best_matches(match: Scores) -> NDArray[np.bool_]:
    is_good: NDArray[np.bool_] = (match > 0) & (match >= min(match.max() / 2, np.sort(match)[-MIN_ON_SUBJECT:][0]))
    return is_good


def _attribute_similarity(dataset: Artifact, attributes: Sequence[tuple[str, str]]) -> Scores:
    """Return the (users,) similarity to someone with these (field, value) pairs, each of which adds up to 1."""
    similarity = np.zeros(dataset.manifest["rows"][USERS.table.file])
    pairs = read_table(dataset, USERS.attributes.file)
    for field, value, weight in resolve_user_attributes(dataset, attributes):
        matching = pairs.filter(pl.col(FIELD) == field, pl.col(VALUE) == value)
        weights = matching[WEIGHT].to_numpy()
        # A category matches or does not. A number matches by how near it is.
        similarity[matching[USER_IDX].to_numpy()] += 1 / (1 + np.abs(weights - weight) / (weights.std() or 1))
    return similarity


def _most_similar(similarity: Scores) -> Indexes:
    """Return the most similar users, best first. If nobody is similar at all, they are drawn by lot."""
    # Ties are broken at random, because the lowest ids would otherwise always be chosen.
    shuffled = np.random.default_rng(0).permutation(len(similarity))
    ranked = shuffled[np.argsort(-similarity[shuffled], kind="stable")][:MAX_SIMILAR_USERS]
    cutoff = similarity[ranked[:MIN_SIMILAR_USERS]].min()
    chosen: Indexes = ranked[(similarity[ranked] >= cutoff) & (similarity[ranked] > 0)]
    return chosen if len(chosen) else ranked[:MIN_SIMILAR_USERS]
