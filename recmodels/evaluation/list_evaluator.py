"""The evaluation of the tasks `ranking` and `next-item`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch

from recmodels.evaluation.baseline_check import list_warnings
from recmodels.evaluation.evaluator import Evaluation, Evaluator
from recmodels.evaluation.list_metrics import ACCURACY, NO_ITEM
from recmodels.evaluation.lists import HeldOutLists, means_of
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.notes import lists_note
from recmodels.evaluation.significance import confidence_interval, paired_test

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset
    from recmodels.data.histories import Histories
    from recmodels.recommender import Recommender

LISTS_SCHEMA = pa.schema(
    {"user_idx": pa.int32(), "rank": pa.int32(), "item_idx": pa.int32(), "score": pa.float32(), "hit": pa.bool_()}
)


class ListEvaluator(Evaluator):
    """Ranks the whole catalogue for every user who has a held-out row. A model scores each split once."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._test_lists = LISTS_SCHEMA.empty_table()
        self._user_metrics: list[pa.Table] = []
        self._users: dict[str, int] = {}

    def measure(self, model: Recommender, baseline: Recommender, learned: Dataset, splits: Sequence[str]) -> None:
        results, task = self.results, self.dataset.features.task
        for split in splits:
            histories = self.dataset.histories(self.dataset.splits_before(split))
            held_out = self.dataset.histories([split])
            lists, breakdown = self._rank(model, histories, held_out, learned, split)
            popular_lists, popular_breakdown = self._rank(baseline, histories, held_out, learned, split)
            own, popular = lists.metrics_by_user(), popular_lists.metrics_by_user()
            results["metrics"][split] = lists.summarise(own)
            results["popularity"][split] = popular_lists.summarise(popular)
            results["breakdown"] |= breakdown
            results["popularity_breakdown"] |= popular_breakdown
            self._users[split] = len(lists.users)
            if len(lists.users) > 1:
                results["intervals"][split] = {name: confidence_interval(values) for name, values in own.items()}
                results["against_popularity"][split] = {
                    name: paired_test(own[name], popular[name]) for name in own if name.startswith(ACCURACY)
                }
            if split == "valid" and not isinstance(model, type(baseline)):
                name = task.headline_metric
                results["warnings"] += list_warnings(name, own[name], popular[name])
            if split == "test":
                self._test_lists = _lists_table(lists)
            self._user_metrics.append(_user_table(split, lists, own))

    def finish(self) -> Evaluation:
        features = self.dataset.features
        self.results["notes"] = {"held_out": lists_note(features.n_items, self._users, features.repeats)}
        return Evaluation(self.results, self._test_lists, pa.concat_tables(self._user_metrics))

    def _rank(
        self, model: Recommender, histories: Histories, held_out: Histories, learned: Dataset, split: str
    ) -> tuple[HeldOutLists, dict[str, dict[str, float]]]:
        """Return a model's lists, and for the test split also the metrics of its warm and its cold rows."""
        features = self.dataset.features
        lists = HeldOutLists(histories, held_out, features, self.cutoffs)
        if split != "test":
            lists.rank(model)
            return lists, {}
        is_cold_item = learned.item_totals().rows == 0
        is_cold_user = torch.bincount(learned.splits["train"].user, minlength=features.n_users) == 0
        rows = lists.held_out
        of_cold_item, of_cold_user = is_cold_item[rows.items], is_cold_user[rows.rows]
        among_cold = HeldOutLists(histories, rows.filter(of_cold_item), features, self.cutoffs, is_cold_item)
        lists.rank(model, among_cold)
        parts = {
            "warm": (lists, ~(of_cold_item | of_cold_user)),
            "cold": (lists, of_cold_item | of_cold_user),
            "cold_users": (lists, of_cold_user),
            "cold_items": (lists, of_cold_item),
            "among_cold_items": (among_cold, of_cold_item),
        }
        if of_cold_user.any():
            parts["warm_users"] = (lists, ~of_cold_user)
        return lists, {
            name: _measure_part(ranked, rows.filter(mask)) for name, (ranked, mask) in parts.items() if mask.any()
        }


def _measure_part(lists: HeldOutLists, part: Histories) -> dict[str, float]:
    return {"rows": len(part.items), "users": int(part.lengths.count_nonzero()), **means_of(lists.accuracy(part))}


def _lists_table(lists: HeldOutLists) -> pa.Table:
    row, position = (lists.items != NO_ITEM).numpy().nonzero()
    cells = (values[row, position] for values in (lists.items.numpy(), lists.scores.numpy(), lists.hits()))
    return pa.table([lists.users.numpy()[row], position + 1, *cells], LISTS_SCHEMA.names).cast(LISTS_SCHEMA)


def _user_table(split: str, lists: HeldOutLists, by_user: dict[str, Array]) -> pa.Table:
    keys = {"split": pa.repeat(split, len(lists.users)), "user_idx": lists.users.numpy().astype(np.int32)}
    return pa.table(keys | by_user)
