"""Adding items to a loaded model, and asking for similar ones."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import recmill
from flows.api.model import Model
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, ITEM_TERMS, PROFILE_TAGS
from recmodels.models.history_based import HistoryRecommender
from recmodels.settings import ItemVectorSettings
from tests.made_up import csv_text, flip_a_byte, write_folder

ITEMS = [
    {
        "item_id": f"i{item:02}",
        "title": f"{('good cat', 'bad dog')[item % 2]} tag{item:03} ({1990 + item % 4})",
        "about": f"a long and funny tale of tag{item % 5:03}",
        "colours": ("red|blue", "green")[item % 2],
        "price": 1.5 + item % 7,
    }
    for item in range(14)
]
TAGS = [(item["item_id"], tag) for at, item in enumerate(ITEMS) for tag in (("cat", "good"), ("dog",))[at % 2]]
VECTORS = np.random.default_rng(0).normal(size=(14, 3)).astype(np.float32)
# Nobody has chosen the last two items, and the table of new items has copies of them under other ids.
TWINS = [
    ITEMS[12] | {"item_id": "new12", "tags": "good|cat", "vector": VECTORS[12]},
    ITEMS[13] | {"item_id": "new13", "tags": "dog", "vector": VECTORS[13]},
]


class NearestSettings(ItemVectorSettings):
    def optional_tables(self):
        return (*super().optional_tables(), ITEM_ATTRIBUTES, ITEM_TERMS, PROFILE_TAGS)


class Nearest(HistoryRecommender):
    """Scores an item by the dot product of its TF-IDF vector with those of the history."""

    settings_class = NearestSettings

    def learn(self, histories, device):
        self.weights = {"none": torch.zeros(1)}

    def score_items(self, histories):
        vectors = self.features.item_vectors["tfidf"]
        return histories.to_dense(len(vectors)).float() @ vectors @ vectors.T

    def with_new_items(self, features):
        return Nearest(features, self.settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_bert):
    root = tmp_path_factory.mktemp("new-items")
    pairs = [(f"u{user}", f"i{item:02}") for user in range(8) for item in range(user % 2, 12, 2)]
    files = {
        "interactions.csv": csv_text("user_id,item_id", pairs),
        "items.csv": pl.DataFrame(ITEMS).write_csv(),
        "tags.csv": csv_text("item_id,tag", TAGS),
    }
    pl.DataFrame({"item_id": pl.DataFrame(ITEMS)["item_id"], "vector": VECTORS}).write_parquet(root / "own.parquet")
    settings = {"task": "ranking", "own_vectors.path": str(root / "own.parquet"), "attributes.year_bucket": 2}
    settings |= {"text.enabled": True, "text.model": str(tiny_bert), "text.columns": "title,about,colours,price,tags"}
    settings |= {"bert.enabled": True, "bert.model": str(tiny_bert), "bert.precision": "float32"}
    settings |= {"word2vec.enabled": True, "word2vec.vectors": "train", "word2vec.epochs": 1}
    source = write_folder(root / "s", files)
    return recmill.train("custom", model=Nearest, source=source, settings=settings, data_dir=root)


@pytest.fixture
def model(trained) -> Model:
    return recmill.load_model(trained, trust_code=True)


def features_of(model, item):
    """Return all that the model's tensors say of an item, except its id."""
    serving = model._loaded.serving
    tensors, index = serving.recommender.features.tensors, int(serving.indexes("item", [item]))
    found = {name: vectors[index].tolist() for name, vectors in serving.recommender.features.item_vectors.items()}
    for name in ("item_attribute", "item_attribute_weight", "item_attribute_field"):
        found[name] = tensors[name][(tensors["item_attribute_owner"] == index) & (tensors["item_attribute_field"] > 0)]
    for name in ("item_term", "item_term_weight"):
        found[name] = tensors[name][tensors["item_term_owner"] == index]
    found["tags"] = tensors["tagging_tag"][tensors["tagging_item"] == index].sort().values
    return {name: np.asarray(values) for name, values in found.items()}


def test_an_added_item_has_the_features_and_scores_of_one_that_was_in_the_catalogue(model, caplog):
    # They come in two calls, and the second must keep the first.
    assert model.add_items(TWINS[:1]) + model.add_items(TWINS[1:]) == ["new12", "new13"]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    for number in (12, 13):
        added, listed = features_of(model, f"new{number}"), features_of(model, f"i{number}")
        assert {"text", "tfidf", "own", "bert", "word2vec"} < listed.keys()
        for name, values in listed.items():
            assert np.any(values) or name == "tags", name
            assert added[name] == pytest.approx(values, abs=1e-5), name
    assert model.score(["u0", "u0"], ["new12", "new13"]) == pytest.approx(model.score(["u0", "u0"], ["i12", "i13"]))


def test_added_items_serve_every_kind_of_request(model, trained):
    model.add_items(TWINS)
    assert model.recommend("u1", only=["new12", "new13", "i12"], exclude=["i12"])["item_id"][0] == "new13"
    assert model.recommend_for_history(["new12"], top=1)["item_id"][0] == "i12"
    assert "new13" in model.recommend_new_user(tags=["dog"], top=8)["item_id"]
    assert set(model.similar(text="tag013", encoder="tfidf")["item_id"]) == {"i13", "new13"}
    for encoder in (None, "text", "tfidf", "own"):
        assert model.similar(item="new13", encoder=encoder, top=1)["item_id"][0] == "i13"
    with pytest.raises(recmill.RecmillError, match="no item 'new12'"):
        recmill.load_model(trained, trust_code=True).score(["u0"], ["new12"])


@pytest.mark.parametrize("form", ["csv", "polars", "arrow"])
def test_a_table_may_come_in_any_form(model, tmp_path, form):
    rows = pl.DataFrame([ITEMS[12] | {"item_id": item, "price": price} for item, price in ((7, 3.75), (8, 900.0))])
    (tmp_path / "new.csv").write_text(rows.write_csv(separator=";", decimal_comma=True), encoding="utf-8-sig")
    table = {"csv": tmp_path / "new.csv", "polars": rows, "arrow": rows.to_arrow()}[form]
    assert model.add_items(table) == ["7", "8"]
    # The dataset's highest price is 7.5, and stays the unit and the limit. All other attributes weigh 1.
    assert [set(features_of(model, item)["item_attribute_weight"]) for item in "78"] == [{0.5, 1}, {1}]


def test_what_cannot_be_used_is_reported(cli, trained, tmp_path):
    rows = "item_id,title,colours,weight\ni00,x,red,1\na,first,red,1\na,cat,pink|mauve|red,1\nb,,,1\n"
    new = write_folder(tmp_path, {"new.csv": rows}) / "new.csv"
    status, out, err = cli("recommend", trained.path, "--history", "i00", "--new-items", new, "--trust-code", "-k", 99)
    assert (status, "first" in out, " a " in out, " b " in out) == (0, False, True, True)
    for warning in (
        "lack these columns of the dataset's items: 'about', 'price', 'vector'",
        "no use for these columns of the new items: 'weight'",
        "1 rows of the new items repeat an id",
        "already has 1 of the 3 new items, such as 'i00'",
        "does not know 2 of the new items' attribute values, such as 'colours=mauve'",
        "1 of the new items have no title, such as 'b'",
        "can read nothing of 1 of the 2 new items, such as 'b'",
    ):
        assert warning in err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"item_id": "a", "name": "cat"}], "No new item in the table has any text"),
        ([{"title": "cat"}], "the table has no column item_id"),
        ([{"item_id": "a", "price": "cheap"}], "row 1: price 'cheap' is not a number.\n"),
        ([{"item_id": "a", "vector": [1.0]}], "have 1 numbers, and the dataset's have 3"),
        (["a"], "not a table"),
        (7, "not a table"),
        ("absent.csv", "There is no file"),
    ],
)
def test_a_failed_call_leaves_the_model_as_it_was(model, table, message):
    with pytest.raises(recmill.RecmillError, match=message):
        model.add_items(table)
    assert model.add_items([]) == model.add_items(ITEMS) == []
    assert model.recommend("u0", top=99, include_seen=True).height == len(ITEMS)


def test_everyones_lists_follow_the_content_of_the_file(ok, trained, tmp_path):
    def lists(title):
        new = write_folder(tmp_path, {"new.csv": f"item_id,title\nnew,{title}\n"}) / "new.csv"
        result = ok("recommend", trained.path, "--all", "--new-items", new, "--trust-code", "--no-prefect", "--json")
        return result["stages"][0]["status"], pl.read_parquet(result["path"]).filter(item_id="new"), result["path"]

    (_, cat, _), (_, dog, path), (status, _, _) = lists("good cat"), lists("bad dog"), lists("bad dog")
    assert (cat["score"][0] > dog["score"][0], cat["user_id"][0], status) == (True, "u0", "cached")
    flip_a_byte(Path(path))
    ok("verify", "--repair")
    assert pl.read_parquet(path).filter(item_id="new").equals(dog)


def test_a_moved_encoder_is_named(cli, ok, trained, tmp_path, tiny_bert):
    copy = shutil.copytree(trained.dataset, tmp_path / "copy")
    assert "--text-model" in cli("similar", copy, "--text", "cat")[2]
    assert ok("similar", copy, "--text", "cat", "--text-model", tiny_bert) == ok(
        "similar", trained.dataset, "--text", "cat"
    )


def test_a_dataset_finds_items_by_the_best_vectors_that_it_has(cli, ok, trained):
    dataset = recmill.open_dataset(trained.dataset)
    status, _, err = cli("similar", dataset.path, "--item", "i03")
    assert (status, "the dataset's text vectors" in err) == (0, True)
    own_text = dataset.polars("item_texts")["text"][3]
    for encoder in ("text", "tfidf"):
        nearest = recmill.similar(dataset, text=own_text, encoder=encoder, top=1)
        assert nearest.select("item_id", "cosine").row(0) == ("i03", pytest.approx(1, abs=1e-5))
    assert "cannot encode text by own" in cli("similar", dataset.path, "--text", "cat", "--embedding", "own")[2]
    assert ok("similar", trained.path, "--tag", "cat") == ok("similar", dataset.path, "--tag", "cat")
    [row] = ok("similar", trained.path, "--item", "i03", "-k", 1, "--trust-code", "--json")["neighbours"]
    assert (int(row["item_id"][1:]) % 2, row["by"]) == (1, "the model's scores after this item")


def test_a_model_finds_items_by_its_vectors_or_else_by_the_words_of_a_dataset_without_any(tmp_path):
    pairs = [(user, item) for user in range(20) for item in range(user % 2, 12, 2)]
    titles = [(item, f"{('red', 'red', 'blue')[item % 3]} n{item}") for item in range(12)] + [(12, "blue"), (13, "")]
    files = {"interactions.csv": csv_text("user_id,item_id", pairs), "items.csv": csv_text("item_id,title", titles)}
    options = {"source": write_folder(tmp_path / "s", files), "data_dir": tmp_path}
    trained = recmill.train("custom", model="ials", settings={"task": "ranking", "train.dimension": 2}, **options)
    by_model = recmill.similar(trained, item=2, top=5)
    assert (set(by_model["item_id"]), by_model["by"][0]) == ({"0", "4", "6", "8", "10"}, "the model's item vectors")
    # The model has no vector for an item without events.
    cold = recmill.similar(trained, item=12)
    assert (set(cold["item_id"]), "TF-IDF" in cold["by"][0]) == ({"2", "5", "8", "11"}, True)
    assert recmill.similar(trained.dataset, text="N7")["item_id"].to_list() == ["7"]
    for query, message in [
        ({"item": 13}, "shares no word"),
        ({"text": "green"}, "No item has a word"),
        ({}, "not clear"),
    ]:
        with pytest.raises(recmill.RecmillError, match=message):
            recmill.similar(trained.dataset, **query)
    with pytest.raises(recmill.RecmillError, match="cannot add new ones"):
        recmill.load_model(trained).add_items([{"item_id": "a", "title": "red"}])


def test_items_that_are_only_ids_are_compared_by_their_users(tmp_path):
    pairs = [(user, item) for item, users in {"a": "1234", "b": "1", "c": "2345", "d": "56"}.items() for user in users]
    source = write_folder(tmp_path / "s", {"interactions.csv": csv_text("user_id,item_id", pairs)})
    dataset = recmill.prepare("custom", source=source, settings={"task": "ranking", "split.kind": "global-ratio"})
    assert recmill.similar(dataset, item="a").select("item_id", "cosine").rows() == [("c", 3 / 4), ("b", 1 / 2)]


def test_a_built_in_model_offers_a_new_item_to_those_who_like_its_kind(tmp_path):
    rng, kinds = np.random.default_rng(0), ("cat", "dog")
    rows = [(user, item) for user in range(60) for item in rng.permutation(40)[:20] if item % 2 == user % 2]
    files = {
        "interactions.csv": csv_text("user_id,item_id", rows),
        "items.csv": csv_text("item_id,title", [(item, f"{kinds[item % 2]} n{item}") for item in range(40)]),
    }
    source, settings = write_folder(tmp_path / "s", files), {"task": "ranking", "tfidf.enabled": True}
    model = recmill.load_model(recmill.train("custom", model="content", source=source, settings=settings))
    assert model.similar(item=0)["by"][0] == "the model's item vectors"
    new = model.add_items([{"item_id": kind, "title": f"a new {kind}"} for kind in kinds])
    assert [model.recommend(user, only=new)["item_id"][0] for user in range(6)] == [*kinds] * 3
    assert [int(item) % 2 for item in model.similar(item="dog", top=3)["item_id"]] == [1] * 3
