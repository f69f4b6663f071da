"""On random targets every model scores at chance, under every kind of split. Anything else is a leak."""

import math
from functools import cache
from typing import get_args

import numpy as np
import polars as pl
import pytest

from pipeline.stages.split.stage import SplitKind
from recmodels.data.dataset import load_dataset
from recmodels.data.dataset_folder import read_manifest
from recmodels.evaluation.lists import measure_lists
from recmodels.registry import settings_for
from recmodels.serving.ranking import predict_pairs
from tests.made_up import prepare_own
from tests.recmodels.planted import fit, models_for

# With so few rows for each user and item, one leaked row shows in its user's and its item's mean.
N_USERS, N_ITEMS, ROWS_PER_USER = 300, 600, 4
# A few large steps are enough to learn such means, and keep several hundred fits quick.
TRAINING = {"epochs": 1, "batch_size": 120, "learning_rate": 0.05, "shrinkage": 0, "averaging": 0, "folds": 2}
TRAINING |= {"dimension": 16, "hidden": 16, "layers": 1, "rounds": 1, "history": 2, "dropout": 0}
TRAINING |= {"embedding": "word2vec", "precision": "float32"}
# Without shrinkage, a tag model's dot product would learn these few rows by heart and overlook a leak in the tags.
TRAINING |= {"dot_product": False}
RECIPE = {"word2vec.enabled": True, "word2vec.vectors": "train", "word2vec.dimension": 4, "word2vec.epochs": 1}
RECIPE |= {"split.valid": 0.2, "split.test": 0.3, "split.folds": 3}
# In standard errors. Chance exceeds it once in 16,000 fits.
LIMIT = 4.0


def random_log(target):
    rng = np.random.default_rng(0)
    user = np.arange(N_USERS).repeat(ROWS_PER_USER)
    item = np.concatenate([rng.choice(N_ITEMS, ROWS_PER_USER, replace=False) for _ in range(N_USERS)])
    values = rng.integers(0, 2, len(user)) if target == "label" else rng.integers(1, 6, len(user))
    return pl.DataFrame({"user_id": user, "item_id": item, target: values, "timestamp": 1 + rng.permutation(len(user))})


def verdicts(log, target):
    """Tag each pair with its own target, so that a held-out tag in a profile is a leak too."""
    tag = pl.when(pl.col(target) > pl.col(target).mean()).then(pl.lit("loved")).otherwise(pl.lit("hated"))
    return log.select("user_id", "item_id", "timestamp", tag=tag)


def prepare(tmp_path, log, tags, kind, **settings):
    if kind in ("auto", "given-test"):
        names = ["train", "valid" if kind == "auto" else "train", "test"]
        log = log.with_columns(split=np.random.default_rng(1).choice(names, len(log), p=[0.6, 0.1, 0.3]))
    files = {"interactions.parquet": log, "tags.parquet": tags}
    for side, count in (("user", N_USERS), ("item", N_ITEMS)):
        files[f"{side}s.parquet"] = pl.DataFrame(
            {f"{side}_id": range(count), "group": [f"g{n % 7}" for n in range(count)]}
        )
    return prepare_own(tmp_path, files, RECIPE | {"split.kind": kind} | settings).path


@cache
def quick_settings(name):
    return settings_for(name, TRAINING)


def models_off_chance(folder, models):
    """Return the z-score of each model whose test predictions correlate with the targets, in either direction."""
    datasets, found = {}, {}
    for name in models:
        settings = quick_settings(name)
        tables = (settings.required_tables(), settings.optional_tables())
        if tables not in datasets:
            datasets[tables] = load_dataset(folder, settings)
        model, _ = fit(datasets[tables], name, settings)
        test = datasets[tables].splits["test"]
        assert len(test) >= N_USERS - 20
        predictions = predict_pairs(model, test.user, test.item)
        # Some models give all cold items the same score.
        correlation = np.corrcoef(predictions, test.target)[0, 1] if np.ptp(predictions) else 0
        # Between independent variables, its standard error is 1 / sqrt(n).
        if not abs(z_score := correlation * math.sqrt(len(test))) < LIMIT:
            found[name] = z_score
    return found


@pytest.mark.parametrize("kind", get_args(SplitKind))
@pytest.mark.parametrize("target", ["label", "rating"])
def test_every_model_scores_at_chance_on_random_targets(tmp_path, target, kind):
    log = random_log(target)
    # A split's leak shows in these two, as the last tests prove. A model's own leak shows under either target, so the
    # other models take the two in turn, and each still meets every kind of split and both targets.
    turn = get_args(SplitKind).index(kind) + (target == "rating")
    models = dict.fromkeys(["mf", "tag-gcn", *models_for(f"{target}s")[turn % 2 :: 2]])
    assert models_off_chance(prepare(tmp_path, log, verdicts(log, target), kind), models) == {}


@pytest.mark.parametrize(("task", "kind"), [("ranking", "user-ratio"), ("next-item", "leave-last-out")])
def test_no_model_finds_random_items_more_often_than_chance(tmp_path, task, kind):
    log = random_log("label")
    folder = prepare(tmp_path, log.drop("label"), verdicts(log, "label"), kind, task=task)
    manifest, too_good = read_manifest(folder), {}
    for name in models_for(task):
        settings = settings_for(name, TRAINING, manifest["files"], task)
        dataset = load_dataset(folder, settings)
        model, _ = fit(dataset, name, settings)
        # A third of the users keeps the pair models quick.
        test = dataset.splits["test"].select(dataset.splits["test"].user < N_USERS // 3)
        found = measure_lists(model, dataset.histories(["train", "valid"]), test.histories(dataset.features))
        chance = 20 / N_ITEMS
        if found["recall@20"] > chance + LIMIT * math.sqrt(chance / len(test.user.unique())):
            too_good[name] = found["recall@20"]
    assert too_good == {}


def test_the_check_catches_events_that_were_logged_twice(tmp_path):
    log = random_log("label")
    twice = pl.concat([log, log.with_columns(pl.col("timestamp") + 1)])
    folder = prepare(tmp_path, twice, verdicts(log, "label"), "global-ratio")
    models = {"popularity", "biases", "mf", "deepfm", "autorec", "hinsage", "hybrid"}
    assert models_off_chance(folder, models).keys() == models


def test_the_check_catches_held_out_ratings_in_the_tags(tmp_path):
    log = random_log("rating")
    # Under another user's name, the tags of held-out pairs reach the items' profiles.
    tags = verdicts(log, "rating").with_columns(pl.col("user_id") + N_USERS)
    folder = prepare(tmp_path, log, pl.concat([verdicts(log, "rating"), tags]), "cold-items")
    assert models_off_chance(folder, ["hybrid", "tag-gcn", "mf"]).keys() == {"hybrid", "tag-gcn"}
