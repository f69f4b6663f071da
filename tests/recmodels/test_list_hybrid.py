from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.errors import ModelError
from recmodels.models.hybrid.lists.base_models import plan_base_models
from recmodels.models.hybrid.lists.candidate_features import similarity_features, time_features, transition_features
from recmodels.models.hybrid.lists.holdout import Holdout, infer_holdout
from recmodels.models.hybrid.lists.model import ListHybrid
from recmodels.models.hybrid.lists.ranker import Examples, Ranker
from recmodels.models.hybrid.lists.repeats import OwnRecords, count_repeats
from recmodels.models.hybrid.lists.settings import ListHybridSettings
from recmodels.models.hybrid.lists.statistics import count_statistics
from recmodels.models.hybrid.lists.user_knn import UserKnn
from recmodels.recommender import FitContext
from recmodels.settings import Settings
from recmodels.tasks import TASKS
from tests.recmodels.planted import fitted

CPU, N_USERS, N_ITEMS, LENGTH = torch.device("cpu"), 60, 50, 20


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def features_of(task="ranking", n_users=N_USERS, n_items=N_ITEMS):
    ids = {"user": torch.arange(n_users), "item": torch.arange(n_items)}
    tensors = {f"{side}_attribute{part}": ids[side] for side in ids for part in ("_owner", "")}
    tensors |= {f"{side}_attribute_weight": torch.ones(len(ids[side])) for side in ids}
    tensors |= {f"{side}_attribute_field": torch.zeros_like(ids[side]) for side in ids}
    return Features(TASKS[task], n_users, n_items, n_users * LENGTH, 1.0, 1.0, 1.0, tensors)


def rows_of(user, item, timestamp=None):
    ones = torch.ones_like(user)
    return Interactions(ones.cumsum(0), user, item, ones.float(), ones, ones == 0, timestamp)


def random_log():
    """Return rows in which each user starts at another time, and each row's step in its user's history."""
    user, step = torch.arange(N_USERS).repeat_interleave(LENGTH), torch.arange(LENGTH).repeat(N_USERS)
    item = torch.rand(N_USERS, N_ITEMS).argsort()[:, :LENGTH].flatten()
    return rows_of(user, item, 10 * step + 3 * user), step


def histories_of(*sequences, timestamps=None):
    user = torch.tensor([number for number, items in enumerate(sequences) for _ in items])
    item = torch.tensor([item for items in sequences for item in items])
    return Histories.from_pairs(user, item, len(sequences), timestamps=timestamps)


def pairs_in(histories):
    return set(zip(histories.users[histories.rows].tolist(), histories.items.tolist(), strict=True))


@pytest.mark.parametrize("task", ["ranking", "next-item"])
def test_the_holdout_follows_how_the_validation_rows_were_split(task):
    rows, step = random_log()
    splits = {
        "random": torch.rand(len(rows)) < 0.2,
        "next": step == LENGTH - 1,
        "latest-by-user": step >= LENGTH - 4,
        "latest": rows.timestamp > 300,
    }
    # A split by items says nothing of the items that have events, so the task decides.
    by_items = infer_holdout(rows.select(rows.item >= 8), rows.select(rows.item < 8), features_of(task))
    assert by_items.kind == {"ranking": "random", "next-item": "next"}[task]
    for kind, is_valid in splits.items():
        assert infer_holdout(rows.select(~is_valid), rows.select(is_valid), features_of(task)).kind == kind


@pytest.mark.parametrize("timestamp", [None, torch.zeros(N_USERS * LENGTH, dtype=torch.long)])
def test_without_real_times_the_order_of_a_file_counts_only_under_next_item(timestamp):
    rows, step = random_log()
    rows, is_last = replace(rows, timestamp=timestamp), step == LENGTH - 1
    kinds = [
        infer_holdout(rows.select(~is_last), rows.select(is_last), features_of(task)).kind
        for task in ("ranking", "next-item")
    ]
    assert kinds == ["random", "next"]


@pytest.mark.parametrize("kind", ["random", "next", "latest-by-user", "latest"])
def test_the_base_models_never_know_a_target_and_the_histories_never_hold_a_later_event(kind):
    histories, holdout = random_log()[0].histories(features_of()), Holdout(kind)
    folds = list(holdout.folds(histories, 150, 10))
    assert sum(len(queries.histories) for fold in folds for queries in fold.queries) >= 75
    for fold in folds:
        for queries in fold.queries:
            known, targets = queries.histories, queries.targets
            assert targets.lengths.all()
            assert not pairs_in(targets) & (pairs_in(fold.known) | pairs_in(known))
            if kind == "latest":
                assert fold.known.timestamps.max() < targets.timestamps.min()
            if holdout.is_in_order:
                assert (known.timestamps < targets.timestamps[targets.offsets[:-1]][known.rows]).all()


def test_user_knn_sums_the_votes_of_squared_similarities():
    histories, model = random_log()[0].histories(features_of()), UserKnn(features_of(), Settings())
    histories = histories.filter(torch.rand(len(histories.items)) < 0.7)
    model.learn(histories, CPU)
    x = histories.to_dense(N_ITEMS).double().numpy()
    lengths = x.sum(1, keepdims=True)
    similarity = (x / np.sqrt(lengths * x.sum(0))) @ (x / np.sqrt(lengths)).T
    np.testing.assert_allclose(model.score_items(histories), np.sqrt(similarity**2 @ (x / lengths**0.25)), atol=1e-5)


def test_similarities_are_to_the_items_of_each_users_own_history():
    vectors = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]])
    candidates = torch.tensor([[1], [1], [1]])
    found = dict(similarity_features({"x": vectors}, histories_of([0, 2], [], [0]), candidates, is_in_order=True))
    expected = {"largest": [0.8, 0, 0.6], "mean": [0.7, 0, 0.6], "1 back": [0.8, 0, 0.6], "2 back": [0.6, 0, 0]}
    expected["decayed"] = [0.64 + 0.8 * 0.36, 0, 0.36]
    for name, values in expected.items():
        assert found[f"x similarity, {name}"].flatten().tolist() == pytest.approx(values)


def test_transitions_are_counted_within_each_history():
    statistics = count_statistics(histories_of([0, 1, 2], [0, 1], [3, 0]), 4, True, CPU)
    found = dict(transition_features(statistics, histories_of([0], [], [0, 2]), torch.arange(4).expand(3, 4)))
    counts = {name: values.expm1().round().tolist() for name, values in found.items()}
    assert counts["transitions next, 1 back"] == [[0, 2, 0, 0], [0] * 4, [0] * 4]
    assert counts["transitions before, 1 back"] == [[0, 0, 0, 1], [0] * 4, [1, 1, 0, 0]]
    assert counts["transitions soon, 2 back"] == [[0] * 4, [0] * 4, [0, 0, 1, 0]]


def test_a_trend_favours_recent_events_and_ignores_where_time_starts():
    def trends(start):
        histories = histories_of([0, 1], [0, 2], [0], timestamps=start + torch.tensor([0, 1000, 10, 500, 20]))
        found = dict(time_features(count_statistics(histories, 3, True, CPU), histories, torch.arange(3).expand(3, 3)))
        assert found["user idle time"].flatten().argsort().tolist() == [0, 1, 2]
        return found["trend, half-life 0.125"][0]

    assert trends(0).argmax() == 1
    assert torch.equal(trends(0), trends(1_700_000_000))


def test_the_ranker_learns_what_the_blend_misses_and_keeps_the_blend_without_enough_data():
    features = torch.randn(400, 10, 3)
    relevance = torch.nn.functional.one_hot(features[..., 1].abs().argmax(dim=1), 10).float()
    trained, starved = Ranker(3, 32, 2), Ranker(3, 32, 2)
    is_unseen = torch.ones(400, 10, dtype=torch.bool)
    trained.fit(Examples(features, is_unseen, relevance, torch.arange(400), torch.zeros(400)), 5)
    assert (
        starved.fit(Examples(features[:50], is_unseen[:50], relevance[:50], torch.arange(50), torch.zeros(50)), 5) == []
    )
    new = torch.randn(400, 10, 3)
    assert (trained(new, is_unseen).argmax(dim=1) == new[..., 1].abs().argmax(dim=1)).float().mean() > 0.8
    assert torch.equal(starved(new, is_unseen).argsort(), new[..., 0].argsort())
    # Seen items that only fill up the candidates change nothing.
    filled = trained(torch.cat([new, 5 + new], dim=1), torch.cat([is_unseen, ~is_unseen], dim=1))
    torch.testing.assert_close(filled[:, :10], trained(new, is_unseen), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def few_candidates(planted):
    return fitted(planted["ranking"], "hybrid", candidates=5, queries=1)[:2]


def test_the_candidates_come_first_and_the_rest_follow_in_the_order_of_the_blend(few_candidates):
    dataset, model = few_candidates
    histories = dataset.histories(["train"])
    scores, candidates = model.score_items(histories), model.retrieval.candidates(histories, 5)
    is_seen = histories.to_dense(30)
    order = scores.masked_fill(is_seen, -torch.inf).argsort(descending=True)
    assert torch.equal(order[:, :5].sort().values, candidates.items.sort().values)
    assert (candidates.first_scores.gather(1, order[:, 5:24]).diff() < 1e-5).all()
    # A list that may hold seen items does hold some.
    assert is_seen.gather(1, scores.topk(8).indices).any(dim=1).all()


def test_a_session_is_scored_like_a_user_with_the_same_history(few_candidates):
    dataset, model = few_candidates
    user = dataset.histories(["train"]).select(torch.tensor([4]))
    session = Histories(torch.tensor([UNKNOWN_USER]), user.offsets, user.items)
    assert torch.equal(model.score_items(session), model.score_items(user))


def test_a_history_of_the_whole_catalogue_gets_finite_scores(few_candidates):
    assert few_candidates[1].score_items(histories_of(list(range(30)), [], [3] * 300)).isfinite().all()


def test_a_refit_keeps_the_ranker_and_learns_the_new_rows(few_candidates):
    dataset, first = few_candidates
    everything, before = dataset.with_all_rows_in_training(), first.score_items(dataset.histories(["train"]))
    second = ListHybrid(everything.features, first.settings)
    second.fit(everything.splits["train"], None, FitContext(0, CPU, first_model=first))
    assert second.ranker is first.ranker
    assert second.retrieval.statistics["degree"].sum() == 40 * 8
    assert torch.equal(first.score_items(dataset.histories(["train"])), before)


@pytest.mark.parametrize("kind", ["random", "next", "latest-by-user", "latest"])
def test_a_few_single_events_are_enough_under_every_holdout(kind):
    rows = rows_of(torch.arange(3), torch.tensor([0, 0, 1]), torch.zeros(3, dtype=torch.long))
    features = features_of(n_users=4, n_items=3)
    model = ListHybrid(features, ListHybridSettings(holdout=kind))
    model.fit(rows, None, FitContext(0, CPU))
    assert model.score_items(rows.histories(features)).isfinite().all()


def test_the_latest_events_cannot_be_held_out_without_times():
    model = ListHybrid(features_of(), ListHybridSettings(holdout="latest"))
    with pytest.raises(ModelError, match="needs times"):
        model.fit(replace(random_log()[0], timestamp=None), None, FitContext(0, CPU))


def test_a_large_catalogue_gets_no_model_that_grows_with_its_square():
    items = torch.arange(600_000)
    histories = Histories.from_pairs(items // 4, items % 200_000, 150_000)
    assert list(plan_base_models(histories, Holdout("latest"), 1)) == ["ials", "item-knn", "broad-ials"]


def test_a_random_fold_keeps_the_events_of_a_pair_together():
    rows = random_log()[0]
    histories = Interactions.concat([rows, rows]).histories(features_of())
    for fold in Holdout("random").folds(histories, 150, 10):
        assert not pairs_in(fold.following) & pairs_in(fold.known)


def test_a_users_record_with_an_item_counts_baskets_and_ignores_other_users():
    histories = histories_of([0, 1, 0, 2, 0], [], [1], timestamps=torch.tensor([10, 10, 20, 30, 40, 40]))
    records = OwnRecords(histories, count_statistics(histories, 3, True, CPU) | count_repeats(histories, 3), 2)
    assert records.of_candidates(records.item).tolist() == [[0, 2], [0, 0], [1, 0]]
    assert records.is_candidate.tolist() == [[True, True], [False, False], [True, False]]
    found = dict(records.features())
    assert found["share of baskets"][0].tolist() == [3 / 4, 1 / 4]
    assert found["share of baskets since the first"][0].tolist() == [3 / 4, 1 / 2]
    assert found["events, decay 0.5"][0].square().tolist() == pytest.approx([1 + 1 / 4 + 1 / 8, 1 / 2])


def test_the_hybrid_learns_which_items_come_again_and_keeps_that_when_saved(tmp_path):
    # Every day, each user buys one durable item, which is never bought again, and the same one of ten foods.
    n_users, days = 300, torch.arange(10)
    user, features = torch.arange(n_users).repeat_interleave(10), features_of(n_users=n_users)
    durables, food = 10 + torch.rand(n_users, N_ITEMS - 10).argsort()[:, :10], torch.arange(n_users) % 10
    times = 86_400 * (1 + days.repeat(n_users))
    rows = rows_of(user.repeat(2), torch.cat([durables.flatten(), food[user]]), times.repeat(2))
    model = ListHybrid(features, ListHybridSettings(holdout="latest", candidates=12, queries=600, epochs=2, hidden=16))
    losses = model.fit(rows, None, FitContext(0, CPU))["repeat_ranker_losses"]
    histories = rows.histories(features)
    scores = model.score_items(histories)
    assert min(losses) < 0.8 * losses[0]
    assert torch.equal(scores.argmax(dim=1), food)
    # By their counts alone, the odds of buying any durable item again, against a new item, would be about 0.4.
    assert scores.gather(1, durables).exp().sum(dim=1).mean() < 0.2
    model.save(tmp_path)
    loaded = ListHybrid(features, model.settings)
    loaded.load(tmp_path, CPU)
    assert torch.equal(loaded.score_items(histories), scores)
    assert model.score_items(histories_of([], [3], list(range(N_ITEMS)))).isfinite().all()
