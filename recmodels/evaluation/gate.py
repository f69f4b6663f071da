"""The gate: whether a new model may take the place of the one in service. docs/nightly.md explains its rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, Features, Interactions, load_dataset
from recmodels.data.dataset_folder import read_manifest, split_kind
from recmodels.data.histories import Histories
from recmodels.data.model_folder import METRICS, measured_folders, read_description, read_json
from recmodels.data.serialization import load_recommender
from recmodels.evaluation.comparison import MIN_USERS, RECALL, TOP, Comparer, Comparison, Contender, Period
from recmodels.evaluation.cross_dataset import index_map
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.reindexed import Reindexed
from recmodels.models.baselines.popularity import (
    SECONDS_PER_DAY,
    Popularity,
    RecentPopularity,
    RecentPopularitySettings,
)
from recmodels.recommender import FitContext, Recommender
from recmodels.settings import Settings
from recmodels.training.fit import fit_recommender

IN_SERVICE, BEFORE_REFIT = "the model in service", "the model in service before its refit"
# Returns and corrections remove some of a log's past, but not this share of it.
MAX_MISSING_SHARE = 1 / 3
# The check of the newest rows runs every night, so it asks for more than a 95% interval.
MIN_STANDARD_ERRORS = 3
# A model is taken for a random one only if its lead over chance is surely less than this many times chance's NDCG.
MIN_LEAD_OVER_CHANCE = 2


@dataclass
class GateResult:
    """What the gate found. The model passes if there are no `reasons` against it."""

    comparisons: list[Comparison] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    # What the gate could not tell, or let pass.
    warnings: list[str] = field(default_factory=list)
    # Whether a reason lies in the data, which then should not give the users' histories either.
    is_data_suspect: bool = False


class Gate:
    """Judges a model's first fit, which has learned none of its dataset's held-out rows.

    Args:
        model: The model's folder. Any class that it names is imported.
        dataset: The folder of its dataset.
        tolerance: As for `Comparer`.
        device: Where the models score.
    """

    def __init__(self, model: Path, dataset: Path, tolerance: float | None, device: torch.device) -> None:
        self._folder, self._dataset = dataset, load_dataset(dataset, Settings())
        self._load = partial(load_recommender, device=device, trust_code=True)
        self._comparer = comparer = Comparer(self._dataset, tolerance)
        self._candidate = comparer.contender(self._load(measured_folders(model)[0]), comparer.train)
        self._goes_by_time = split_kind(read_manifest(dataset)) == "time" and comparer.train.timestamp is not None
        self._result = GateResult()

    def decide(self, in_service: Path | None = None, its_dataset: Path | None = None) -> GateResult:
        """Compare the model with popularity, and with the model in service if its folder and dataset are given."""
        comparer, result, (name, popularity) = self._comparer, self._result, self._popularity
        period = comparer.period(torch.ones(len(comparer.held_out), dtype=torch.bool), self._candidate, popularity)
        own = comparer.measure(self._candidate.model, period)
        found = comparer.compare(name, own, comparer.measure(popularity.model, period))
        result.comparisons.append(found)
        is_baseline = type(self._candidate.model) in (Popularity, RecentPopularity)
        if found.verdict in ("not worse", "too small to tell") and comparer.ranks_catalogue and not is_baseline:
            self._check_against_chance(period, own)
        if found.verdict == "too small to tell":
            self._warn_too_small(found, "The held-out period")
        is_improvement = bool(in_service and its_dataset and self._judge_against_service(in_service, its_dataset))
        if found.verdict == "worse":
            # To hold back a model that beats the one in service would keep the worse of the two.
            sentences = result.warnings if is_improvement or is_baseline else result.reasons
            sentences.append(_describe_loss(found, "the held-out rows"))
        return result

    def _check_against_chance(self, period: Period, own: dict[str, Array]) -> None:
        """Check that the model beats a random ranking. Where all items sell alike, popularity does not either."""
        random = self._comparer.measure(_RandomRanking(self._dataset.features, Settings()), period)
        found = self._comparer.compare("a random ranking", own, random)
        if found.verdict != "better" and found.other and (found.high or 0) < MIN_LEAD_OVER_CHANCE * found.other:
            self._result.comparisons.append(found)
            self._result.reasons.append(f"The model is no better than a random ranking: {_describe_means(found)}")

    def _judge_against_service(self, folder: Path, dataset_folder: Path) -> bool:
        """Note what speaks against the model or its data, and return whether it beats the model in service."""
        result, earlier = self._result, load_dataset(dataset_folder, Settings())
        if earlier.features.task.name != self._dataset.features.task.name:
            result.warnings.append("The model in service has another task, so the two are not compared.")
            return False
        maps = [index_map(self._folder, dataset_folder, side) for side in ("user", "item")]
        splits = self._in_own_indexes(earlier, dataset_folder)
        has_same_recipe = _data_settings(dataset_folder) == _data_settings(self._folder)
        if has_same_recipe and self._is_past_rewritten(Interactions.concat(splits.values())):
            return False

        first_fit, metrics = measured_folders(folder)[0], read_json(folder / METRICS)
        fits = {IN_SERVICE: (folder, Interactions.concat(splits[name] for name in _learned_splits(folder, earlier)))}
        if first_fit != folder:
            fits[BEFORE_REFIT] = (first_fit, splits["train"])
        comparisons = {}
        for name, (fit, learned) in fits.items():
            try:
                model = Reindexed(self._load(fit), self._dataset.features, *maps)
            # A user's class may have changed in any way since, and its successor must still be able to replace it.
            except Exception as error:
                result.warnings.append(f"The model in service cannot be loaded ({error}), so the two are not compared.")
                return False
            other = self._comparer.contender(model, learned)
            period = self._comparer.period(self._is_new_to(learned, self._comparer.held_out), self._candidate, other)
            own, theirs = (self._comparer.measure(one.model, period) for one in (self._candidate, other))
            comparisons[name] = self._comparer.compare(name, own, theirs)
            if name == IN_SERVICE and has_same_recipe and self._is_recent(learned):
                self._check_newest_rows(period, own, theirs, _validation_recall(metrics))
            # Only one of its fits is in memory at a time.
            del model, other
        result.comparisons += comparisons.values()
        is_ahead = not self._is_new_to(fits[IN_SERVICE][1], self._comparer.held_out).all()
        self._weigh(comparisons[IN_SERVICE], comparisons.get(BEFORE_REFIT), is_ahead)
        return comparisons[IN_SERVICE].verdict == "better"

    def _weigh(self, served: Comparison, before_refit: Comparison | None, is_ahead: bool) -> None:
        """Turn the comparisons with the model in service into reasons and warnings.

        Args:
            served: The comparison with the weights that are served.
            before_refit: The comparison with that model's first fit, if it was refitted.
            is_ahead: Whether the served weights have learned some of the held-out rows.
        """
        rows = "the held-out rows that are new to it"
        if served.verdict == "too small to tell":
            self._warn_too_small(served, "The part of the held-out period that is new to the model in service")
        if before_refit and before_refit.verdict == "worse":
            self._result.reasons += [
                _describe_loss(one, rows) for one in (served, before_refit) if one.verdict == "worse"
            ]
        # A refit gives the model in service newer rows than the new model has had yet. Where its first fit, which lacks
        # them too, is shown to be no better, they explain its lead.
        elif served.verdict == "worse" and not (
            is_ahead and before_refit and before_refit.verdict != "too small to tell"
        ):
            self._result.reasons.append(_describe_loss(served, rows))

    def _is_past_rewritten(self, earlier: Interactions) -> bool:
        """Check that the rows behind the model in service are still there.

        A model that learned a log with all its item ids swapped predicts that log well, so no metric would show it.
        """
        rows = Interactions.concat(self._dataset.splits.values())
        rows, is_expected = rows.select(~rows.sampled), ~earlier.sampled & (earlier.user >= 0)
        if rows.timestamp is not None and earlier.timestamp is not None:
            # A log may keep only its last so many days.
            is_expected &= earlier.timestamp >= rows.timestamp.min()
        expected = earlier.select(is_expected)
        n_missing = int((~self._has_pair(rows, expected)).sum())
        if len(expected) < MIN_USERS or n_missing <= MAX_MISSING_SHARE * len(expected):
            return False
        self._suspect_data(
            f"The past has changed: {n_missing:,} of the {len(expected):,} rows behind the model in service are gone, "
            "though their users and their days are not. The ids of users or items may have been mixed up."
        )
        return True

    def _check_newest_rows(
        self, period: Period, own: dict[str, Array], served: dict[str, Array], expected: float | None
    ) -> None:
        """Check that the rows which are new to the model in service are about as predictable as its validation rows.

        Corrupted rows fail both models alike, so no comparison of the two would show them, and the refit would learn
        them. Unlike NDCG, recall does not depend on how many rows a user has, and so on the length of the period.
        """
        if not self._comparer.ranks_catalogue or not expected or len(own[RECALL]) < MIN_USERS:
            return
        recalls = max(own[RECALL], served[RECALL], key=lambda values: values.mean())
        # Recalls that are all zero have no spread, so the variance is at least that of independent hits.
        variance = max(recalls.var(ddof=1), expected * (1 - expected) * (1 / own["items"]).mean())
        if expected - recalls.mean() < MIN_STANDARD_ERRORS * math.sqrt(variance / len(recalls)):
            return
        name, popularity = self._popularity
        popular = self._comparer.measure(popularity.model, period)
        lose_to_popularity = all(self._comparer.compare(name, one, popular).verdict == "worse" for one in (own, served))
        chance = TOP / self._dataset.features.n_items
        if lose_to_popularity or recalls.mean() < (expected + chance) / 2:
            self._suspect_data(
                f"The newest rows are unlike those before them: on their {len(recalls):,} users, neither the new model "
                f"nor the one in service has a {RECALL} above {recalls.mean():.4f}, and the one in service had "
                f"{expected:.4f} when it was measured. Their ids may have been mixed up."
            )

    @cached_property
    def _popularity(self) -> tuple[str, Contender]:
        """The baseline and its name. It is fitted on the same rows as the model."""
        comparer, name = self._comparer, "popularity"
        build: Callable[[Features], Recommender] = partial(Popularity, settings=Settings())
        if self._goes_by_time and self._dataset.features.task.has_only_positives:
            days = (_newest(comparer.held_out) - _newest(comparer.train)) / SECONDS_PER_DAY
            settings = RecentPopularitySettings(window_days=max(2 * days, 1))
            name, build = "recent popularity", partial(RecentPopularity, settings=settings)
        model = fit_recommender(build, self._dataset, FitContext(0, torch.device("cpu")))[0]
        return name, comparer.contender(model, comparer.train)

    def _is_recent(self, learned: Interactions) -> bool:
        """Tell whether a model is at most two held-out periods old. A change that lasts longer is taken to be real."""
        return int(self._is_new_to(learned, self._comparer.train).sum()) < len(self._comparer.held_out)

    def _is_new_to(self, learned: Interactions, rows: Interactions) -> Tensor:
        """Return a mask of the `rows` that are newer than all those `learned`, or without times are not among them."""
        if self._goes_by_time and rows.timestamp is not None and learned.timestamp is not None:
            return rows.timestamp > _newest(learned)
        return ~self._has_pair(learned.select(~learned.sampled), rows)

    def _has_pair(self, rows: Interactions, wanted: Interactions) -> Tensor:
        """Return a mask of the `wanted` rows whose pair is in `rows`. Either may have -1 for an unknown index."""
        width = self._dataset.features.n_items + 1
        return torch.isin(wanted.user * width + wanted.item, rows.user * width + rows.item)

    def _in_own_indexes(self, other: Dataset, folder: Path) -> dict[str, Interactions]:
        users, items = (index_map(folder, self._folder, side) for side in ("user", "item"))
        return {
            name: replace(rows, user=users[rows.user], item=items[rows.item]) for name, rows in other.splits.items()
        }

    def _warn_too_small(self, comparison: Comparison, subject: str) -> None:
        self._result.warnings.append(
            f"{subject} is too small to tell whether the new model is worse than {comparison.against}: it has "
            f"{comparison.users:,} users to compare."
        )

    def _suspect_data(self, reason: str) -> None:
        self._result.reasons.append(reason)
        self._result.is_data_suspect = True


class _RandomRanking(Popularity):
    """Gives each user a list of their own, at random."""

    def score_items(self, histories: Histories) -> Tensor:
        generator = torch.Generator().manual_seed(int(histories.users[0]))
        return torch.rand(len(histories), self.features.n_items, generator=generator)


def _describe_loss(comparison: Comparison, rows: str) -> str:
    return f"The model is clearly worse than {comparison.against}, on {rows}: {_describe_means(comparison)}"


def _describe_means(found: Comparison) -> str:
    return f"its {found.metric} over {found.users:,} users is {found.model:.4f}, against {found.other:.4f}."


def _learned_splits(model: Path, dataset: Dataset) -> list[str]:
    if read_description(model)["settings"]["refit"]:
        return list(dataset.splits)
    return ["train"] if measured_folders(model)[0] == model else ["train", "valid"]


def _validation_recall(results: dict[str, Any]) -> float | None:
    recall: float | None = results["breakdown"].get("valid_catalogue", results["metrics"]["valid"]).get(RECALL)
    return recall


def _data_settings(dataset: Path) -> dict[str, Any]:
    return {name: value for name, value in read_manifest(dataset)["recipe"].items() if name not in ("audit", "latest")}


def _newest(rows: Interactions) -> int:
    assert rows.timestamp is not None
    return int(rows.timestamp.max())
