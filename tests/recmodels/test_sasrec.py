"""SASRec against a literal implementation, which reads one history and predicts one event at a time."""

import copy
import math
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from torch.nn import functional

from recmodels.data.dataset import Features, Interactions, load_dataset
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.errors import ModelError
from recmodels.models.sequential.sasrec import SasRec, SasRecSettings
from recmodels.models.sequential.shared_softmax import shared_softmax_loss
from recmodels.models.sequential.transformer import DISTANCE_BIAS_GAIN, ByteDropout
from recmodels.models.sequential.windows import EventStream
from recmodels.recommender import FitContext
from recmodels.tasks import TASKS
from recmodels.tasks.list_losses import Negatives
from tests.recmodels.planted import fitted, quick_settings, write_planted_lists

CONTEXT = FitContext(0, torch.device("cpu"))
# Items 0 and 11 have no row.
LISTS = [[1, 2, 3, 4, 5, 6, 7, 8], [9, 3], [10], [5, 1, 9], [], [2, 10, 4, 7]]
N_ITEMS, WINDOW = 12, 5
# Each is an item, one of its attributes, and that attribute's weight.
ATTRIBUTES = [(11, 7, 1.0), (1, 7, 1.0), (2, 7, 0.5), (2, 9, -1.0), (5, 9, 1.0)]


def rows_of(lists):
    user = torch.tensor([user for user, items in enumerate(lists) for _ in items])
    item = torch.tensor([item for items in lists for item in items])
    return Interactions(torch.arange(len(user)), user, item, 1.0 + item % 3, torch.ones_like(user), user < 0)


def visitors(lists):
    offsets = torch.tensor([0, *map(len, lists)]).cumsum(0)
    items = torch.tensor([item for items in lists for item in items], dtype=torch.int64)
    return Histories(torch.full((len(lists),), UNKNOWN_USER), offsets, items)


def features_of(n_users, n_items, n_rows, tensors=None):
    return Features(TASKS["next-item"], n_users, n_items, n_rows, 1.0, 1.0, 1.0, tensors or {})


def random_model(lists=LISTS, **changes):
    """Return a model in float64 whose weights are all far from their initial values, and its training rows."""
    owner, attribute, weight = map(torch.tensor, zip(*ATTRIBUTES, strict=True))
    columns = {"_owner": owner, "": attribute, "_weight": weight, "_field": torch.ones_like(owner)}
    tensors = {f"item_attribute{name}": column for name, column in columns.items()}
    settings = SasRecSettings(**{"dimension": 8, "hidden": 6, "history": WINDOW, "dropout": 0} | changes)
    rows = rows_of(lists)
    torch.manual_seed(0)
    model = SasRec(features_of(len(lists), N_ITEMS, len(rows), tensors), settings).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.precompute(rows)
    return model, rows


def literal_embeddings(model, counts):
    table = dict(zip((7, 9), model.items.side_information["attributes"].table, strict=True))
    vectors = []
    for item, own in enumerate(model.items.ids.weight):
        terms = [weight * table[attribute] for owner, attribute, weight in ATTRIBUTES if owner == item]
        vectors.append(own * (counts[item] > 0) + sum(terms) / math.sqrt(max(len(terms), 1)))
    return torch.stack(vectors)


def literal_scores(model, history, lists=LISTS):
    counts = torch.bincount(rows_of(lists).item, minlength=N_ITEMS).double()
    if not history:
        return counts.log1p()
    embeddings, settings = literal_embeddings(model, counts), model.settings
    states, width = embeddings[history] * math.sqrt(settings.dimension), settings.dimension // settings.heads
    for block in model.transformer.blocks:
        projected = block.query_key_value(block.attention_norm(states))
        query, key, value = projected.view(len(history), 3, settings.heads, width).unbind(1)
        attended = []
        for step in range(len(history)):
            bias = DISTANCE_BIAS_GAIN * block.distance_bias[: step + 1].flip(0)
            attention = ((query[step] * key[: step + 1]).sum(2) / math.sqrt(width) + bias).softmax(0)
            attended.append((attention[:, :, None] * value[: step + 1]).sum(0).flatten())
        states = states + block.output(torch.stack(attended))
        states = states + block.contract(functional.gelu(block.expand(block.feed_forward_norm(states))))
    last = model.transformer.norm(states[-1]) / math.sqrt(settings.dimension)
    return functional.normalize(embeddings) @ last / settings.temperature + counts.log1p()


@pytest.mark.parametrize("events_per_group", [4, 4096])
def test_packed_histories_score_as_each_does_alone(monkeypatch, events_per_group):
    monkeypatch.setattr("recmodels.models.sequential.sasrec.EVENTS_PER_GROUP", events_per_group)
    model, _ = random_model()
    lists = [*LISTS, [0, 11, 0], [4], [6, 6]]
    expected = torch.stack([literal_scores(model, history[-WINDOW:]) for history in lists])
    torch.testing.assert_close(model.score_items(visitors(lists)), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(model.score_items(visitors([[]]))[0], literal_scores(model, []))
    assert model.score_items(visitors([])).shape == (0, N_ITEMS)


def literal_loss(loss, scores, target, allowed, drawn):
    """`drawn` are the negatives, each of which has the probability of a tenth."""
    if loss == "softmax":
        return scores[list({*allowed, target})].logsumexp(0) - scores[target]
    negatives = scores[[item for item in drawn if item in allowed and item != target]]
    if loss == "bpr":
        return -functional.logsigmoid(scores[target] - negatives).sum() / len(drawn)
    return (scores[target].exp() + negatives.exp().sum() / (len(drawn) / 10)).log() - scores[target]


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("loss", ["softmax", "sampled-softmax", "bpr"])
def test_a_batchs_loss_and_gradients_are_those_of_its_events_one_by_one(monkeypatch, loss, repeats):
    # The batch then has several tiles, and the last is not full.
    monkeypatch.setattr("recmodels.models.sequential.shared_softmax.LOGITS_PER_TILE", 0)
    monkeypatch.setattr("recmodels.models.sequential.shared_softmax.MIN_TILE_ROWS", 7)
    lists, drawn = [*LISTS, [3, 3, 6, 3]] if repeats else LISTS, [3, 1, 9, 3, 6, 10]
    model, rows = random_model(lists, loss=loss)
    negatives = Negatives(torch.tensor(drawn) - 1, torch.full((6,), math.log(0.1)))
    monkeypatch.setattr(model.sampler, "sample", lambda _: negatives)
    (batch,) = model.training_batches(rows)
    items, n_earlier, losses, weights = model.stream.items.tolist(), model.stream.n_earlier.tolist(), [], []
    for window in batch.tolist():
        for slot, position in enumerate(window):
            history, target = items[position - n_earlier[position] : position + 1], items[position + 1]
            assert any(whole[: len(history) + 1] == [*history, target] for whole in lists)
            allowed = [item for item in range(1, 11) if repeats or item not in history]
            losses.append(
                literal_loss(loss, literal_scores(model, history[-slot - 1 :], lists), target, allowed, drawn)
            )
            weights.append(1 + target % 3)
    expected = sum(weight * value for weight, value in zip(weights, losses, strict=True)) / sum(weights)
    actual, _ = model.training_loss(rows, batch)
    found = [(value, *torch.autograd.grad(value, list(model.parameters()))) for value in (actual, expected)]
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("n_candidates", [15, 16])
def test_the_shared_softmax_in_bfloat16_is_near_the_cross_entropy(n_candidates):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((6, 4), (n_candidates, 4), (6,))]
    (states, vectors, target_logits), offsets = inputs, torch.randn(n_candidates)
    masked = torch.tensor([0, 0, 5]), torch.tensor([3, 14, 0])
    logits = (states @ vectors.T + offsets).index_put(masked, torch.tensor(-math.inf))
    expected = -torch.cat([target_logits[:, None], logits], dim=1).log_softmax(dim=1)[:, 0].mean()
    with torch.autocast("cpu", torch.bfloat16):
        actual = shared_softmax_loss(states, vectors, offsets, target_logits, masked, None)
    found = [(value, *torch.autograd.grad(3 * value, inputs)) for value in (actual, expected)]
    torch.testing.assert_close(*found, atol=0.01, rtol=0.01)


def test_a_target_whose_probability_underflows_has_a_finite_loss_and_its_whole_gradient():
    target_logits, no_pairs = torch.tensor([-500.0], requires_grad=True), (torch.arange(0), torch.arange(0))
    loss = shared_softmax_loss(torch.ones(1, 2), torch.ones(3, 2), torch.zeros(3), target_logits, no_pairs, None)
    assert loss.isfinite()
    assert torch.autograd.grad(loss, target_logits)[0].tolist() == [-1]


def test_a_rare_repeat_is_not_masked_as_a_target(monkeypatch):
    monkeypatch.setattr("recmodels.models.sequential.sasrec.MAX_SHARE_OF_REPEATS", 0.5)
    model, rows = random_model([*LISTS, [3, 3]], loss="softmax")
    assert model.training_loss(rows, model.training_batches(rows)[0])[0] < 50


def test_a_state_depends_on_no_later_event_and_no_other_history():
    model, _ = random_model()
    inputs = torch.randn(5, 8, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(
        lambda x: model.transformer(x, torch.tensor([[7, 8, 0, 1, 2]])), inputs
    )
    expected = torch.block_diag(torch.ones(2, 2), torch.ones(3, 3)).tril()
    assert torch.equal(jacobian.abs().sum((1, 3)).sign().float(), expected)


def test_an_epoch_predicts_every_event_but_the_first_and_cuts_elsewhere_each_time():
    histories, cuts = visitors(LISTS), set()
    pairs = {pair for items in LISTS for pair in pairwise(items)}
    torch.manual_seed(0)
    for _ in range(10):
        stream = EventStream.draw(histories, shuffle=False)
        windows = stream.windows(WINDOW)
        assert windows.shape == (3, WINDOW)
        assert {tuple(stream.items[position : position + 2].tolist()) for position in windows.flatten()} == pairs
        cuts.add(frozenset(stream.items[windows[:, 0]].tolist()))
    assert len(cuts) > 3


def test_shuffling_keeps_each_event_with_its_user_and_weight():
    histories = visitors(LISTS)
    torch.manual_seed(0)
    stream = EventStream.draw(replace(histories, weights=histories.items / 2), shuffle=True)
    lists = [part.tolist() for part in stream.items.tensor_split((stream.n_earlier == 0).nonzero().flatten()[1:])]
    assert sorted(map(sorted, lists)) == sorted(sorted(items) for items in LISTS if items)
    assert LISTS[0] not in lists
    assert torch.equal(stream.weights, stream.items / 2)


def test_byte_dropout_drops_at_its_rate_in_every_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = ByteDropout(0.25), torch.ones(10_000, 8)
    dropped = dropout(ones)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean(0).tolist() == pytest.approx([1] * 8, abs=0.02)
    assert dropout.eval()(ones) is ones


def test_each_epoch_validates_its_own_weights_in_bfloat16_too(planted):
    dataset, model, log = fitted(planted["next-item"], "sasrec", epochs=3, attributes="none", precision="bfloat16")
    metrics = model.task.validate(model, dataset.splits["train"], dataset.splits["valid"])
    assert metrics == log["epochs"][log["best_epoch"] - 1]["valid"]
    assert log["epochs"][0]["valid"]["ndcg@10"] < metrics["ndcg@10"]


def test_an_item_without_rows_is_placed_by_its_attributes(tmp_path):
    def hold_out_an_item(tables):
        rows = tables["interactions.parquet"]
        rows["split"] = [
            "test" if item == 28 else split for item, split in zip(rows["item_idx"], rows["split"], strict=True)
        ]

    folder = write_planted_lists(tmp_path, "ranking", hold_out_an_item)
    dataset, model, _ = fitted(folder, "sasrec", epochs=8, dropout=0, vectors="none")
    scores, is_its_group = model.score_items(dataset.histories(["train"]))[:, 28], torch.arange(40) % 3 == 28 % 3
    assert scores[is_its_group].min() > scores[~is_its_group].max()
    _, model, _ = fitted(folder, "sasrec", epochs=1, attributes="none", vectors="none")
    assert not model.score_items(dataset.histories(["train"]))[:, 28].any()


@pytest.fixture(scope="module")
def described():
    """Return a model of three groups of items. Its vectors tell group 0 from the rest, and its terms 1 from 2.

    Item n is in group n % 3, and the items from 30 on have no training row. Each user keeps to one group.
    """
    generator, items = torch.Generator().manual_seed(0), torch.arange(33)
    lists = [(3 * torch.randperm(10, generator=generator)[:5] + user % 3).tolist() for user in range(60)]
    vectors = torch.stack([1.0 * (items % 3 == 0), torch.ones(33)], dim=1)
    tensors = {"item_vectors.tfidf": vectors, "item_term_owner": items, "item_term": (items % 3 == 1).long()}
    torch.manual_seed(0)
    features = features_of(60, 33, 300, tensors | {"item_term_weight": torch.ones(33)})
    model = SasRec(features, quick_settings("sasrec", epochs=20, dropout=0))
    model.fit(rows_of(lists), None, CONTEXT)
    return model


def test_vectors_and_terms_place_an_item_without_rows_among_those_of_its_kind(described):
    histories = visitors([[0, 3], [1, 4], [2, 5]])
    scores = described.score_items(histories).masked_fill(histories.to_dense(33), -math.inf).softmax(1)
    # Nine items of the group are unseen, so a fair share is a ninth.
    assert 0.04 < scores[:, 30:].diagonal().min() <= scores[:, 30:].max() < 0.2
    assert scores[:, 30:].fill_diagonal_(0).max() < 0.02


def test_a_new_item_scores_as_its_twin_without_rows_and_changes_no_other_score(described):
    tensors = {name: torch.cat([tensor, tensor[[31, 30]]]) for name, tensor in described.features.tensors.items()}
    features = replace(described.features, n_items=35, tensors=tensors | {"item_term_owner": torch.arange(35)})
    before = described.score_items(visitors([[0, 3], [1, 31], [30]]))
    extended = described.with_new_items(features)
    after = extended.score_items(visitors([[0, 3], [1, 33], [34]]))
    torch.testing.assert_close(after, torch.cat([before, before[:, [31, 30]]], dim=1))
    assert extended.score_pairs(torch.tensor([1, 1]), torch.tensor([31, 33])).diff().abs() < 1e-5
    assert torch.equal(described.score_items(visitors([[0, 3], [1, 31], [30]])), before)


def test_a_model_of_ids_alone_refuses_new_items():
    with pytest.raises(ModelError, match="ids alone"):
        SasRec(features_of(3, 4, 3), SasRecSettings()).with_new_items(features_of(3, 5, 3))


@pytest.mark.parametrize(
    ("valid_items", "count"),
    [([0] * 10 + [2] * 15, 4), ([0] * 10, 1), ([0] * 10 + [2] * 35, 8), ([2], 4)],
    ids=["as wanted as the rest", "unwanted", "in demand", "a split by item"],
)
def test_the_validation_rows_tell_how_popular_items_without_training_rows_are(valid_items, count):
    # Two items have four rows each, and three have none.
    train, features = rows_of([[0, 1]] * 4), features_of(4, 5, 8, {"item_vectors.own": torch.eye(5)})
    model, refit = (SasRec(features, SasRecSettings(dimension=4, epochs=1)) for _ in range(2))
    log = model.fit(train, rows_of([valid_items]), CONTEXT)
    refit.fit(train, None, replace(CONTEXT, first_fit=log))
    for one in (model, refit):
        assert one.score_items(visitors([[]]))[0].expm1().tolist() == pytest.approx([4, 4, count, count, count])


def test_continued_training_starts_from_the_fitted_weights_and_learns_new_items():
    old, new = [[1, 2, 3], [4, 5, 6]] * 10, [[7, 8, 9]] * 10
    torch.manual_seed(0)
    model = SasRec(features_of(30, N_ITEMS, 60), quick_settings("sasrec", epochs=15, dropout=0))
    model.fit(rows_of(old), None, CONTEXT)
    histories = visitors([[1], [4, 5], [7], [7, 8]])

    def best_unseen():
        return model.score_items(histories).masked_fill(histories.to_dense(N_ITEMS), -math.inf).argmax(1).tolist()

    assert best_unseen()[:2] == [2, 6]
    barely = copy.deepcopy(model)
    barely.settings = replace(model.settings, learning_rate=1e-9)
    barely.continue_training(rows_of(old), 1, CONTEXT)
    torch.testing.assert_close(barely.score_items(histories), model.score_items(histories))
    model.continue_training(rows_of(old + new), 20, CONTEXT)
    assert best_unseen() == [2, 6, 8, 9]


@pytest.mark.parametrize(("max_tokens", "events_by_epoch"), [(500, [200] * 3), (50, [50])])
def test_max_tokens_bounds_the_work(planted, monkeypatch, max_tokens, events_by_epoch):
    def recorded(model, train):
        batches = original(model, train)
        counts.append(sum(batch.numel() for batch in batches))
        return batches

    original, counts = SasRec.training_batches, []
    monkeypatch.setattr(SasRec, "training_batches", recorded)
    fitted(planted["next-item"], "sasrec", max_tokens=max_tokens, history=10)
    assert counts == events_by_epoch


def test_without_a_second_event_of_any_user_it_ranks_by_popularity():
    model = SasRec(features_of(3, 4, 3), SasRecSettings())
    log = model.fit(rows_of([[2], [2], [1]]), None, CONTEXT)
    assert model.score_items(visitors([[2]]))[0].exp().tolist() == pytest.approx([1, 2, 3, 1])
    refit = SasRec(features_of(3, 4, 5), SasRecSettings(epochs=2))
    assert refit.fit(rows_of([[2, 1], [2, 0], [1]]), None, replace(CONTEXT, first_fit=log))["best_epoch"] == 2


def test_the_defaults_follow_the_size_of_the_data_and_leave_given_values_alone():
    def adapted(*sizes, **given):
        settings = SasRecSettings(**given).adapted_to(features_of(*sizes))
        return settings.dimension, settings.history, settings.dropout, settings.batch_size, settings.negatives

    assert adapted(10, 20, 50) == (64, 16, 0.5, 64, 256)
    assert adapted(5000, 2000, 2_000_000) == (128, 64, 0.1, 1024, 256)
    assert adapted(500_000, 200_000, 2_000_000) == (64, 16, 0.5, 8192, 1024)
    assert adapted(10, 20, 50, dimension=8, history=3, dropout=0, batch_size=7) == (8, 3, 0, 7, 256)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": 3}, "train.heads=3 does not divide"),
        ({"memory_limit_gb": 1e-5}, r"would need .* GB.*\nSet train.loss=sampled-softmax"),
    ],
)
def test_impossible_settings_are_refused(planted, changes, message):
    settings = quick_settings("sasrec", **changes)
    dataset = load_dataset(planted["next-item"], settings)
    with pytest.raises(ModelError, match=message):
        SasRec(dataset.features, settings).fit(dataset.splits["train"], None, CONTEXT)
