"""The dataset folder is the contract between the pipeline, the models and outside tools."""

import hashlib

import polars as pl
import pyarrow.parquet as pq
import pytest

import recmill
from pipeline.store.artifact import FORMAT_VERSION
from recmodels.data.dataset_folder import DATASET_FORMAT_VERSION
from tests.made_up import manifest, table

ATTRIBUTES = "field:string value:string attribute_idx:int32 weight:float"
VECTOR = "vector:fixed_size_list<element:float>[32]"
SCHEMAS = {
    "item_columns": "item_id:large_string title:large_string genres:large_string year:int32 imdb_id:large_string",
    "interactions": "row_id:int64 user_idx:int32 item_idx:int32 split:string repeat:int32 "
    "label:int8 sampled:bool timestamp:int64",
    "seen": "user_idx:int32 item_idx:int32",
    "profile_tags": "user_id:string item_id:string tag:string timestamp:int64",
    "users": "user_idx:int32 user_id:string",
    "items": "item_idx:int32 item_id:string title:string imdb_id:string imdb_match:string",
    "user_attributes": f"user_idx:int32 {ATTRIBUTES}",
    "item_attributes": f"item_idx:int32 {ATTRIBUTES}",
    "embeddings/word2vec/tags": f"tag:string {VECTOR} oov:bool",
    "embeddings/bert/tags": f"tag:string {VECTOR}",
    **{
        f"embeddings/{encoder}/{side}s": f"{side}_idx:int32 {VECTOR} n_tags:int32"
        for encoder in ("word2vec", "bert")
        for side in ("user", "item")
    },
}


def test_the_files_and_their_schemas(demo):
    found = {
        str(path.relative_to(demo.path).with_suffix("")): " ".join(
            f"{field.name}:{str(field.type).replace(' ', '')}" for field in pq.read_schema(path)
        )
        for path in demo.path.rglob("*.parquet")
    }
    assert found == SCHEMAS
    assert manifest(demo)["format_version"] == FORMAT_VERSION == DATASET_FORMAT_VERSION


def test_the_manifest_describes_the_files_and_accounts_for_every_row(demo):
    described = manifest(demo)
    for name, file in described["files"].items():
        assert file["sha256"] == hashlib.sha256((demo.path / name).read_bytes()).hexdigest()
        read_file = pl.read_csv if name.endswith(".csv") else pl.read_parquet
        assert described["rows"][name] == read_file(demo.path / name).height
    observed = table(demo, "interactions").filter(sampled=False).height
    dropped, read = described["dropped"], described["read"]
    assert read["interactions"] == observed + sum(dropped["filter"].values())
    assert read["tags"] == table(demo, "profile_tags").height + sum(dropped["profiles"].values())
    assert described["imdb"]["by_match"] == {"links": 180, "title": 60}
    assert described["synthetic"]
    assert "train" not in described["recipe"]


def test_indexes_count_from_zero_and_an_attribute_has_one_number(demo):
    for name, column in (("users", "user_idx"), ("items", "item_idx"), ("interactions", "row_id")):
        assert table(demo, name)[column].to_list() == list(range(table(demo, name).height))
    attributes = {
        (side, *row)
        for side in ("user", "item")
        for row in table(demo, f"{side}_attributes").select("field", "value", "attribute_idx").rows()
    }
    assert sorted(attribute[-1] for attribute in attributes) == list(range(len(attributes)))
    assert {field for _, field, _, _ in attributes} == {"id", "genre", "year", "director", "cast"}


SMALL_GMCF = {"train.dimension": 32, "train.hidden": 32}


@pytest.mark.parametrize(("model", "settings"), [("gmcf", SMALL_GMCF), ("tag-mlp", {"train.embedding": "word2vec"})])
def test_models_learn_the_demos_planted_tastes(demo, demo_settings, model, settings):
    # Word2vec needs its default number of epochs to tell the themes apart.
    settings = demo_settings | settings | {"word2vec.epochs": 20, "train.catalogue_users": 0}
    result = recmill.train("demo", model=model, settings=settings, data_dir=demo.path.parents[2], device="cpu")
    assert result.metrics["test"]["auc"] > result.popularity["test"]["auc"] + 0.03
