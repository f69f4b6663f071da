"""Ranking from shortlists, and the sparse operations under it, against the same work on dense tensors."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from recmodels.data.histories import Histories
from recmodels.models.baselines.popularity import Popularity
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.sparse_rows import coalesce, keep_highest, values_at
from recmodels.serving.ranking import GroupCaps, blocks_to_rank, top_k
from recmodels.serving.shortlists import Shortlists
from recmodels.settings import Settings
from tests.recmodels.test_dot_products import as_histories
from tests.recmodels.test_list_hybrid import features_of

N_USERS, N_ITEMS = 300, 60


def entries_of(dense, mask):
    row, column = mask.nonzero(as_tuple=True)
    return SparseMatrix(row, column, dense[mask], tuple(dense.shape))


def assert_equal(found, expected):
    torch.testing.assert_close(astuple(found), astuple(expected), rtol=0, atol=0)


# The wider matrix leaves no bits for the entries' positions.
@pytest.mark.parametrize("width", [8, 1 << 56])
def test_coalescing_adds_up_the_entries_of_each_position(width):
    row, column, value = torch.from_numpy(np.random.default_rng(0).integers(1, 8, (3, 80)))
    dense = SparseMatrix(row, column, value.float(), (9, 8)).to_dense()
    found, everywhere = coalesce(SparseMatrix(row, column, value.float(), (9, width))), torch.ones(9, 8).nonzero().T
    torch.testing.assert_close(astuple(found)[:3], astuple(entries_of(dense, dense > 0))[:3])
    assert values_at(found, *everywhere).equal(dense.flatten())


def test_the_highest_entries_keep_their_ties_whatever_their_sign():
    dense = torch.tensor([[9, 9, 9, 9], [-3, -1, -2, -torch.inf], [0.0, -0.0, 5, -1], [2, 9, 9, 9], [9, 9, 9, 9]])
    kept = keep_highest(entries_of(dense, dense != 9), 2)
    assert (kept.row.tolist(), kept.column.tolist()) == ([1, 1, 2, 2, 2, 3], [1, 2, 0, 1, 2, 0])


@pytest.mark.parametrize("k", [1, 5, 70])
def test_shortlists_give_the_lists_of_all_scores(k):
    rng = np.random.default_rng(0)
    dense = torch.from_numpy(rng.integers(-10, 10, (N_USERS, N_ITEMS))).float()
    # The shortlists have any length from nothing to everything.
    highest = entries_of(dense, dense > torch.from_numpy(rng.integers(-11, 10, (N_USERS, 1))))
    seen, late = map(as_histories, rng.random((2, N_USERS, N_ITEMS)) < 0.3)
    lazy, candidates = Shortlists(highest, seen, lambda some: dense[some.users]), torch.arange(N_ITEMS) % 3 > 0
    for options in (
        {},
        {"excluded": seen, "last_among_ties": late, "candidates": candidates},
        {"excluded": candidates, "with_ties": True},
        {"caps": GroupCaps([np.arange(0, N_ITEMS, 2)], [1])},
    ):
        assert_equal(top_k(lazy, k, **options), top_k(dense, k, **options))
    some = torch.arange(N_USERS) % 7 == 0
    assert_equal(top_k(lazy[some], k), top_k(dense[some], k))


def test_popularity_scores_all_items_only_for_a_user_who_has_seen_its_shortlist():
    model, scored = Popularity(features_of(n_users=N_USERS, n_items=9000), Settings()), []
    model.by_item = -(torch.arange(9000.0) // 3)
    seen = Histories.from_pairs(torch.full((200,), 7), torch.arange(200), N_USERS)
    expected, score_items = top_k(model.score_items(seen), 10, seen), model.score_items
    model.score_items = lambda histories: scored.extend(histories.users.tolist()) or score_items(histories)
    [(_, scores)] = blocks_to_rank(model, seen, torch.arange(N_USERS), "ranking")
    assert_equal(top_k(scores, 10, seen), expected)
    assert scored == [7]
