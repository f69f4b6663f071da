import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features
from recmodels.data.histories import Histories
from recmodels.models.factorization.mf import MatrixFactorization, MfSettings
from recmodels.serving.ranking import GroupCaps, top_k
from recmodels.tasks import TASKS


@pytest.mark.parametrize("distinct_scores", [1, 3, 1000])
@pytest.mark.parametrize("k", [1, 4, 99])
def test_top_k_equals_sorting_each_list(distinct_scores, k):
    rng = np.random.default_rng(0)
    scores, excluded = rng.integers(distinct_scores, size=(6, 40)).astype(np.float32), rng.random((6, 40)) < 0.3
    excluded[2] = True
    expected = [
        [row, rank, item]
        for row in range(6)
        for rank, item in enumerate(sorted(np.flatnonzero(~excluded[row]), key=lambda item: -scores[row, item])[:k])
    ]
    ranking = top_k(torch.from_numpy(scores), k, torch.from_numpy(excluded))
    assert torch.stack([ranking.row, ranking.rank, ranking.item], dim=1).tolist() == expected


@pytest.mark.parametrize("distinct_scores", [1, 40, 10**6])
@pytest.mark.parametrize("k", [1, 5])
def test_top_k_of_long_rows_equals_sorting_with_the_late_items_last(monkeypatch, distinct_scores, k):
    monkeypatch.setattr("recmodels.serving.ranking.SCORES_PER_SLICE", 2000)
    rng = np.random.default_rng(0)
    scores = torch.from_numpy(rng.integers(distinct_scores, size=(5, 700)).astype(np.float32))
    seen, late = torch.from_numpy(rng.random((2, 5, 700)) < 0.3)
    seen[1, 3:], candidates, before = True, torch.from_numpy(rng.random(700) < 0.8), scores.clone()
    excluded, last = (Histories.from_pairs(*mask.nonzero().T, 5) for mask in (seen, late))
    ranking = top_k(scores, k, excluded, candidates=candidates, last_among_ties=last)
    for row in range(5):
        values, is_late = scores[row].tolist(), late[row].tolist()
        allowed = np.flatnonzero(candidates & ~seen[row])
        expected = sorted(allowed, key=lambda item: (-values[item], is_late[item]))[:k]
        assert ranking.item[ranking.row == row].tolist() == expected
    assert scores.equal(before)


@pytest.mark.parametrize("task", TASKS)
def test_matrix_factorization_scores_alike_by_pairs_by_catalogue_and_by_vectors(task):
    model = MatrixFactorization(Features(TASKS[task], 3, 5, 10, 60.0, 20.0, 100.0), MfSettings(dimension=4))
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    by_pairs = model.score_pairs(*torch.cartesian_prod(torch.arange(3), torch.arange(5)).T).view(3, 5)
    histories = Histories.from_pairs(torch.arange(3), torch.arange(3), 3)
    users, items = model.user_item_vectors(histories)
    torch.testing.assert_close(users @ items.T, by_pairs)
    torch.testing.assert_close(model.score_items(histories), by_pairs)


@pytest.mark.parametrize("distinct_scores", [1, 5, 10**6])
@pytest.mark.parametrize(("n_groups", "share"), [(3, 0.9), (12, 0.15)])
def test_capped_lists_equal_going_down_each_sorted_list(monkeypatch, distinct_scores, n_groups, share):
    monkeypatch.setattr("recmodels.serving.ranking.SCORES_PER_SLICE", 400)
    rng = np.random.default_rng(0)
    scores, excluded = rng.integers(distinct_scores, size=(7, 150)).astype(np.float32), rng.random((7, 150)) < 0.3
    excluded[2], is_member, limit = True, rng.random((150, n_groups)) < share, rng.integers(1, 4, n_groups)
    caps = GroupCaps([np.flatnonzero(group) for group in is_member.T], limit)
    ranking = top_k(torch.from_numpy(scores), 10, torch.from_numpy(excluded), caps=caps)
    for row in range(7):
        expected = []
        for item in sorted(np.flatnonzero(~excluded[row]), key=lambda item: -scores[row, item]):
            if len(expected) < 10 and (is_member[[*expected, item]].sum(axis=0) <= limit).all():
                expected.append(item)
        assert ranking.item[ranking.row == row].tolist() == expected
        assert ranking.rank[ranking.row == row].tolist() == list(range(len(expected)))


@pytest.mark.parametrize("caps", [None, GroupCaps([np.arange(0, 90, 2), np.arange(30)], [2, 3])])
@pytest.mark.parametrize("k", [1, 7, 200])
def test_one_request_gets_the_list_that_it_gets_in_a_block(caps, k):
    rng = np.random.default_rng(0)
    scores = torch.from_numpy(rng.choice([-np.inf, -1.0, 0.0, 0.5, 2.0, np.inf], size=(4, 90)).astype(np.float32))
    is_seen, candidates = torch.from_numpy(rng.random((4, 90)) < 0.3), torch.from_numpy(rng.random(90) < 0.7)
    is_seen[1], is_seen[2], before = True, False, scores.clone()
    seen = Histories.from_pairs(*is_seen.nonzero().T, 4)
    block = top_k(scores, k, seen, candidates=candidates, caps=caps)
    for row in torch.arange(4)[:, None]:
        alone = top_k(scores[row], k, seen.select(row), candidates=candidates, caps=caps)
        for name in ("rank", "item", "score"):
            assert getattr(alone, name).equal(getattr(block, name)[block.row == row])
    assert scores.equal(before)
