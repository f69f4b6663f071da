"""The models for lists that need no gradients, each against its literal formula in dense float64."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import NO_TIME, UNKNOWN_USER, Histories
from recmodels.errors import ModelError
from recmodels.nn.interaction_matrix import interaction_matrix
from recmodels.recommender import FitContext
from recmodels.registry import MODELS, find_class, settings_for
from recmodels.tasks import TASKS

CPU, N_USERS, N_ITEMS = torch.device("cpu"), 50, 24
# The last two items have no events.
ACTIVE = N_ITEMS - 2
_rng = np.random.default_rng(0)
_odds = 1 / np.arange(3, 3 + ACTIVE)
SEQUENCES = [_rng.choice(ACTIVE, _rng.integers(1, 12), False, _odds / _odds.sum()).tolist() for _ in range(N_USERS)]
# These are scored. None of them is a user of the training rows.
SESSIONS = [[3, 0, 7], [5], [], [N_ITEMS - 1, 2, 9, 4, 1, 8]]


def histories_of(sequences):
    users = torch.tensor([user for user, items in enumerate(sequences) for _ in items])
    return Histories.from_pairs(users, torch.tensor([item for items in sequences for item in items]), len(sequences))


def dense(sequences):
    return histories_of(sequences).to_dense(N_ITEMS).double().numpy()[:, :ACTIVE]


def build(name, n_items=N_ITEMS, **settings):
    features = Features(TASKS["ranking"], N_USERS, n_items, 0, 1.0, 1.0, 1.0)
    return find_class(name, "ranking")(features, settings_for(name, settings, task="ranking"))


def learned(name, **settings):
    torch.manual_seed(0)
    model = build(name, **settings)
    model.learn(histories_of(SEQUENCES), CPU)
    return model


def assert_scores(model, expected, atol=1e-4):
    sessions = histories_of(SESSIONS)
    scores = model.score_items(Histories(torch.full((4,), UNKNOWN_USER), sessions.offsets, sessions.items))
    np.testing.assert_allclose(scores[:, :ACTIVE], expected, atol=atol)
    assert not scores[:, ACTIVE:].any()


def normalised_rows(power):
    x = dense(SEQUENCES)
    scaled = x / x.sum(1, keepdims=True) ** power
    return scaled * np.linalg.norm(x) / np.linalg.norm(scaled)


def literal_ease(x, regularization):
    """Regress each item on all the others."""
    penalty, weights = regularization * math.sqrt((x**2).sum(0).mean()), np.zeros((x.shape[1], x.shape[1]))
    for item in range(x.shape[1]):
        others = np.arange(x.shape[1]) != item
        gram = x[:, others].T @ x[:, others] + penalty * np.eye(others.sum())
        weights[others, item] = np.linalg.solve(gram, x[:, others].T @ x[:, item])
    return weights


@pytest.fixture(params=[1 << 22, 50], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    for module in ("linear.item_item", "sequential.linear_next"):
        monkeypatch.setattr(f"recmodels.models.{module}.BLOCK_PAIRS", request.param)


@pytest.mark.parametrize("power", [0, 0.25])
def test_ease_is_a_ridge_regression_of_each_item_on_the_others(block_size, power):
    model = learned("ease", regularization=2, user_normalization=power)
    assert_scores(model, dense(SESSIONS) @ literal_ease(normalised_rows(power), 2))


def test_ease_can_keep_to_the_most_popular_items_and_to_the_largest_weights(block_size):
    x = dense(SEQUENCES)
    popular = np.sort(np.argsort(-x.sum(0), kind="stable")[:10])
    among_popular = literal_ease(x[:, popular], 2)
    among_popular[abs(among_popular) < np.sort(abs(among_popular))[:, [-3]]] = 0
    weights = np.zeros((ACTIVE, ACTIVE))
    weights[np.ix_(popular, popular)] = among_popular
    model = learned("ease", regularization=2, user_normalization=0, max_items=10, neighbours=3)
    assert_scores(model, dense(SESSIONS) @ weights)


@pytest.mark.parametrize(("neighbours_of", "axis"), [("candidate", 0), ("history", 1)])
def test_item_knn_sums_the_similarities_to_the_nearest_neighbours(block_size, neighbours_of, axis):
    x = normalised_rows(0.5)
    popularity = (x**2).sum(0)
    similarity = x.T @ x / (np.outer(popularity**0.7, popularity**0.3) + 2)
    np.fill_diagonal(similarity, 0)
    similarity[similarity < np.sort(similarity, axis).take([-4], axis)] = 0
    model = learned("item-knn", neighbours=4, neighbours_of=neighbours_of, similarity_shrinkage=2, popularity_power=0.3)
    assert_scores(model, dense(SESSIONS) @ similarity)


def test_chebycf_applies_the_interpolated_plateau_to_the_eigenvalues_of_the_laplacian():
    x = dense(SEQUENCES)
    graph = x / np.sqrt(np.outer(x.sum(1), x.sum(0)))
    frequencies, basis = np.linalg.eigh(np.eye(ACTIVE) - graph.T @ graph)
    nodes = np.cos((np.arange(7) + 0.5) * np.pi / 7)
    plateau = np.where(nodes < 0, 0.5 + abs(nodes) ** 3 / 2, 0.5 - abs(nodes) ** 3 / 2)
    gain = np.polyval(np.polyfit(nodes, plateau, 6), 2 * frequencies - 1) + 0.4 * (np.arange(ACTIVE) < 1)
    scale = x.sum(0) ** 0.2
    model = learned("chebycf", order=6, flatness=3, low_pass_weight=0.4, low_pass_rank=1, degree_power=0.2)
    assert_scores(model, dense(SESSIONS) / scale @ (basis * gain) @ basis.T * scale, atol=1e-3)


def literal_ials_step(x, fixed, unobserved, regularization):
    """Solve each row's weighted least squares, with every pair written out."""
    vectors = []
    for row in x:
        penalty = regularization * (row.sum() + unobserved * len(fixed))
        gram = fixed.T @ np.diag(row + unobserved) @ fixed + penalty * np.eye(fixed.shape[1])
        vectors.append(np.linalg.solve(gram, fixed.T @ row))
    return np.array(vectors)


def test_ials_ends_where_neither_side_can_improve_and_folds_in_new_users():
    x, model = dense(SEQUENCES), learned("ials", dimension=4, iterations=150, unobserved_weight=0.5, regularization=0.1)
    weights = 0.5 * math.sqrt(x.mean()), 0.1 * math.sqrt(x.mean())
    items = model.weights["items"][:ACTIVE].double().numpy()
    assert np.linalg.svd(items, compute_uv=False).min() > 0.1
    users = literal_ials_step(x, items, *weights)
    np.testing.assert_allclose(literal_ials_step(x.T, users, *weights), items, atol=5e-3)
    # An item without events has a zero vector, but still counts in its user's penalty.
    sessions = histories_of(SESSIONS[:3])
    expected = literal_ials_step(dense(SESSIONS[:3]), items, *weights) @ items.T
    np.testing.assert_allclose(model.score_items(sessions)[:, :ACTIVE], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["ials", "item-knn", "chebycf"])
def test_one_history_scores_as_it_does_in_a_block(name):
    model, sessions = learned(name), histories_of(SESSIONS)
    sessions = replace(sessions, weights=1 + sessions.items.float())
    alone = torch.cat([model.score_items(sessions.select(row)) for row in torch.arange(len(sessions))[:, None]])
    torch.testing.assert_close(alone, model.score_items(sessions), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("regularization", "steps"), [(0.2, 1), (0.03, 2)])
def test_ials_takes_the_literal_descent_steps_in_blocks_of_rows(monkeypatch, regularization, steps):
    monkeypatch.setattr("recmodels.models.factorization.ials_solver.CPU_BLOCK_ELEMENTS", 4 * 7)
    rng = np.random.default_rng(1)
    rows = histories_of(SEQUENCES)
    weighted = Histories(rows.users, rows.offsets, rows.items, torch.from_numpy(rng.uniform(1, 5, len(rows.items))))
    x = interaction_matrix(weighted, N_ITEMS, CPU).to_dense().double().numpy()[:, :ACTIVE]
    unobserved = math.sqrt((x > 0).mean())

    def improve(x, vectors, fixed, relaxation):
        gram, identity = fixed.T @ fixed, np.eye(4)
        for row, vector in zip(x, vectors, strict=True):
            penalty = regularization * unobserved * (row.sum() + unobserved * len(fixed)) * identity
            matrix = fixed.T @ np.diag(row + unobserved) @ fixed + penalty
            for _ in range(steps):
                residual = fixed.T @ row - matrix @ vector
                direction = np.linalg.solve((unobserved + row.sum() / len(fixed)) * gram + penalty, residual)
                vector += relaxation * (residual @ direction) / (direction @ matrix @ direction) * direction

    torch.manual_seed(0)
    users, items = np.zeros((N_USERS, 4)), torch.empty(N_ITEMS, 4).uniform_(-0.1, 0.1).double().numpy()[:ACTIVE]
    for relaxation in (1, 1.4, 1):
        improve(x, users, items, relaxation)
        improve(x.T, items, users, relaxation)
    torch.manual_seed(0)
    model = build("ials", dimension=4, iterations=3, regularization=regularization)
    model.learn(weighted, CPU)
    found = model.weights["items"][:ACTIVE].double().numpy()
    # The model's vectors are rotated, which leaves their products as they are.
    np.testing.assert_allclose(found @ found.T, items @ items.T, atol=1e-3)
    expected = literal_ials_step(x, found, unobserved, regularization * unobserved)
    np.testing.assert_allclose(model.encode(weighted), expected, atol=1e-4)


def decayed(items, decay, window):
    vector = np.zeros(N_ITEMS)
    for steps, item in enumerate(items[::-1][:window]):
        vector[item] += decay**steps
    return vector[:ACTIVE]


@pytest.mark.parametrize("density", [0, 1], ids=["dense", "sparse"])
def test_linear_next_is_a_ridge_regression_from_each_prefix_to_the_next_item(block_size, monkeypatch, density):
    monkeypatch.setattr("recmodels.models.sequential.linear_next.MAX_SPARSE_DENSITY", density)
    sequences = [*SEQUENCES[:-1], [4, 4, 2, 4, 1, 2]]
    x = np.array([decayed(items[:end], 0.6, 4) for items in sequences for end in range(1, len(items))])
    y = np.eye(ACTIVE)[[item for items in sequences for item in items[1:]]]
    weights = np.linalg.solve(x.T @ x + 2 * math.sqrt((x**2).sum(0).mean()) * np.eye(ACTIVE), x.T @ y)
    model = build("linear-next", decay=0.6, history=4, regularization=2)
    model.learn(histories_of(sequences), CPU)
    assert_scores(model, np.array([decayed(items, 0.6, 4) for items in SESSIONS]) @ weights)


def test_repeats_and_weights_add_up_and_are_damped():
    histories = Histories.from_pairs(torch.zeros(3).long(), torch.tensor([2, 0, 2]), 1, torch.tensor([2.0, 1.0, 5.0]))
    matrix = interaction_matrix(histories, 3, CPU)
    assert (matrix.column.tolist(), matrix.value.tolist()) == ([0, 2], [1, 3])


@pytest.mark.parametrize("name", ["ease", "linear-next"])
def test_a_large_catalogue_is_refused_at_once_with_a_way_out(name):
    items = torch.arange(200_000)
    with pytest.raises(ModelError, match=r"would need 360 GB.* is 8\.\nChoose ([a-z-]+).*max_items=29814") as refusal:
        build(name, len(items)).learn(Histories.from_pairs(items % N_USERS, items, N_USERS), CPU)
    assert str(refusal.value).partition("Choose ")[2].split()[0].strip(",") in MODELS


@pytest.mark.parametrize("name", ["item-knn", "ials", "chebycf"])
def test_the_other_models_keep_to_the_memory_limit_too(name):
    with pytest.raises(ModelError, match=f"{name} would need .* train.memory_limit_gb is 1e-06"):
        learned(name, memory_limit_gb=1e-6)


def test_popularity_counts_a_window_and_breaks_ties_by_all_time():
    item, day = torch.tensor([0, 0, 0, 1, 2, 2, 3, 3, 0]), torch.tensor([1, 2, 3, 10, 4, 9, 8, 9, 0])
    times, ones = (day * 86_400).where(day > 0, NO_TIME), torch.ones_like(item)
    rows = Interactions(torch.arange(9), torch.arange(9), item, ones.float(), ones, item < 0, times)
    orders = {}
    for window in (0, 7):
        model = build("popularity", 5, window_days=window)
        model.fit(rows, None, FitContext(0, CPU))
        orders[window] = model.by_item.argsort(descending=True, stable=True).tolist()
    assert orders == {0: [0, 2, 3, 1, 4], 7: [2, 3, 1, 0, 4]}
