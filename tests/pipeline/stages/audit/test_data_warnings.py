"""Doubtful data passes the audit with a warning, which the manifest, the command and the data card all show."""

import json
import shutil

import numpy as np
import pytest

from flows.report.data_card import data_card
from pipeline.sources.catalog import RELEASES, terms_of_use
from pipeline.stages.audit.data_warnings import usual_range
from recmill import RecmillError
from tests.made_up import csv_text, manifest, prepare_own, shop_csv, with_ids
from tests.pipeline.stages.interactions import rng

SHOP = {"interactions.csv": shop_csv()}


def warnings(tmp_path, text, settings=None):
    return manifest(prepare_own(tmp_path, {"interactions.csv": text}, settings))["audit"]["warnings"]


@pytest.mark.parametrize("settings", [{}, {"task": "labels"}, {"negatives.avoid_held_out": True}])
def test_sound_data_has_no_warning(tmp_path, settings):
    described = manifest(prepare_own(tmp_path, SHOP, settings))
    assert described["audit"]["warnings"] == []
    assert "Warnings" not in data_card(described)


@pytest.mark.parametrize("as_released", [False, True])
def test_the_papers_leak_is_named_and_fails_nothing(cli, tmp_path, as_released):
    result = prepare_own(tmp_path, SHOP, {"task": "labels", "negatives.avoid_held_out": True})
    folder, described = shutil.copytree(result.path, tmp_path / "copy"), manifest(result)
    assert described["negatives"]["avoid_held_out"] is True
    if as_released:
        for part in (described["negatives"], described["recipe"]["negatives"]):
            del part["avoid_held_out"]
        del described["audit"]["warnings"]
        (folder / "manifest.json").write_text(json.dumps(described))
    status, _, err = cli("audit", folder)
    assert (status, "Warning: The training negatives were drawn to avoid the held-out positives" in err) == (0, True)
    [_, (warning, remedy)] = data_card(described)["Warnings"]
    assert ("leaks" in warning, "negatives.avoid_held_out=false" in remedy) == (True, True)


def test_equal_ratings_get_a_remedy_that_works(tmp_path):
    text = csv_text("user,item,rating", [(user, user + step, 1) for user in range(9) for step in range(5)])
    [warning] = warnings(tmp_path, text)
    assert warning.startswith("Every rating is the same, 1,")
    assert warning.endswith("--set task=labels --set labels.threshold=0.")
    rows = with_ids(prepare_own(tmp_path, {}, {"task": "labels", "labels.threshold": 0}))
    assert rows["label"].sum() == 45


def test_the_farthest_rating_is_named(tmp_path):
    [warning] = warnings(tmp_path, shop_csv(extra=[("ann", "hat", 45), ("bo", "coat", -999)]))
    assert warning.startswith("The rating -999 of user 'bo' for item 'coat' lies far outside the rest")
    assert "from 1 to 5" in warning
    assert "farthest of 2" in warning


def test_a_rating_too_large_to_train_on_is_a_bad_row(tmp_path):
    text = shop_csv(extra=[("ann", "hat", "1e30")])
    with pytest.raises(RecmillError, match=r"interactions\.csv, line 302: rating '1e30' is not a number from -1e"):
        warnings(tmp_path, text)
    assert warnings(tmp_path, text, {"source.bad_rows": "skip"}) == []


@pytest.mark.parametrize(
    ("ratings", "outlier"),
    [
        (np.repeat(np.arange(0.5, 5.5, 0.5), 100), 45),
        ([0] * 9_700 + [5, 7, 8, 9, 10] * 60, 99),
        (rng().uniform(-10, 10, 1000), 99),
        ([1] + [4.5, 5] * 100, -99),
        ([0] * 999 + [1], 1000),
        ([-1] * 2 + [1] * 998, 1000),
        (np.ceil(rng().lognormal(2, 1.5, 10_000)), 2**31),
    ],
    ids=["stars", "mostly implicit", "signed", "generous", "rare ones", "thumbs", "play counts"],
)
def test_a_usual_scale_has_no_outlier_until_one_is_added(ratings, outlier):
    for extra in ([], [outlier]):
        values, counts = np.unique(np.array([*ratings, *extra], np.float64), return_counts=True)
        assert usual_range(values, counts) == (min(ratings), max(ratings))


def test_one_row_for_each_user_gets_a_remedy_that_works(tmp_path):
    text = csv_text("user,item,rating", [(user, user % 4, user % 5) for user in range(30)])
    [warning] = warnings(tmp_path, text, {"split.valid": 0.45})
    assert "no valid or test rows, because no user has more than one row" in warning
    assert warning.endswith("--set split.kind=global-ratio.")
    assert warnings(tmp_path, text, {"split.kind": "global-ratio"}) == []


def test_other_empty_splits_get_their_own_remedies(tmp_path):
    assert warnings(tmp_path, shop_csv(), {"split.valid": 0.01})[0].endswith("or a larger split.valid.")
    assert "split.kind=given-test" in warnings(tmp_path, "user,item,rating,split\na,x,1,train\na,y,2,test\n")[0]


def test_the_card_compares_the_profiles_of_warm_and_cold_items(tmp_path):
    files = {
        "interactions.csv": "user,item,rating,split\na,x,1,train\nb,x,2,train\na,y,3,valid\nb,y,4,test\n",
        # Both items have three tags, and only c has not rated them.
        "tags.csv": csv_text("user,item,tag", [(user, item, user) for user in "abc" for item in "xy"]),
    }
    result = prepare_own(tmp_path, files, {"word2vec.enabled": True, "word2vec.vectors": "train"})
    _, warm, cold = data_card(manifest(result))["Tag profiles of warm and cold items"]
    assert (warm[1], cold[1]) == ("3.0", "1.0")


@pytest.mark.parametrize("name", [*RELEASES, "added-elsewhere"])
def test_only_movielens_has_grouplens_terms(name):
    recipe = {"source": {"name": name}, "imdb": {"enabled": False}, "word2vec": {"enabled": False}}
    assert ("GroupLens" in terms_of_use(recipe)[name]) == name.startswith("ml-")
