import numpy as np
import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.errors import ModelError
from recmodels.evaluation.held_out import measure_rows
from recmodels.models.tags.embeddings import NEIGHBOUR_NORMS, NEIGHBOUR_WIDTH, whiten
from recmodels.models.tags.trsdl import latest_tags
from recmodels.registry import settings_for
from recmodels.serving.ranking import predict_pairs
from tests.recmodels.planted import N_ITEMS, N_USERS, build_model, fitted, quick_settings, write_planted

TAG_MODELS = ["tag-mlp", "tag-autoencoder", "tag-gnn", "tag-gcn"]


@pytest.mark.parametrize("task", ["labels", "ratings"])
def test_edges_are_training_ratings_or_training_positives(planted, task):
    dataset, model, _ = fitted(planted[task], "tag-gcn", epochs=1)
    train = dataset.splits["train"]
    edges = {
        (u, N_USERS + i)
        for u, i, target in zip(train.user.tolist(), train.item.tolist(), train.target, strict=True)
        if target
    }
    sampled = {
        tuple(sorted((node, other))) for node, row in enumerate(model.scoring_neighbours.tolist()) for other in row
    }
    assert sampled <= edges
    assert len(sampled) > 0.9 * len(edges)


def test_the_convolutional_aggregator_is_equation_10(planted):
    _, model, _ = fitted(planted["ratings"], "tag-gcn", epochs=1, neighbours=3, preset="tag-paper")
    layer, own, neighbours = model.layers[0], torch.rand(1, 16), torch.rand(3, 16)
    found = layer(own, neighbours.mean(dim=0), torch.tensor([[True]]), None)
    torch.testing.assert_close(found, layer.linear((own + neighbours.sum(dim=0)) / 4).tanh())


def test_a_residual_layer_adds_to_a_nodes_own_state(planted):
    settings = quick_settings("tag-gcn", neighbours=3)
    layer = build_model("tag-gcn", load_dataset(planted["ratings"], settings).features, settings).layers[0]
    own, mean = torch.rand(2, 1, 16)
    found = layer(own, mean, torch.tensor([[True]]), None)
    torch.testing.assert_close(found, own + layer.aggregator.linear((own + 3 * mean) / 4).tanh())


@pytest.mark.parametrize("name", TAG_MODELS)
def test_the_papers_form_has_none_of_the_additions(planted, name):
    settings = settings_for(name, {"preset": "tag-paper"})
    model = build_model(name, load_dataset(planted["ratings"], settings).features, settings)
    embeddings = model.profiles if hasattr(model, "profiles") else model.inputs
    assert {key: weight.shape for key, weight in embeddings.item.state_dict().items()} == {
        "projection.weight": (100, 6),
        "projection.bias": (100,),
    }
    assert settings.legacy_values().items() <= vars(settings).items()


def test_the_tag_papers_preset_leaves_its_baselines_alone():
    assert settings_for("trsdl", {"preset": "tag-paper"}) == settings_for("trsdl", {})


@pytest.mark.parametrize("name", TAG_MODELS)
def test_an_item_without_ratings_is_rated_by_its_tags(tmp_path, name):
    def hold_out_items(tables):
        rows = tables["interactions.parquet"]
        rows["split"] = np.where(rows["item_idx"] >= 24, "test", np.where(rows["split"] == "valid", "valid", "train"))

    dataset, model, _ = fitted(write_planted(tmp_path, "ratings", hold_out_items), name, epochs=6)
    test = dataset.splits["test"]
    assert measure_rows(model, test)["rmse"] < 0.65 * test.target.std()
    before = model.score_pairs(test.user, test.item)
    (model.profiles if hasattr(model, "profiles") else model.inputs).item.ids.weight.data[24:] = 100
    assert torch.equal(model.score_pairs(test.user, test.item), before)


@pytest.mark.parametrize("ids", [True, False])
def test_only_ids_tell_apart_items_with_the_same_tags(tmp_path, ids):
    def remove_tags(tables):
        items = tables["embeddings/bert/items.parquet"]
        items["vector"] = items["vector"].take(np.zeros(N_ITEMS, int))
        items["n_tags"] = np.zeros(N_ITEMS, int)

    folder = write_planted(tmp_path, "ratings", remove_tags)
    dataset, model, _ = fitted(folder, "tag-mlp", epochs=8, ids=ids, neighbour_profiles=False)
    test = dataset.splits["test"]
    share = measure_rows(model, test)["rmse"] / test.target.std()
    assert share < 0.5 if ids else share > 0.95


def test_neighbour_profiles_are_means_over_the_training_rows_whatever_their_labels(planted):
    dataset, model, _ = fitted(planted["labels"], "tag-mlp", epochs=1)
    train, users, items = dataset.splits["train"], model.profiles.user, model.profiles.item
    rated = torch.zeros(N_USERS, N_ITEMS).index_put_((train.user, train.item), torch.ones(len(train)))
    for side, own, other, matrix in (("user", users, items, rated), ("item", items, users, rated.T)):
        means = matrix @ other.vectors / matrix.sum(dim=1, keepdim=True)
        expected = NEIGHBOUR_NORMS[side] * whiten(means, NEIGHBOUR_WIDTH)
        torch.testing.assert_close(own.neighbours.means, expected, atol=1e-3, rtol=0)


def test_a_list_model_reads_no_neighbour_profiles_since_they_would_give_its_positives_away(planted):
    settings = quick_settings("tag-mlp", "ranking", neighbour_profiles=True)
    model = build_model("tag-mlp", load_dataset(planted["ranking"], settings).features, settings)
    assert model.profiles.user.neighbours is model.profiles.item.neighbours is None


def test_the_autoencoder_reads_the_training_ratings_and_no_others(planted):
    dataset, model, _ = fitted(planted["ratings"], "tag-autoencoder", epochs=1)
    train, ratings = dataset.splits["train"], model.ratings
    dense = torch.zeros(N_USERS, N_ITEMS).index_put_((train.user, train.item), train.target - train.target.mean())
    expected = dense * ratings.scale @ ratings.encoder.weight + ratings.encoder_bias
    torch.testing.assert_close(ratings.encode(torch.arange(N_USERS)), expected)


@pytest.mark.parametrize(
    ("name", "points_per_star", "setting", "default"),
    [
        ("tag-autoencoder", 1, "auto", 2.5),
        ("autorec", 1, "auto", 3),
        ("autorec", 20, "auto", 60),
        ("autorec", 20, 45, 45),
    ],
)
def test_an_autoencoder_gives_its_default_where_nothing_was_observed(tmp_path, name, points_per_star, setting, default):
    def hold_out_whole(tables):
        rows = tables["interactions.parquet"]
        rows["rating"] = np.float32(points_per_star * (2 + rows["row_id"] % 4))
        rows["split"][(rows["user_idx"] == 5) | (rows["item_idx"] == 5)] = "test"

    _, model, _ = fitted(write_planted(tmp_path, "ratings", hold_out_whole), name, epochs=1, default_rating=setting)
    *cold, warm = predict_pairs(model, torch.tensor([5, 4, 4]), torch.tensor([4, 5, 4]))
    assert cold == [default, default] != [warm, warm]


def test_a_default_rating_that_is_no_number_is_refused():
    with pytest.raises(ModelError, match="Give a number, auto or none"):
        settings_for("autorec", {"default_rating": "nan"})


@pytest.mark.parametrize(
    ("name", "encoders", "given", "expected"),
    [
        ("tag-gnn", ["word2vec"], {}, "word2vec"),
        ("tag-autoencoder", ["word2vec", "bert"], {}, "bert"),
        ("tag-mlp", ["word2vec"], {"embedding": "bert"}, "bert"),
        ("trsdl", ["bert"], {}, "bert"),
        ("trsdl", ["word2vec", "bert"], {}, "word2vec"),
        ("gmcf", ["word2vec"], {}, "none"),
    ],
)
def test_a_tag_model_defaults_to_the_encoder_that_the_dataset_has(name, encoders, given, expected):
    tables = [f"embeddings/{encoder}/{table}.parquet" for encoder in encoders for table in ("users", "items", "tags")]
    assert settings_for(name, given, tables).embedding == expected


def test_trsdl_reads_a_users_latest_tags_in_order_of_time(tmp_path):
    def retag(tables):
        tables["profile_tags.parquet"] = {
            "user_id": ["user2", "user2", "dropped", "user2", "user1", "user2"],
            "item_id": ["item1", "dropped", "item1", "item1", "item1", "item1"],
            "tag": ["tag0", "tag1", "tag0", "tag2", "tag1", "tag0"],
            "timestamp": [30, 10, 99, 20, 5, None],
        }

    features = load_dataset(write_planted(tmp_path, "ratings", retag), quick_settings("trsdl")).features
    np.testing.assert_array_equal(latest_tags(features, 3)[:3], [[-1, -1, -1], [-1, -1, 1], [1, 2, 0]])
