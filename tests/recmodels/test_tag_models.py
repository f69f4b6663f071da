import numpy as np
import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.errors import ModelError
from recmodels.models.tags.trsdl import latest_tags
from recmodels.registry import settings_for
from recmodels.serving.ranking import predict_pairs
from tests.recmodels.planted import N_ITEMS, N_USERS, fitted, quick_settings, write_planted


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
    _, model, _ = fitted(planted["ratings"], "tag-gcn", epochs=1, neighbours=3)
    layer, own, neighbours = model.layers[0], torch.rand(1, 16), torch.rand(3, 16)
    found = layer(own, neighbours.mean(dim=0), torch.tensor([[True]]), None)
    torch.testing.assert_close(found, layer.linear((own + neighbours.sum(dim=0)) / 4).tanh())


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
    with pytest.raises(ModelError, match="Give a number, or auto"):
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
