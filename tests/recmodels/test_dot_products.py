"""The search for the highest dot products, against ranking the whole product."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.models.factorization.ials import Ials
from recmodels.serving.dot_products import DotProducts, ItemsByLength
from recmodels.serving.ranking import GroupCaps, blocks_to_rank, top_k
from tests.recmodels.test_list_models import build

N_USERS, N_ITEMS = 40, 2100


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("recmodels.serving.dot_products.GROUPS_PER_TILE", 4)
    monkeypatch.setattr("recmodels.serving.dot_products.SCORES_PER_TILE", 6000)
    monkeypatch.setattr("recmodels.serving.ranking.SCORES_PER_PRODUCT", 20_000)
    monkeypatch.setattr("recmodels.serving.ranking.MIN_USERS_TO_SEARCH", 2)
    monkeypatch.setattr("recmodels.serving.ranking.USERS_PER_SEARCH", 16)


def search_in(monkeypatch, precision):
    monkeypatch.setattr("recmodels.serving.dot_products.choose_precision", lambda *_: precision)


def whole_numbers(rng, count, largest):
    """Return vectors of unequal length. Their products are exact, whatever the order of the sum."""
    return torch.from_numpy((rng.normal(size=(count, 4)) * largest * rng.random((count, 1)) ** 3).round()).float()


def as_histories(mask):
    return Histories.from_pairs(*torch.as_tensor(mask).nonzero().T, len(mask))


@pytest.mark.parametrize("largest", [1, 4, 300], ids=["mostly ties", "some ties", "few ties"])
@pytest.mark.parametrize(("k", "candidate_share"), [(1, None), (5, None), (30, None), (5, 0.5), (5, 0.002), (1, 0)])
def test_the_search_gives_the_lists_of_the_whole_product(monkeypatch, largest, k, candidate_share):
    rng = np.random.default_rng(0)
    users, items = whole_numbers(rng, N_USERS, 2 * largest), whole_numbers(rng, N_ITEMS, largest)
    seen, late = rng.random((2, N_USERS, N_ITEMS)) < 0.3
    users[0], seen[1], seen[2, 3:] = 0, True, True
    candidates = None if candidate_share is None else torch.from_numpy(rng.random(N_ITEMS) < candidate_share)
    lazy = []
    for precision in ("float32", "bfloat16"):
        search_in(monkeypatch, precision)
        lazy.append(DotProducts(users, items, ItemsByLength.from_vectors(items)))
    for options in (
        {},
        {"excluded": as_histories(seen), "last_among_ties": as_histories(late)},
        {"excluded": torch.from_numpy(seen[3])},
        {"excluded": as_histories(seen), "caps": GroupCaps([np.arange(0, N_ITEMS, 2)], [1])},
    ):
        expected = top_k(users @ items.T, k, candidates=candidates, **options)
        for scores in lazy:
            assert all(map(torch.equal, astuple(top_k(scores, k, candidates=candidates, **options)), astuple(expected)))


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_that_bfloat16_puts_in_the_wrong_order_are_ranked_rightly(monkeypatch, sign):
    search_in(monkeypatch, "bfloat16")
    rng = np.random.default_rng(0)
    items = torch.from_numpy(rng.integers(300, 1000, (N_ITEMS, 4))).float()
    items[:200] = torch.from_numpy(rng.integers(1000, 1030, (200, 4)))
    users = sign * torch.from_numpy(rng.integers(500, 1000, (N_USERS, 4))).float()
    found = top_k(DotProducts(users, items, ItemsByLength.from_vectors(items)), 3)
    assert found.item.equal(top_k(users @ items.T, 3).item)
    assert not found.item.equal(top_k((users.bfloat16() @ items.bfloat16().T).float(), 3).item)


def test_short_items_are_not_scored_and_ties_do_not_pile_up(monkeypatch):
    search_in(monkeypatch, "float32")
    items, scored, multiply = torch.tensor([[1.0, 0.0]]) / torch.arange(1, N_ITEMS + 1)[:, None], [], torch.mm
    monkeypatch.setattr("torch.mm", lambda *factors, out: scored.append(multiply(*factors, out=out).numel()))
    lazy = DotProducts(torch.tensor([[1.0, 1.0], [0.0, 1.0]]), items, ItemsByLength.from_vectors(items))
    _, item, _, abandoned = lazy.search(1, None, None)
    # The first user is done after one tile of 128 items. The second ties on every item, and is dropped after four.
    assert (item.tolist(), abandoned.tolist(), sum(scored)) == ([0], [1], 128 + 4 * 128)


@pytest.fixture
def model_and_histories():
    rng, model = np.random.default_rng(0), build("ials", N_ITEMS, dimension=4, iterations=2)
    histories = as_histories(rng.random((N_USERS, N_ITEMS)) < 0.05)
    model.learn(histories, torch.device("cpu"))
    return model, histories


def test_a_dot_product_model_is_ranked_through_its_vectors(model_and_histories):
    model, histories = model_and_histories
    users = torch.arange(N_USERS).flip(0)
    blocks = list(blocks_to_rank(model, histories, users, "ranking"))
    assert torch.cat([block for block, _ in blocks]).equal(users)
    for block, scores in blocks:
        assert isinstance(scores, DotProducts)
        seen = histories.select(block)
        torch.testing.assert_close(top_k(scores, 5, seen).score, top_k(model.score_items(seen), 5, seen).score)


def test_a_subclass_that_changes_the_scores_is_ranked_by_them(model_and_histories):
    class Reversed(Ials):
        def score_items(self, histories):
            return -super().score_items(histories)

    model, histories = model_and_histories
    changed = Reversed(model.features, model.settings)
    changed.weights = model.weights
    [(_, scores)] = blocks_to_rank(changed, histories, torch.arange(N_USERS), "ranking")
    torch.testing.assert_close(scores, -model.score_items(histories))


def test_an_item_vector_with_a_nan_is_refused(model_and_histories):
    model, histories = model_and_histories
    model.weights["items"][7, 0] = torch.nan
    with pytest.raises(ModelError, match="returned NaN"):
        list(blocks_to_rank(model, histories, torch.arange(N_USERS), "ranking"))
