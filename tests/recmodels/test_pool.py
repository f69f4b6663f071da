"""The hybrid with candidates from a pool, against the same base models on the whole catalogue."""

from dataclasses import fields, replace

import pytest
import torch

from recmodels.data.dataset import Interactions
from recmodels.data.histories import Histories
from recmodels.models.hybrid.lists.model import ListHybrid
from recmodels.models.hybrid.lists.retrieval import Retrieval
from recmodels.models.hybrid.lists.settings import ListHybridSettings
from recmodels.recommender import FitContext
from recmodels.serving.ranking import top_k
from recmodels.serving.shortlists import Shortlists
from tests.recmodels.test_cold_items import N_ITEMS, N_TOPICS, N_USERS, N_WARM, catalogue, events
from tests.recmodels.test_list_hybrid import CPU, features_of, histories_of, rows_of

COUNT = 10


@pytest.fixture(scope="module")
def model():
    """It has every kind of score but SASRec's: vectors, neighbours, words, times, repeats and cold items."""
    rows = Interactions.concat([events(), events().select(torch.arange(0, len(events()), 5))])
    settings = ListHybridSettings(retrieval="pool", holdout="latest", candidates=COUNT, queries=1, hidden=8, epochs=1)
    model = ListHybrid(catalogue(), settings)
    with torch.random.fork_rng(), pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        patch.setattr("recmodels.models.hybrid.lists.cold_items.MIN_USERS", N_USERS + 1)
        model.fit(replace(rows, timestamp=torch.randperm(len(rows))), None, FitContext(0, CPU))
    return model


@pytest.fixture(scope="module")
def histories(model):
    """Beside ordinary ones, they are empty, of a cold item, and of the whole catalogue."""
    ordinary = [model.training_histories[user].tolist() for user in range(20)]
    return histories_of([], [N_WARM, 1], list(range(N_ITEMS)), *ordinary)


def test_a_pool_has_the_scores_of_the_whole_catalogue_and_each_models_best_items(model, histories):
    literal = Retrieval(*(getattr(model.retrieval, field.name) for field in fields(Retrieval)))
    found, expected = model.retrieval.candidates(histories, COUNT), literal.candidates(histories, N_ITEMS)
    assert sorted(found.feature_names) == sorted(expected.feature_names)
    position = expected.items.argsort(dim=1).gather(1, found.items)
    for number, name in enumerate(found.feature_names[1:], start=1):
        wanted = expected.features[..., expected.feature_names.index(name)].gather(1, position)
        own, wanted = found.features[..., number][found.is_unseen], wanted[found.is_unseen]
        torch.testing.assert_close(own, wanted, atol=1e-4, rtol=1e-4, msg=name)
    assert not histories.to_dense(N_ITEMS).gather(1, found.items)[found.is_unseen].any()
    for name in ("ials", "item-knn", "linear-next"):
        best = top_k(literal.models.by_name[name].score_items(histories), COUNT - 1, histories)
        assert (found.pool[best.row] == best.item[:, None]).any(dim=1)[best.score > 1e-4].all()


def test_the_lists_from_shortlists_are_those_of_all_scores(model, histories, monkeypatch):
    monkeypatch.setattr("recmodels.models.hybrid.lists.pool.GROUP_EVENTS", 64)
    monkeypatch.setattr("recmodels.models.hybrid.lists.pool.GROUP_USERS", 8)
    dense, highest = model.score_items(histories), model.shortlists(histories)
    assert dense.isfinite().all()
    torch.testing.assert_close(highest.value, dense[highest.row, highest.column], atol=1e-3, rtol=0)
    lowest = torch.full((len(dense),), torch.inf).scatter_reduce(0, highest.row, highest.value, "amin")
    left_out = dense.index_put((highest.row, highest.column), torch.tensor(-torch.inf))
    assert (left_out.amax(dim=1) < lowest + 1e-3).all()
    lazy = Shortlists(highest, histories, model.score_items)
    # Only the user who has seen everything needs all scores.
    assert lazy.search(COUNT, histories, None)[3].tolist() == [2]
    for options in ({"excluded": histories}, {"candidates": torch.arange(N_ITEMS) % 40 == 3}):
        found, expected = (top_k(scores, 5, **options).score for scores in (lazy, dense))
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_history_is_scored_alike_alone_and_after_saving(model, histories, tmp_path):
    model.save(tmp_path)
    loaded = ListHybrid(model.features, model.settings)
    loaded.load(tmp_path, CPU)
    alone = torch.cat([loaded.score_items(histories.select(torch.tensor([row]))) for row in range(5)])
    torch.testing.assert_close(alone, model.score_items(histories)[:5], atol=1e-3, rtol=0)


def test_a_pool_lists_the_users_topic_and_added_items_too(model):
    extended, users = model.with_new_items(catalogue(N_ITEMS + 4)), model.training_histories
    lists = top_k(Shortlists(extended.shortlists(users), users, extended.score_items), 3, users)
    assert (lists.item % N_TOPICS == lists.row % N_TOPICS).float().mean() > 0.95
    assert extended.score_items(histories_of([N_ITEMS + 1]))[0, N_ITEMS:].argmax() == 1


@pytest.mark.parametrize("kind", ["random", "next"])
def test_a_few_single_events_are_enough(kind):
    rows, features = rows_of(torch.arange(3), torch.tensor([0, 0, 1])), features_of(n_users=4, n_items=3)
    model = ListHybrid(features, ListHybridSettings(retrieval="pool", holdout=kind))
    model.fit(rows, None, FitContext(0, CPU))
    assert model.score_items(rows.histories(features)).isfinite().all()
    assert model.shortlists(Histories.from_pairs(rows.user[:0], rows.item[:0], 2)).column.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("n_users", "n_items", "expected"),
    [(30_000, 41_000, ("catalogue", 150)), (10**7, 2_000, ("catalogue", 150)), (10**6, 200_000, ("pool", 50))],
)
def test_only_many_users_on_a_large_catalogue_get_a_pool_by_default(n_users, n_items, expected):
    settings = ListHybridSettings().adapted_to(replace(features_of(), n_users=n_users, n_items=n_items))
    assert (settings.retrieval, settings.candidates) == expected
