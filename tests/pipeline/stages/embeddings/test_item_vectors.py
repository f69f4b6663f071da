"""Item texts, the encoders of items, and further texts, through whole runs on made-up tables."""

import re
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import create_model

import recmill
from pipeline.config.recipe import Recipe
from pipeline.sources.tables.item_vectors import read_item_vectors
from pipeline.stages import encoders
from pipeline.stages.embeddings.item_encoder import find_encoders
from pipeline.stages.embeddings.new_texts import compose_texts, embed_texts, weigh_terms
from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
from pipeline.stages.plan import dataset_stages
from pipeline.store.artifact import open_artifact
from pipeline.store.store import Store, map_stages
from recmill import RecmillError
from tests.made_up import built, csv_text, manifest, prepare_own, table, write_folder
from tests.tiny_bert import save_sentence_encoder

STORY = "A good dog " + "and a bad cat " * 10 + "meet."
ITEMS = pl.DataFrame(
    {
        "item_id": [1, 2, 3, 4],
        "Name": ["Good dog", "Cat!", None, "Good dog"],
        "genres": ["war|funny", "funny", None, None],
        "price": [2.5, 3.0, None, None],
        "story": [STORY, "It  is\r\nabout a funny cat", "NA", None],
        "notes": [["two", "paragraphs"], None, None, None],
    }
)
ROWS = [(user, item, "test" if user == 9 else "train") for user in (1, 2, 3, 9) for item in (1, 2)]
TAGS = [(1, 1, "bad"), (2, 1, "cat"), (3, 1, "Cat"), (9, 1, "leaked")]
FILES = {
    "interactions.csv": csv_text("user,item,split", [*ROWS, (1, 3, "valid")]),
    "items.parquet": ITEMS,
    "tags.csv": csv_text("user,item,tag", TAGS),
    "own.pq": pl.DataFrame({"item_id": [4, 7, 1], "vector": [[4.0, 0.5], [7.0, 7.0], [1.0, -1.0]]}),
}
TEXTS = [
    f"Good dog. funny, war. 2.5. cat, bad. two paragraphs. {STORY}",
    "Cat! funny. 3. It is about a funny cat",
    None,
    "Good dog",
]


def vectors(result, encoder):
    return table(result, f"embeddings/{encoder}/items")["vector"].to_numpy()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("texts")


@pytest.fixture(scope="module")
def model(root, tiny_bert):
    return save_sentence_encoder(tiny_bert, root / "model", overall={"prompts": {"query": "cat: ", "passage": "dog: "}})


@pytest.fixture(scope="module")
def run(root, model):
    settings = {"task": "ranking", "columns.ignore": "notes", "text.enabled": True, "text.model": model}
    settings |= {"text.columns": ["name", "genre", "price", "tags", "notes", "story"]}
    return lambda changes: prepare_own(root, FILES, settings | changes)


@pytest.fixture(scope="module")
def dataset(run, root):
    return run({"own_vectors.path": root / "source/own.pq"})


def test_any_columns_make_the_text_without_the_tags_of_held_out_pairs(dataset):
    assert table(dataset, "item_texts")["text"].to_list() == TEXTS
    assert "notes" not in table(dataset, "item_attributes")["field"]


def test_each_item_has_its_texts_vector_or_zeros(dataset, model):
    encoder = SentenceEncoder(model, "cpu")
    expected = encoder.encode(encoder.tokenize([text for text in TEXTS if text]))
    np.testing.assert_allclose(vectors(dataset, "text"), np.insert(expected, 2, 0, axis=0), atol=1e-5)
    for name in ("text", "tfidf"):
        assert table(dataset, f"embeddings/{name}/items")["n_tags"].to_list() == [1, 1, 0, 1]


def test_own_vectors_follow_the_items_and_missing_ones_are_reported(dataset):
    assert vectors(dataset, "own").tolist() == [[1, -1], [0, 0], [0, 0], [4, 0.5]]
    warnings = "".join(manifest(dataset)["audit"]["warnings"])
    assert "no vector for 2 of the 4 items, such as '2'" in warnings
    assert "1 of the 4 items have no text" in warnings


def test_no_path_of_this_machine_is_in_the_manifest(dataset, root):
    assert root.name not in (dataset.path / "manifest.json").read_text()


def test_another_column_encodes_only_new_texts_and_keeps_the_cost_of_the_cached_ones(dataset, run):
    result = run({"text.columns": "name,notes", "tfidf.enabled": False})
    # The texts no longer have tags, so the source is read without them.
    assert built(result) == {"read", "item-texts", "text", "audit", "dataset"}
    report = manifest(result)["encoders"]["text"]
    assert (report["texts"], report["texts_encoded"]) == (3, 2)
    shutil.rmtree(result.path.parents[1] / "text" / manifest(result)["stages"]["text"])
    shutil.rmtree(result.path)
    again = manifest(run({"text.columns": "name,notes", "tfidf.enabled": False}))["encoders"]["text"]
    assert again["texts_encoded"] == 0
    assert again["seconds"] == report["seconds"] > 0


def test_items_without_new_text_do_not_load_the_encoder(dataset, run, root, monkeypatch):
    ITEMS.with_columns(item_id=pl.Series([1, 2, 4, 3])).write_parquet(root / "swapped.parquet")
    monkeypatch.delattr(SentenceEncoder, "__init__")
    result = run({"source.items": str(root / "swapped.parquet"), "tfidf.enabled": False})
    assert "text" in built(result)
    assert (vectors(result, "text") == vectors(dataset, "text")[[0, 1, 3, 2]]).all()
    assert manifest(result)["encoders"]["text"] == manifest(dataset)["encoders"]["text"] | {"texts_encoded": 0}


@pytest.mark.parametrize("column", ["title", "plot"])
def test_an_unknown_column_is_an_error_that_lists_the_known_ones(run, column):
    known = "'genres', 'item_id', 'name', 'notes', 'price', 'story', 'tags'"
    with pytest.raises(RecmillError, match=f"names '{column}', which no item has.\nThe columns are {known}"):
        run({"text.columns": f"notes,{column}"})


def test_new_items_are_composed_and_encoded_as_the_datasets_own(dataset):
    artifact = open_artifact(dataset.path)
    new = ITEMS.with_columns(tags=pl.Series(["bad|cat|Cat", None, "", None]), story=pl.col("story").replace("NA", None))
    assert compose_texts(artifact, new) == TEXTS
    assert compose_texts(artifact, pl.DataFrame({"Genre": [["war", "funny"], []]})) == ["funny, war", None]
    for encoder in ("text", "tfidf"):
        found = embed_texts(artifact, encoder, TEXTS, as_queries=False)
        np.testing.assert_allclose(found, vectors(dataset, encoder), atol=1e-5)
    assert not np.allclose(embed_texts(artifact, "text", TEXTS, as_queries=True), vectors(dataset, "text"), atol=1e-3)
    np.testing.assert_array_equal(
        weigh_terms(artifact, TEXTS), table(dataset, "embeddings/tfidf/item_terms").to_numpy().T
    )


def test_a_copied_dataset_needs_the_very_folder_of_its_encoder(dataset, model, tmp_path):
    artifact = open_artifact(shutil.copytree(dataset.path, tmp_path / "a/b/dataset"))
    copy = shutil.copytree(model, tmp_path / "model")
    with pytest.raises(RecmillError, match="cannot be found"):
        embed_texts(artifact, "text", ["cat"], as_queries=True)
    assert embed_texts(artifact, "text", ["cat"], as_queries=True, folder=copy).shape == (1, 32)
    (copy / "1_Pooling/config.json").write_text('{"pooling_mode": "max"}')
    with pytest.raises(RecmillError, match="does not hold the encoder"):
        embed_texts(artifact, "text", ["cat"], as_queries=True, folder=copy)


def test_a_hub_model_comes_with_its_modules_and_bert_warns_of_their_pooling(run, model, tmp_path, monkeypatch, caplog):
    hub = write_folder(shutil.copytree(model, tmp_path / "hub"), {"onnx/config.json": "{}"})
    snapshot, asked = tmp_path / ("c0ffee" * 6), []

    def download(_, revision, allow_patterns, ignore_patterns, **__):
        asked.append(revision)
        names = [file.relative_to(hub).as_posix() for file in hub.rglob("*.*")]
        names = [name for name in names if any(fnmatch(name, pattern) for pattern in allow_patterns)]
        return write_folder(snapshot, {n: (hub / n).read_bytes() for n in names if not fnmatch(n, ignore_patterns)})

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    settings = {
        "text.model": "someone/model",
        "text.revision": "v2",
        "bert.enabled": True,
        "bert.model": "someone/model",
    }
    result = run(settings)
    assert "v2" in asked
    assert [folder.name for folder in snapshot.iterdir() if folder.is_dir()] == ["1_Pooling"]
    found = embed_texts(open_artifact(result.path), "text", TEXTS, as_queries=False)
    np.testing.assert_allclose(found, vectors(result, "text"), atol=1e-5)
    assert asked[-1] == snapshot.name
    caplog.clear()
    assert built(run(settings)) == set()
    assert "bert.model was trained for mean pooling" in caplog.text


def test_shards_leave_the_stage_nothing_to_encode(model, tmp_path):
    settings = {"enabled": True, "model": str(model), "columns": ["story"]}
    source = {"name": "custom", "path": write_folder(tmp_path / "source", FILES)}
    *earlier, stage = dataset_stages(Recipe(source=source, text=settings, tfidf={"enabled": False}), tmp_path)[:-2]
    store = Store(tmp_path / "store")
    outcomes = map_stages(earlier, store.ensure)
    for number in range(2):
        store.build_shard(stage, outcomes, number, 2)
    report = store.ensure(stage, outcomes).artifact.manifest["encoders"]["text"]
    assert (report["texts"], report["texts_encoded"]) == (2, 0)


def test_exports_and_the_starter_recipe_have_the_new_vectors(dataset, root, tmp_path):
    out = recmill.export(dataset, format="lenskit", out=tmp_path / "lenskit")
    assert {"own", "text", "tfidf"} <= set(pl.read_parquet(out / "items.parquet").columns)
    out = recmill.export(dataset, format="recbole", out=tmp_path / "recbole")
    assert next(out.glob("*/*.item_own")).read_text().splitlines()[1] == "0\t1.0 -1.0"
    recmill.init(root / "source", out=tmp_path / "recipe.toml", settings={"columns.title": "Name"})
    assert 'enabled = false\ncolumns = ["Name", "story"]' in (tmp_path / "recipe.toml").read_text()


def test_the_manuals_encoder_needs_only_its_file(tmp_path, monkeypatch, request):
    page = (Path(__file__).parents[4] / "docs/embeddings.md").read_text()
    write_folder(tmp_path, {"letters.py": re.findall(r"(?s)## Adding an encoder.*?```python\n(.*?)```", page)[0]})
    monkeypatch.setattr(encoders, "__path__", [*encoders.__path__, str(tmp_path)])
    request.addfinalizer(lambda: (find_encoders.cache_clear(), sys.modules.pop(f"{encoders.__name__}.letters")))
    find_encoders.cache_clear()
    # This process made its Recipe before the file was there.
    letters = find_encoders()["letters"]
    recipe = create_model("Recipe", __base__=Recipe, letters=(letters, letters()))
    monkeypatch.setattr("pipeline.config.recipe_file.Recipe", recipe)
    result = prepare_own(tmp_path, FILES, {"letters.enabled": True, "letters.alphabet": "oa", "text.columns": "name"})
    assert vectors(result, "letters").tolist() == [[3, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float16, 2), pl.List(pl.Int8)])
@pytest.mark.parametrize("ids", [[2, 1, 3], [2.0, 1.0, 3.0], [" 2", "1", "3"]])
def test_own_vectors_of_any_type(tmp_path, ids, dtype):
    pl.DataFrame({"itemId": ids, "vector": pl.Series([[1, 2], [3, 4], None]).cast(dtype)}).write_parquet(
        tmp_path / "v.pq"
    )
    found, _ = read_item_vectors(tmp_path / "v.pq", pl.Series(["1", "2", "3"]))
    assert found.tolist() == [[3, 4], [1, 2], [0, 0]]


def test_own_vectors_as_arrow_tensors(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2.0], [3.0, 4.0]]))
    pq.write_table(pa.table({"item_id": [2, 1], "vector": tensors}), tmp_path / "v.pq")
    assert read_item_vectors(tmp_path / "v.pq", pl.Series(["1", "2"]))[0].tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"item_id": [1, 2], "vector": [[1.0], [1.0, 2.0]]}, "item '2' has 2 numbers, and the first has 1"),
        ({"item_id": [1, 2], "vector": [[1.0], [float("nan")]]}, "item '2' has a number that is null, NaN"),
        ({"item_id": [1, 2], "vector": [[1e300], [None]]}, "item '1' has a number"),
        ({"item_id": [1, 1], "vector": [[1.0], [2.0]]}, "more than one row for the item '1'"),
        ({"item_id": [1, None], "vector": [[1.0], [2.0]]}, "row 2: item_id '' is not an id"),
        ({"item_id": [8], "vector": [[1.0]]}, "none of its ids, such as '8', is like '1'"),
        ({"item_id": [1], "vector": ["[1.0]"]}, "of type String"),
        ({"item_id": [1], "embedding": [[1.0]]}, "has the columns item_id, embedding"),
        ({"item_id": [], "vector": []}, "has no rows"),
        ("item_id,vector\n", "not Parquet"),
    ],
)
def test_bad_own_vectors_are_an_error(tmp_path, content, message):
    write_folder(tmp_path, {"v.parquet": content if isinstance(content, str) else pl.DataFrame(content)})
    with pytest.raises(RecmillError, match=message):
        read_item_vectors(tmp_path / "v.parquet", pl.Series(["1", "2"]))
