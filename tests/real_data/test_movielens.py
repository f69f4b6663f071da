import numpy as np
import polars as pl
import pytest
from huggingface_hub import snapshot_download

import recmill
from tests import made_up
from tests.made_up import manifest, table
from tests.real_data.archives import judged, member
from tests.tiny_bert import plain_cls

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def prepare(data, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("real")

    def prepare(recipe, archive, settings=None):
        settings = {"word2vec.vectors": data / "googlenews-8k.bin.gz", "bert.enabled": False} | (settings or {})
        return recmill.prepare(recipe, source=data / archive, imdb=data / "imdb", settings=settings, data_dir=data_dir)

    return prepare


def test_ml_1m_has_the_users_and_rows_of_gmcfs_table_1(prepare, data):
    result = prepare("ml-1m-gmcf", "ml-1m.zip")
    rows = made_up.with_ids(result)
    assert (rows["user_id"].n_unique(), rows.height) == (5_950, 1_149_238)
    assert rows.select("user_id", "item_id").n_unique() == rows.height
    assert len(manifest(result)["audit"]["warnings"]) == 1
    assert rows.group_by("user_id", "split").agg(pl.col("label").mean())["label"].unique().to_list() == [0.5]

    lines = (line.split("::") for line in member(data / "ml-1m.zip", "ml-1m/ratings.dat").decode().splitlines())
    liked = {(user, movie) for user, movie, rating, _ in lines if int(rating) > 3}
    assert all(
        ((user, item) in liked) == label for user, item, label in rows.select("user_id", "item_id", "label").rows()
    )


def test_ml_1m_titles_are_matched_as_ml_25m_links_them(prepare, data):
    result = prepare("ml-1m-gmcf", "ml-1m.zip")
    findable, matched = judged(data, result, "imdb-match")
    assert findable.mean() >= 0.97
    assert matched.mean() >= 0.99


def test_the_ml_20m_slice_under_the_tag_protocol(prepare):
    result = prepare("ml-20m-tags", "ml-20m-slice.zip")
    rows = made_up.with_ids(result)
    assert (rows["user_id"].n_unique(), rows.height) == (242, 103_879)
    assert manifest(result)["splits"] == {"train": 84_142, "valid": 9_349, "test": 10_388}
    [warning] = manifest(result)["audit"]["warnings"]
    assert warning.startswith("The filter left out 160,626 of 264,505 rows")
    assert (
        table(result, "profile_tags")
        .join(rows.filter(pl.col("split") != "train"), on=["user_id", "item_id"])
        .is_empty()
    )
    assert np.isfinite(table(result, "embeddings/word2vec/items")["vector"].to_numpy()).all()


@pytest.mark.parametrize(("kind", "gain"), [("global-ratio", 0.025), ("cold-items", 0.04)])
def test_the_hybrid_is_well_ahead_of_mf_on_the_ml_20m_slice(prepare, tmp_path, kind, gain):
    dataset = prepare("ml-20m-tags", "ml-20m-slice.zip", {"split.kind": kind}).path
    mf, hybrid = (
        recmill.train(dataset, model=model, settings={"train.catalogue_users": 0}, data_dir=tmp_path).metrics["valid"]
        for model in ("mf", "hybrid")
    )
    assert hybrid["rmse"] < (1 - gain) * mf["rmse"]


def test_cold_items_of_the_ml_20m_slice_have_thinner_profiles(prepare):
    figures = manifest(prepare("ml-20m-tags", "ml-20m-slice.zip", {"split.kind": "cold-items"}))["audit"]["figures"]
    assert figures["tags_per_cold_item"] < 0.5 * figures["tags_per_warm_item"]


def test_ml_latest_small_is_read_whole(prepare):
    described = manifest(prepare("ml-latest-small", "ml-latest-small.zip"))
    read = described["read"]
    assert (read["interactions"], read["items"], read["tags"]) == (100_836, 9_742, 3_683)
    assert described["imdb"]["coverage"] == 1


def test_every_tag_of_ml_10m_is_read(data, tmp_path):
    files = {name: member(data / "ml-10m-no-ratings.zip", f"ml-10M100K/{name}") for name in ("movies.dat", "tags.dat")}
    described = manifest(made_up.prepare(tmp_path, files | {"ratings.dat": "1::1::4::1\n"}, recipe="ml-10m-tags"))
    assert described["read"]["tags"] + described["dropped"]["read"]["tags_empty"] == 95_580


def test_bert_base_uncased_equals_plain_transformers(data, tmp_path):
    tags = pl.read_csv(member(data / "ml-latest-small.zip", "ml-latest-small/tags.csv"))["tag"].unique().sort()
    tags = tags.gather_every(50).to_list()
    files = made_up.CSV | {
        "tags.csv": pl.DataFrame({"userId": 1, "movieId": 1, "tag": tags, "timestamp": 1}).write_csv()
    }
    result = made_up.prepare(tmp_path, files, {"bert.enabled": True, "bert.precision": "float32"})
    folder = snapshot_download("bert-base-uncased", allow_patterns="config.json")
    *of_tags, of_profile = plain_cls(folder, [*tags, " [SEP] ".join(tags)])
    np.testing.assert_allclose(table(result, "embeddings/bert/tags")["vector"].to_numpy(), of_tags, atol=1e-4, rtol=0)
    np.testing.assert_allclose(table(result, "embeddings/bert/users")["vector"][0], of_profile, atol=1e-4, rtol=0)

    rounded = made_up.prepare(tmp_path, files, {"bert.enabled": True, "bert.precision": "bfloat16"})
    vectors = table(rounded, "embeddings/bert/tags")["vector"].to_numpy()
    cosines = (vectors * of_tags).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(of_tags, axis=1)
    assert cosines.min() >= 0.999
