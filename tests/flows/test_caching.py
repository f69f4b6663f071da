import json
import shutil
import zipfile

import pytest

import recmill
from pipeline.config.recipe_file import setting_names
from pipeline.stages.generate.builder import write_synthetic
from pipeline.stages.split.stage import PERIOD_SETTINGS
from tests.command import recmill_command
from tests.made_up import assert_same_tables, built, manifest, table

MODEL_STAGES = {"train", "evaluate", "model"}
EMBEDDINGS = {"profiles", "word-vectors", "word2vec", "bert"}
FROM_SPLIT = {"split", "negatives", *EMBEDDINGS}
FROM_FILTER = {"filter", "attributes", *FROM_SPLIT}

# A new value for each setting, and the stages besides audit and dataset that it must rebuild.
CHANGES = {
    "seed": (1, FROM_SPLIT),
    "task": ("ratings", FROM_FILTER - {"negatives"}),
    "source.name": ("ml-20m", {"read"}),
    "source.encoding": ("latin-1", {"read", "imdb-match", "attributes"}),
    "source.bad_rows": ("skip", {"read"}),
    "source.quoting": ("backslash", {"read"}),
    "source.decimal": (".", {"read"}),
    "source.date_format": ("%s", {"read"}),
    "source.repeats": ("keep", {"read"}),
    "imdb.search": (True, {"imdb-search"}),
    "imdb.enabled": (False, {"attributes"}),
    "imdb.cast": (1, {"imdb-credits", "attributes"}),
    "labels.enabled": (False, FROM_FILTER - {"negatives"}),
    "labels.threshold": (4, FROM_FILTER),
    "filter.min_positives": (20, FROM_FILTER),
    "filter.min_rated": (40, FROM_FILTER),
    "filter.min_tagged": (4, FROM_FILTER),
    "filter.listed_items": (True, {"filter"}),
    "filter.min_item_rows": (10, FROM_FILTER),
    "filter.k_core": (5, FROM_FILTER),
    "split.folds": (3, {"split", "negatives"}),
    "split.fold": (1, {"split", "negatives"}),
    "negatives.sampling": ("popularity", FROM_SPLIT - {"split"}),
    "audit.min_rows": (1, set()),
    "split.kind": ("global-ratio", FROM_SPLIT),
    "split.valid": (0.1, FROM_SPLIT),
    "split.test": (0.1, FROM_SPLIT),
    "negatives.per_positive": (2, FROM_SPLIT - {"split"}),
    "negatives.pool": ("unrated", FROM_SPLIT - {"split"}),
    "negatives.avoid_held_out": (True, FROM_SPLIT - {"split"}),
    "oversample.enabled": (True, {"oversample"}),
    "attributes.year_bucket": (10, {"attributes"}),
    "word2vec.enabled": (False, set()),
    "word2vec.dimension": (8, {"word-vectors", "word2vec"}),
    "word2vec.epochs": (3, {"word-vectors", "word2vec"}),
    "bert.enabled": (False, set()),
    "bert.precision": ("bfloat16", {"bert"}),
    "bert.pooling": ("mean", {"bert"}),
}
# These are changed one after another, and each stays as it was set.
TEXT_CHANGES = {
    "text.enabled": (True, {"item-texts", "text", "tfidf"}),
    "text.columns": ("title,genres,tags", {"item-texts", "text", "tfidf"}),
    "text.precision": ("bfloat16", {"text"}),
    "tfidf.dimension": (4, {"tfidf"}),
    "tfidf.enabled": (False, set()),
}
WITHOUT_EFFECT = {
    "download.mirror": "http://127.0.0.1",
    "download.proxy": "http://127.0.0.1",
    "download.ca_bundle": "ca.pem",
    "download.offline": True,
    "download.max_age_hours": 1,
    "bert.batch_tokens": 64,
    "text.batch_tokens": 64,
    "train.epochs": 3,
}
TESTED_WITH_THEIR_STAGE = {
    "source.path",
    *(f"source.{name}" for name in ("interactions", "items", "users", "tags", "valid", "test", "layout")),
    *("source.missing", "source.where", *(f"split.{name}" for name in PERIOD_SETTINGS)),
    "imdb.path",
    "word2vec.vectors",
    "bert.model",
    "bert.revision",
    "text.model",
    "text.revision",
    "own_vectors.path",
    "profiles.exclude",
    "imdb.corrections",
    *(name for name in setting_names() if name.startswith(("columns.", "events.", "audit.", "latest."))),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory, demo_settings):
    """Small raw files, and a store with their dataset."""
    root = tmp_path_factory.mktemp("base")
    write_synthetic(root, n_users=40, n_films=100)
    with zipfile.ZipFile(root / "ml-synthetic.zip") as archive:
        archive.extractall(root)
    runner(root, demo_settings)()
    return root


def runner(root, demo_settings):
    def run(settings=None, model=None, dry=False):
        options = {
            "source": root / "ml-synthetic",
            "imdb": root / "imdb",
            "settings": demo_settings | (settings or {}),
            "data_dir": root / "data",
            "device": "cpu",
        }
        if dry:
            return {stage.name: stage for stage in recmill.dry_run("demo", model=model, **options).stages}
        return recmill.train("demo", model=model, **options) if model else recmill.prepare("demo", **options)

    return run


@pytest.fixture
def run(base, tmp_path, demo_settings):
    """Runs on a copy of the raw files and the store, which shows too that no path is in a key."""
    return runner(shutil.copytree(base, tmp_path, dirs_exist_ok=True), demo_settings)


def test_no_setting_is_left_out_of_these_tests():
    assert set(setting_names()) <= {*CHANGES, *TEXT_CHANGES, *WITHOUT_EFFECT, *TESTED_WITH_THEIR_STAGE}


@pytest.mark.parametrize("key", CHANGES)
def test_a_changed_setting_rebuilds_just_what_depends_on_it(run, key):
    value, stages = CHANGES[key]
    planned = run({key: value}, dry=True)
    assert built(run({key: value})) == {*stages, "audit", "dataset"}
    by_status = {status: {name for name in planned if planned[name].status == status} for status in ("build", "cached")}
    assert by_status["build"] <= {*stages, "audit", "dataset"}
    assert by_status["cached"].isdisjoint(stages)
    assert any(cause.startswith(f"{key} is ") for cause in planned["audit"].causes)
    if stages and key not in ("imdb.search", "imdb.enabled", "oversample.enabled"):
        first = next(name for name in planned if name in stages)
        assert any(cause.startswith(f"{key} is ") for cause in planned[first].causes)


def test_a_changed_text_setting_rebuilds_neither_the_split_nor_another_encoder(run, tiny_bert):
    settings = {"text.model": tiny_bert}
    for key, (value, stages) in TEXT_CHANGES.items():
        settings[key] = value
        assert any(cause.startswith(f"{key} is ") for cause in run(settings, dry=True)["audit"].causes)
        assert built(run(settings)) == {*stages, "audit", "dataset"}, key


def test_settings_that_shape_no_data_rebuild_nothing(run):
    assert built(run(WITHOUT_EFFECT)) == set()


def test_a_changed_byte_rebuilds_just_what_depends_on_it(run, tmp_path):
    movies = tmp_path / "ml-synthetic/movies.csv"
    movies.write_bytes(movies.read_bytes().replace(b"Drama", b"Dramb", 1))
    planned = run(dry=True)
    assert (planned["read"].causes, planned["filter"].status) == (["source has changed"], "may build")
    result = run()
    assert built(result) == {"read", "attributes", "audit", "dataset"}
    assert "Dramb" in table(result, "item_attributes")["value"]


def test_a_deleted_table_is_rebuilt_with_the_same_rows(run):
    first = run()
    rows = table(first, "interactions")
    (first.path / "interactions.parquet").unlink()
    assert run(dry=True)["dataset"].causes == ["its folder is missing or damaged"]
    again = run()
    assert built(again) == {"dataset"}
    assert table(again, "interactions").equals(rows)


def test_a_model_is_trained_again_only_for_what_it_reads(run, tmp_path):
    quick = {"train.epochs": 1, "train.dimension": 4}
    first = run(quick, "gmcf")
    assert built(first) == MODEL_STAGES
    assert run(quick | {"train.epochs": 2}, "gmcf", dry=True)["train"].causes == ["train.epochs is 2, and was 1"]
    assert built(run(quick | {"train.epochs": 2}, "gmcf")) == MODEL_STAGES
    assert built(run(quick | {"bert.pooling": "mean"}, "gmcf")) == {"bert", "audit", "dataset", "model"}
    from_folder = recmill.train(first.dataset, model="gmcf", settings=quick, data_dir=tmp_path / "data")
    assert (built(from_folder), from_folder.path, from_folder.metrics) == (set(), first.path, first.metrics)
    with pytest.raises(recmill.RecmillError, match="cannot change a finished dataset"):
        recmill.train(first.dataset, model="gmcf", settings={"split.test": 0.1}, data_dir=tmp_path / "data")


@pytest.mark.processes
def test_another_process_directory_thread_count_and_hash_seed_give_the_same_tables(demo, demo_settings, tmp_path):
    env = {"POLARS_MAX_THREADS": "7", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "1"}
    arguments = ("prepare", "demo", "--data-dir", tmp_path / "odd [name]*", "--no-prefect", "--json", "--device", "cpu")
    done = recmill_command(*arguments, settings=demo_settings, env=env)
    other = recmill.Prepared(path=tmp_path / json.loads(done.stdout)["path"], stages=[])
    assert manifest(other)["stages"] == manifest(demo)["stages"]
    assert_same_tables(other, demo)
