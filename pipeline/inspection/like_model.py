"""Learn from the known users how a description predicts what someone likes, beyond what is popular."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from pipeline.inspection.catalogue import Catalogue
from pipeline.inspection.keywords import Indexes, KeywordIndex, Scores
from pipeline.progress import log
from pipeline.stages.randomness import generator

# The regression learns from this many users, and from the items that would come first for each.
N_EXAMPLES, N_CANDIDATES = 300, 200
# A known user is described by this many of their tags. If too few users have tags, words of an item take their place.
DESCRIPTION_LENGTH, MIN_USERS_WITH_TAGS = 3, 30
# A group's likes are shrunk towards everyone's, as if by this many average users.
PRIOR_USERS = 10


class LikeModel:
    """A logistic regression of whether a user likes an item, given how well each item matches their description.

    Its three features are the item's popularity, its match, and how much more it is liked by the description's
    audience than by everyone. A known user's own likes and tags are left out of their features, so the weights are
    those that suit a stranger. Where descriptions predict nothing, the last two are near zero, which leaves popularity.

    Attributes:
        weights: The (3,) weights of the features.
    """

    def __init__(self, catalogue: Catalogue, keywords: KeywordIndex) -> None:
        self._likes = catalogue.likes()
        self._by_user, self._by_item = self._likes.sum(axis=1), self._likes.sum(axis=0)
        self._n_users = np.count_nonzero(self._by_user)
        features, targets = [], []
        for user, terms, source in self._describe_known_users(keywords):
            candidates = self._features(keywords.match(terms, user), user)
            items = np.argsort(-candidates.sum(axis=1), kind="stable")[:N_CANDIDATES]
            # The item whose words are the description would be found for that reason alone.
            items = items[items != source]
            features.append(candidates[items])
            targets.append(np.isin(items, self._liked_by(user)))
        self.weights = fit_logistic(features, targets) if features else np.ones(3)
        log.debug("Popularity, the match and the audience weigh %.2f, %.2f and %.2f.", *self.weights)

    def score(self, match: Scores) -> Scores:
        """Return the (items,) log odds of a like, up to a constant, given each item's match from 0 to 1."""
        return self._features(match) @ self.weights

    def audience(self, match: Scores) -> Scores:
        """Return (users,) weights: by how many standard deviations each likes more matching items than chance would."""
        strength = match**2
        share = strength @ (self._by_item + 0.5) / (self._by_item + 0.5).sum()
        expected = self._by_user * share
        weights: Scores = np.maximum(self._likes @ strength - expected, 0) / np.sqrt(expected + 0.5)
        return weights

    def lift(self, group: Scores, popularity: Scores | None = None) -> Scores:
        """Return the (items,) log ratio of a group's likes to those expected, given its (users,) weights."""
        popularity = self._popularity() if popularity is None else popularity
        members = np.flatnonzero(group)
        # The weights then add up to the group's effective size, so that a group of few users is shrunk the most.
        weights = group[members] * group.sum() / (group @ group or 1)
        expected = weights @ self._by_user[members] / popularity.sum()
        ratio = (weights @ self._likes[members] / popularity + PRIOR_USERS) / (expected + PRIOR_USERS)
        lifts: Scores = np.log(ratio)
        return lifts

    def _features(self, match: Scores, without_user: int | None = None) -> Scores:
        """Return the (items, 3) features."""
        popularity, audience = self._popularity(without_user), self.audience(match)
        if without_user is not None:
            audience[without_user] = 0
        return np.column_stack([logit(popularity), match, self.lift(audience, popularity)])

    def _popularity(self, without_user: int | None = None) -> Scores:
        """Return the smoothed share of the users who like each item."""
        counts: Scores = self._by_item + 0.5
        if without_user is None:
            return counts / (self._n_users + 1)
        counts[self._liked_by(without_user)] -= 1
        return counts / self._n_users

    def _liked_by(self, user: int) -> Indexes:
        items: Indexes = self._likes.indices[self._likes.indptr[user] : self._likes.indptr[user + 1]]
        return items

    def _describe_known_users(self, keywords: KeywordIndex) -> Iterator[tuple[int, Indexes, int | None]]:
        """Yield some users, each with the terms that describe them, and the item that those were taken from if any."""
        rng = generator("new users")
        users = rng.permutation(np.flatnonzero(self._by_user)).tolist()
        own_tags = keywords.terms_of_commonest_tags(DESCRIPTION_LENGTH)
        with_tags = [user for user in users if user in own_tags]
        if len(with_tags) >= MIN_USERS_WITH_TAGS:
            yield from ((user, own_tags[user], None) for user in with_tags[:N_EXAMPLES])
            return
        for user in users[:N_EXAMPLES]:
            item = int(rng.choice(self._liked_by(user)))
            yield user, rng.permutation(keywords.terms_of_item(item))[:DESCRIPTION_LENGTH], item


def fit_logistic(features: list[Scores], targets: list[NDArray[np.bool_]]) -> Scores:
    """Return the non-negative weights of a logistic regression in which each user has an intercept of their own.

    The weights have a normal prior around 1, and the intercepts one around their common mean.

    Args:
        features: Each user's (items, width) features.
        targets: Each user's (items,) likes.
    """
    inputs, liked = np.concatenate(features), np.concatenate(targets)
    width, users = inputs.shape[1], np.repeat(np.arange(len(targets)), list(map(len, targets)))
    # Centring changes only the common intercept, and the optimiser needs far fewer steps.
    inputs = inputs - inputs.sum(axis=0) / max(1, len(inputs))

    def loss_and_gradient(parameters: Scores) -> tuple[float, Scores]:
        weights, intercepts = parameters[:width], parameters[width:]
        logits = inputs @ weights + intercepts[users]
        errors, from_prior = expit(logits) - liked, np.concatenate([weights - 1, intercepts - intercepts.mean()])
        loss = np.logaddexp(0, logits).sum() - logits @ liked + from_prior @ from_prior / 2
        return loss, np.concatenate([errors @ inputs, np.bincount(users, errors, len(targets))]) + from_prior

    start = np.concatenate([np.ones(width), np.full(len(targets), logit((liked.sum() + 0.5) / (len(liked) + 1)))])
    bounds = [(0, None)] * width + [(None, None)] * len(targets)
    weights: Scores = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x[:width]
    return weights
