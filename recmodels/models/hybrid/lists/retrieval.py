"""The first stage of the hybrid: choosing each history's candidates, and computing their features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recmodels.data.histories import Histories
from recmodels.models.content.item_content import WORDS, ItemContent
from recmodels.models.hybrid.lists import candidate_features
from recmodels.models.hybrid.lists.base_models import BaseModels, Recency
from recmodels.models.hybrid.lists.candidates import COLD_PENALTY, Candidates, hiding, items_at
from recmodels.models.hybrid.lists.holdout import Holdout
from recmodels.models.hybrid.lists.repeats import OwnRecords, RepeatCandidates
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix, recency_matrix
from recmodels.nn.linear_algebra import SparseMatrix

# The blend adds up these scores, each divided by its largest for the user. They only have to bring the right items
# among the candidates, and the ranker orders those.
BLEND_WEIGHTS = {
    "ials": 1.0,
    "ease": 1.0,
    "chebycf": 1.0,
    "user-knn": 1.0,
    "item-knn": 0.3,
    "content": 0.1,
    "words": 0.1,
    "popularity": 0.01,
}
ORDERED_BLEND_WEIGHTS = {"decayed-ease": 1.5, "linear-next": 1.0, "item-knn, recent": 0.3, "trend": 0.5}
NEXT_ITEM_BLEND_WEIGHTS = {
    "sasrec": 4.0,
    "linear-next": 4.0,
    "linear-next, latest": 1.0,
    "item-knn, recent": 0.5,
    "ials": 0.5,
    "content": 0.7,
    "words": 0.5,
    "words, latest": 0.5,
    "popularity": 0.01,
}
# The next item is compared by content with these views of the history, where other items are with the whole of it.
RECENT, LATEST = Recency(0.7, 20), Recency(0.2, 3)


@dataclass(frozen=True)
class BaseScores:
    """The scores from which a block of histories' candidates are chosen. Every tensor is (users, columns)."""

    scores: dict[str, Tensor]
    # The part of the blend that does not depend on the history.
    prior: Tensor
    seen: SparseMatrix
    # The item in each column, or -1 for padding. Without it, the columns are the catalogue.
    pool: Tensor | None = None


@dataclass(frozen=True)
class Retrieval:
    """Base models and statistics that come from the same events."""

    holdout: Holdout
    models: BaseModels
    statistics: dict[str, Tensor]
    # It may also hold items that were added after the fit. Those can be in a history, but are never candidates here.
    content: ItemContent
    has_repeats: bool = False

    def candidates(self, histories: Histories, count: int) -> Candidates:
        """Choose at most `count` candidates for each history, and as many of its own items if repeats are counted."""
        n_items, device, known = len(self._prior), self._prior.device, self._known(histories)
        seen, count = interaction_matrix(known, n_items, device), min(count, n_items)
        base = self._score(histories, known, seen, count)
        blend = self._blend(base)
        with hiding(blend, base.seen):
            values, columns = blend.topk(count)
        items = items_at(base.pool, columns)

        features = {name: scores.gather(1, columns) for name, scores in base.scores.items()}
        features |= candidate_features.similarity_features(self._spaces, histories, items, self.holdout.is_in_order)
        records = OwnRecords(known, self.statistics, count) if self.has_repeats else None
        # The new items and the user's own have the same features of events, which are computed in one pass.
        own = records.of_candidates(records.item).to(device) if records and self.ranks_repeats else items[:, :0]
        both, of_own = torch.cat([items, own], dim=1), {}
        for name, feature in self._event_features(known, seen, both):
            features[name], of_own[name] = feature.expand_as(both).tensor_split([count], dim=1)
        candidates = Candidates.describe(blend, columns, values > -COLD_PENALTY / 2, features, base.seen, base.pool)
        return replace(candidates, repeats=self._repeat_candidates(records, base, of_own) if records else None)

    @property
    def ranks_repeats(self) -> bool:
        """Whether a ranker can learn of repeats. A random fold holds out whole pairs, so it has none to learn from."""
        return self.has_repeats and self.holdout.is_in_order

    def _known(self, histories: Histories) -> Histories:
        """Return the histories without the items that were added after the fit."""
        n_items = len(self._prior)
        return histories if self.content.n_items == n_items else histories.filter(histories.items < n_items)

    def _score(self, histories: Histories, known: Histories, seen: SparseMatrix, count: int) -> BaseScores:
        """Score the items among which `count` candidates will be chosen. Here, those are the whole catalogue."""
        scores = dict(self.models.score(known)) | dict(self._content_scores(histories))
        return BaseScores(scores, self._prior.repeat(len(histories), 1), seen)

    def _blend(self, base: BaseScores) -> Tensor:
        """Add the weighted scores to the prior, in place, and return it."""
        blend = base.prior
        for name, weight in self._blend_weights.items():
            if (scores := base.scores.get(name)) is None:
                continue
            with hiding(scores, base.seen):
                best = scores.amax(dim=1, keepdim=True).nan_to_num_(neginf=0)
            if name == "sasrec":
                # Logits have no zero to scale from. The root of the probabilities is as flat as the other scores.
                blend.add_((scores - best).clamp_(max=0).mul_(0.5).exp_(), alpha=weight)
            else:
                blend.addcmul_(scores, (weight / best).where(best > 1e-9, 0))
        return blend

    def _repeat_candidates(
        self, records: OwnRecords, base: BaseScores, event_features: Mapping[str, Tensor]
    ) -> RepeatCandidates:
        device = base.prior.device
        # The records' pairs are in the order of the matrix's entries.
        columns = records.of_candidates(base.seen.column.cpu()).to(device)
        # Without a ranker, only the first feature is read.
        described = records.features() if self.ranks_repeats else islice(records.features(), 1)
        features = {name: feature.to(device) for name, feature in described}
        if self.ranks_repeats:
            features |= {name: scores.gather(1, columns) for name, scores in base.scores.items()}
            features |= event_features
        stacked = torch.stack([feature.expand_as(columns) for feature in features.values()], dim=2)
        return RepeatCandidates(records, base.seen, columns, records.is_candidate.to(device), stacked, list(features))

    def _content_scores(self, histories: Histories) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and the (users, items) similarity to the histories by the vectors, and by the words."""
        content, views, boost = self.content, self._content_views(histories), self._content_boost
        if content.vectors:
            rows, scores = CsrMatrix.from_coordinates(views[""]), boost.new_zeros(len(histories), len(boost))
            for vectors in content.unit_vectors.values():
                scores.addmm_(rows @ vectors, vectors[: len(boost)].T)
            yield "content", scores.mul_(boost)
        for suffix, view in views.items() if WORDS in content.terms else ():
            yield WORDS + suffix, content.term_similarity(WORDS, view)[:, : len(boost)].contiguous().mul_(boost)

    def _content_views(self, histories: Histories) -> dict[str, SparseMatrix]:
        """Return the (users, items) matrices whose content is compared, by the suffix of their scores' names."""
        n_items, device = self.content.n_items, self._prior.device
        if self.holdout.kind != "next":
            return {"": interaction_matrix(histories, n_items, device)}
        return {
            suffix: recency_matrix(histories, n_items, view.decay, view.window, device)
            for suffix, view in (("", RECENT), (", latest", LATEST))
        }

    @cached_property
    def _content_boost(self) -> Tensor:
        """Many items have the same content, and of those the popular ones are the better guess."""
        boost: Tensor = (self.statistics["degree"] + 1) ** 0.25
        return boost

    def _event_features(self, histories: Histories, seen: SparseMatrix, items: Tensor) -> candidate_features.Named:
        yield from candidate_features.count_features(self.statistics, seen, items)
        yield from candidate_features.band_features(self.statistics, seen, items)
        if self.holdout.is_in_order:
            yield from candidate_features.transition_features(self.statistics, histories, items)
        if "trends" in self.statistics:
            yield from candidate_features.time_features(self.statistics, histories, items)

    @cached_property
    def _blend_weights(self) -> dict[str, float]:
        if self.holdout.kind == "next":
            return NEXT_ITEM_BLEND_WEIGHTS
        return BLEND_WEIGHTS | (ORDERED_BLEND_WEIGHTS if self.holdout.is_in_order else {})

    @cached_property
    def _prior(self) -> Tensor:
        """The (items,) part of the blend that is the same for every user. It is all that an empty history gets."""
        degree = self.statistics["degree"]
        parts = {"popularity": degree.sqrt()}
        if "trends" in self.statistics:
            parts["trend"] = self.statistics["trends"][:, 1].sqrt()
        weighted = [
            self._blend_weights.get(name, 0) * part / part.max().clamp(min=1e-9) for name, part in parts.items()
        ]
        return torch.stack(weighted).sum(dim=0) - COLD_PENALTY * (degree == 0)

    @cached_property
    def _spaces(self) -> dict[str, Tensor]:
        """The (items, width) unit vectors by which candidates are compared with a history's items."""
        spaces = self.models.item_vectors()
        if self.holdout.is_in_order:
            spaces["graph"] = self.statistics["low_frequencies"]
        n_added = self.content.n_items - len(self._prior)
        learned = {name: pad(normalize(vectors), (0, 0, 0, n_added)) for name, vectors in spaces.items()}
        return learned | self.content.unit_vectors
