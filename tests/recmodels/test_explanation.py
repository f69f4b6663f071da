"""The contributions of a history's items, against the models' own scores."""

import pyarrow as pa
import pytest
import torch
from torch.nn.functional import normalize

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.errors import ModelError
from recmodels.models.history_based import TRAINING_HISTORIES
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.factors import Factors
from recmodels.models.hybrid.leave_one_out import LeaveOneOut
from recmodels.models.hybrid.meta_features import fit_meta_features
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.recommender import FitContext
from recmodels.serving.explanation import contributions, find_reasons
from recmodels.tasks import TASKS
from tests.recmodels.planted import N_ITEMS, build_model, fitted, quick_settings
from tests.recmodels.test_list_models import CPU, learned
from tests.recmodels.test_list_models import N_ITEMS as N_LINEAR_ITEMS

# Item 3 comes twice.
EVENTS = [3, 0, 7, 3, 12]


def history_of(items, weights=None):
    offsets = torch.tensor([0, len(items)])
    return Histories(torch.tensor([UNKNOWN_USER]), offsets, torch.tensor(items, dtype=torch.long), weights)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("item-knn", {}),
        ("item-knn", {"neighbours_of": "history", "neighbours": 5}),
        ("ease", {}),
        ("ease", {"neighbours": 4, "max_items": 10}),
        ("chebycf", {}),
        ("linear-next", {"history": 3}),
        ("ials", {"dimension": 8}),
    ],
)
def test_a_linear_models_contributions_add_up_to_its_scores(name, settings):
    model, history = learned(name, **settings), history_of(EVENTS, torch.tensor([1.0, 4.0, 0.5, 2.0, 1.0]))
    sources, amounts = contributions(model, history, torch.arange(N_LINEAR_ITEMS))
    assert sources.tolist() == [0, 3, 7, 12]
    torch.testing.assert_close(amounts.sum(dim=0), model.score_items(history)[0], atol=1e-5, rtol=1e-3)
    # In the other two, an item also changes the weights of the rest.
    for item, amount in zip(sources, amounts, strict=True) if name not in ("ials", "linear-next") else ():
        lost = model.score_items(history) - model.score_items(history.filter(history.items != item))
        torch.testing.assert_close(amount, lost[0], atol=1e-5, rtol=1e-3)


def test_the_reasons_are_the_three_largest_contributions_that_are_positive():
    model = learned("ease")
    matrix = torch.zeros(N_LINEAR_ITEMS, N_LINEAR_ITEMS)
    matrix[[0, 3, 7, 12], 1:3] = torch.tensor([[0.25, -1.0], [0.5, 0.0], [0.125, 0.5], [1.0, -0.5]])
    model.weights = {"matrix": matrix, "items": torch.arange(N_LINEAR_ITEMS)}
    items = pa.table({"item_id": [f"i{n}" for n in range(N_LINEAR_ITEMS)], "title": pa.nulls(N_LINEAR_ITEMS, "string")})
    found = find_reasons(model, history_of([3, 0, 7, 12]), torch.tensor([2, 5, 1]), items).to_pylist()
    pairs = [[(reason["item_id"], reason["contribution"]) for reason in reasons] for reasons in found]
    assert pairs == [[("i7", 0.5)], [], [("i12", 1.0), ("i3", 0.5), ("i0", 0.25)]]
    assert find_reasons(model, history_of([]), torch.tensor([2]), items).to_pylist() == [[]]
    assert find_reasons(model, history_of([3]), torch.arange(0), items).to_pylist() == []


@pytest.fixture(scope="module")
def list_hybrid(planted):
    return fitted(planted["next-item"], "hybrid", epochs=1, max_tokens=0)[1]


@pytest.mark.parametrize("events", [EVENTS, [6]])
def test_a_list_hybrids_contribution_is_the_score_lost_without_the_item(list_hybrid, events, monkeypatch):
    monkeypatch.setattr("recmodels.serving.explanation.EVENTS_PER_BLOCK", 15)
    unseen = torch.tensor([item for item in range(N_ITEMS) if item not in events])

    def scores(items):
        return list_hybrid.score_items(history_of(items))[0, unseen]

    sources, amounts = contributions(list_hybrid, history_of(events), unseen)
    without = torch.stack([scores([one for one in events if one != item]) for item in sources])
    torch.testing.assert_close(amounts, scores(events) - without, atol=2e-4, rtol=0)
    assert amounts.max() > 0.1


def test_a_long_history_is_searched_in_parts_for_the_same_best_reasons(list_hybrid, monkeypatch):
    history, listed = history_of([1, 2, 4, 5, 7, 8, 10, 11, 13, 3]), torch.tensor([6])
    sources, amounts = contributions(list_hybrid, history, listed)
    monkeypatch.setattr("recmodels.serving.explanation.MAX_ITEMS_LEFT_OUT", 4)
    searched, found = contributions(list_hybrid, history, listed)
    assert (len(searched), searched[found.argmax()]) == (4, 3)
    torch.testing.assert_close(found, amounts[torch.searchsorted(sources, searched)], atol=2e-4, rtol=0)


def synthetic_ratings():
    """Return users, items, standardised ratings and the items' kinds. People mostly rate what they like."""
    torch.manual_seed(0)
    taste, kind = torch.randn(600, 3), torch.randn(40, 3) * torch.tensor([1, 0.7, 0.4])
    liking = taste @ kind.T
    user, item = (torch.rand_like(liking) < (liking + torch.linspace(-3, 0, 40)).sigmoid()).nonzero().T
    rating = liking[user, item] + 0.7 * torch.randn(len(user))
    return user, item, (rating - rating.mean()) / rating.std(), kind


def test_leaving_a_row_out_changes_each_meta_feature_as_fitting_again_does():
    (row, column, value, kind), shape, users = synthetic_ratings(), (600, 40), torch.arange(12)
    content = ContentVectors(torch.randn(600, 2), normalize(kind + torch.randn(40, 3)), None)
    is_interaction, is_kept = value > -1, torch.ones_like(row, dtype=torch.bool)

    def fit():
        torch.manual_seed(1)
        explicit, implicit = (
            SparseMatrix(row[kept], column[kept], values[kept], shape)
            for kept, values in ((is_kept, value), (is_kept & is_interaction, torch.ones_like(value)))
        )
        return fit_meta_features(explicit, implicit, content, rank=32, sampling_effort=4)

    (factors, item_maps), changed = fit(), []
    for user in users.tolist():
        left_out = LeaveOneOut(factors, SparseMatrix(row, column, value, shape), is_interaction, user)
        changed.append(left_out.user_factors(item_maps)[-1])
        is_kept &= (row != user) | (column != left_out.items[-1])
    predicted, actual = (
        (other.for_all_items(users) - factors.for_all_items(users)).flatten(1)
        for other in (Factors(torch.stack(changed), factors.items, factors.readout), fit()[0])
    )
    errors = (predicted - actual).norm(dim=1) / actual.norm(dim=1)
    # These read none of the user's rows. Of the others, those that read an SVD or BPMF also move with the new fit.
    assert (errors > 0.6).nonzero().flatten().tolist() == [15, 17, 20, 23, 24, 25, 26]
    assert errors[[14, 16, 19, 21, 27, 29, 32]].max() < 0.06


@pytest.mark.parametrize("task", ["labels", "ratings"])
def test_a_hybrids_scores_fall_by_the_contributions_when_it_is_fitted_without_those_rows(task, tmp_path, monkeypatch):
    def fit_with_one_seed(*arguments):
        torch.manual_seed(1)
        return fit_meta_features(*arguments)

    # Other random numbers would change the scores by more than one row does.
    monkeypatch.setattr("recmodels.models.hybrid.model.fit_meta_features", fit_with_one_seed)
    user, item, rating, _ = synthetic_ratings()
    target, ones = (rating > 0).float() if task == "labels" else 3 + rating, torch.ones_like(user)
    rows, tensors = Interactions(ones.cumsum(0), user, item, target, ones, ones == 0), {}
    for side, count in (("user", 600), ("item", 40)):
        columns = {"_owner": torch.arange(count), "": torch.arange(count), "_weight": torch.ones(count)}
        tensors |= {f"{side}_attribute{name}": column for name, column in columns.items()}
    features = Features(TASKS[task], 600, 40, len(rows), float(target.mean()), 0, 6, tensors)
    settings = quick_settings("hybrid", epochs=1, folds=2, batch_size=256)
    model, stored = (build_model("hybrid", features, settings) for _ in range(2))
    model.fit(rows, None, FitContext(0, CPU))
    model.save(tmp_path)
    stored.load(tmp_path, CPU)

    histories, predicted, is_kept = rows.histories(features), [], ones == 1
    histories = histories.select((histories.lengths > 1).nonzero().flatten()[:30])
    for position, one in enumerate(histories.users):
        sources, amounts = contributions(stored, histories.select(torch.tensor([position])), torch.arange(40))
        assert sources.tolist() == sorted(histories[position].tolist())
        predicted.append(amounts[-1])
        is_kept &= (user != one) | (item != sources[-1])
    # The network stays, and all meta-features are fitted again.
    model.precompute(rows.select(is_kept))
    model.mean, model.deviation = stored.mean, stored.deviation
    is_unseen = ~histories.to_dense(40)
    actual = (stored.score_items(histories) - model.score_items(histories))[is_unseen]
    assert (torch.stack(predicted)[is_unseen] - actual).norm() < 0.45 * actual.norm()

    (tmp_path / TRAINING_HISTORIES).unlink()
    stored.load(tmp_path, CPU)
    with pytest.raises(ModelError, match="earlier version"):
        contributions(stored, histories.select(torch.tensor([0])), torch.arange(40))
