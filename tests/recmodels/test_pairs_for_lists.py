"""The networks on pairs under the list tasks, and bpr and lightgcn against their papers' formulas."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid

from recmodels.data.dataset import load_dataset
from recmodels.errors import ModelError
from recmodels.evaluation.lists import sample_for_early_stopping
from recmodels.models.pairs import PairRecommender
from recmodels.spec import describe_model
from recmodels.tasks.list_losses import Negatives
from tests.recmodels.planted import N_ITEMS, N_USERS, build_model, fitted, quick_settings, write_planted_lists


def untrained(folder, name, **changes):
    settings = quick_settings(name, "ranking", **changes)
    dataset = load_dataset(folder, settings)
    torch.manual_seed(0)
    model = build_model(name, dataset.features, settings)
    model.precompute(dataset.splits["train"])
    return model, dataset.splits["train"]


def always_draw(model, items):
    def sample(*shape):
        return Negatives(torch.tensor(items).expand(shape), torch.full(shape, -math.log(N_ITEMS)))

    model.sampler.sample = sample


def assert_same_value_and_gradient(model, found, expected):
    def with_gradient(loss):
        return loss, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    torch.testing.assert_close(with_gradient(found), with_gradient(expected))


def test_bpr_minimises_the_negative_log_sigmoid_of_a_difference(planted):
    model, _ = untrained(planted["ranking"], "bpr", negatives=1)
    torch.nn.init.normal_(model.by_item)
    always_draw(model, [29])
    # Five rows do not fill their two groups.
    user, item = torch.tensor([0, 1, 1, 7, 9]), torch.tensor([3, 4, 7, 1, 0])
    scores = model.user.weight @ model.item.weight.T + 2 * model.by_item
    expected = -logsigmoid(scores[user, item] - scores[user, 29]).mean()
    assert_same_value_and_gradient(model, model.list_loss(user, item, None)[0], expected)


@pytest.mark.parametrize("loss", ["softmax", "sampled-softmax", "bpr"])
def test_the_matrix_product_of_mf_gives_the_loss_of_its_pairs(planted, monkeypatch, loss):
    # The full softmax takes the 37 rows ten at a time.
    monkeypatch.setattr("recmodels.tasks.list_losses.LOGITS_PER_CHUNK", 10 * N_ITEMS)
    model, rows = untrained(planted["ranking"], "mf", loss=loss, negatives=3)
    torch.nn.init.normal_(model.by_item)
    always_draw(model, [0, 5, 5])
    batch = rows.user[:37], rows.item[:37], torch.arange(1.0, 38)
    assert_same_value_and_gradient(model, model.list_loss(*batch)[0], PairRecommender.list_loss(model, *batch)[0])


@pytest.mark.parametrize("layers", [0, 3])
def test_lightgcn_averages_the_powers_of_the_normalised_adjacency_matrix(tmp_path, layers):
    def repeat_pairs_and_leave_items_cold(tables):
        rows = tables["interactions.parquet"]
        rows["item_idx"] = np.minimum(rows["item_idx"], 20)

    folder = write_planted_lists(tmp_path, "ranking", repeat_pairs_and_leave_items_cold)
    model, rows = untrained(folder, "lightgcn", layers=layers, loss="softmax")
    adjacency = torch.zeros(N_USERS + N_ITEMS, N_USERS + N_ITEMS)
    adjacency[rows.user, N_USERS + rows.item] = adjacency[N_USERS + rows.item, rows.user] = 1
    scaling = adjacency.sum(dim=1).clamp(min=1).rsqrt().diag()
    powers = [(scaling @ adjacency @ scaling).matrix_power(k) for k in range(layers + 1)]
    vectors = sum(power @ model.embedding.weight for power in powers) / (layers + 1)
    scores = vectors[:N_USERS] @ vectors[N_USERS:].T
    torch.testing.assert_close(model.eval().score_items(rows.histories(model.features)), scores)
    expected = -scores.log_softmax(dim=1)[rows.user, rows.item].mean()
    assert_same_value_and_gradient(model, model.list_loss(rows.user, rows.item, None)[0], expected)


def test_lightgcn_is_validated_with_the_embeddings_of_each_epoch(planted):
    dataset, model, log = fitted(planted["ranking"], "lightgcn", epochs=3)
    assert log["best_epoch"] > 1
    expected = model.task.validate(model, dataset.splits["train"], dataset.splits["valid"])
    assert log["epochs"][log["best_epoch"] - 1]["valid"] == expected


@pytest.mark.parametrize("name", ["autorec", "tag-autoencoder", "hinsage", "tag-gnn"])
def test_a_model_that_reads_its_training_rows_does_without_those_of_the_batch(planted, name):
    model, rows = untrained(planted["ranking"], name, dropout=0, ids=False)
    # The first six are all of a user's rows.
    in_batch = (torch.arange(len(rows)) < 6) | (torch.arange(len(rows)) % 7 == 0)
    user, item = rows.user[in_batch], rows.item[in_batch]

    def loss_of(list_loss):
        torch.manual_seed(1)
        return list_loss(model, user, item, None)[0].item()

    hidden, given_away = loss_of(type(model).list_loss), loss_of(PairRecommender.list_loss)
    if hasattr(model, "ratings"):
        # The stored vectors have a fixed number of entries, so those of the batch become zeros.
        owners = rows.item if name == "autorec" else rows.user
        model.ratings.value[in_batch[owners.argsort(stable=True)]] = 0
    else:
        model.precompute(rows.select(~in_batch))
    assert hidden == loss_of(PairRecommender.list_loss) != given_away


def test_an_event_counts_by_its_weight(tmp_path):
    def two_items_for_everyone(tables):
        rows = tables["interactions.parquet"]
        rows["item_idx"] = np.arange(320) // 8 % 2
        rows["weight"] = np.float32(1 + 3 * rows["item_idx"])
        rows["split"] = np.tile(["train"] * 6 + ["valid", "test"], N_USERS)

    model, rows = untrained(write_planted_lists(tmp_path, "ranking", two_items_for_everyone), "biases", loss="softmax")
    model.training_loss(rows, torch.arange(len(rows)))[0].backward()
    # The gradient of a softmax is each item's probability less its share of the targets.
    assert model.by_item.grad[:2].tolist() == pytest.approx([1 / 30 - 0.2, 1 / 30 - 0.8], abs=1e-5)


def test_the_batches_and_the_shrinkage_follow_the_size_of_the_data(planted):
    # There are 240 training rows, so 6 for each user and 8 for each item.
    noise = math.sqrt(6) + math.sqrt(8)
    for name, expected in (("mf", 2.2 * noise), ("bpr", 2.2 * noise / 6)):
        settings = untrained(planted["ranking"], name, shrinkage=-1)[0].settings
        assert (settings.batch_size, settings.shrinkage) == (30, pytest.approx(expected, abs=1e-3))
    with pytest.raises(ModelError, match="cannot be -1 under the task ratings"):
        fitted(planted["ratings"], "mf", shrinkage=-1)


def test_a_model_that_scores_pair_by_pair_is_validated_on_fewer_users(planted, monkeypatch):
    monkeypatch.setattr("recmodels.evaluation.lists.MIN_USERS_BY_PAIR", 1)
    for name, expected in (("fm", 16), ("gmcf", 16), ("mf", N_USERS)):
        model, rows = untrained(planted["ranking"], name)
        # Two passes over 240 rows pay for 16 users' 30 scores.
        model.scoring_cost = 1
        assert sample_for_early_stopping(rows, model).sum() == expected


def test_a_step_that_would_hold_too_many_pairs_is_refused(planted, monkeypatch):
    monkeypatch.setattr("recmodels.models.pairs.MAX_PAIRS_PER_STEP", 100)
    with pytest.raises(ModelError, match=r"30 items for each.*\nSet train.batch_size to at most 3, or set train.loss"):
        fitted(planted["ranking"], "fm", loss="softmax")


@pytest.mark.parametrize(
    ("name", "task", "unused"),
    [("mf", None, ["loss", "negatives"]), ("mf", "ranking", []), ("bpr", "ranking", ["loss"])],
)
def test_a_loss_that_would_not_be_used_is_reported_and_left_out_of_the_key(name, task, unused):
    spec = describe_model(name, {"loss": "softmax", "negatives": 3}, (), task)
    assert spec.unused == unused
    assert not spec.settings.keys() & unused
