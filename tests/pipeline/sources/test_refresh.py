"""A downloaded source is refreshed when it changes, and kept when a refresh fails."""

import dataclasses
import hashlib
import json

import pytest

import recmill
from pipeline.sources import catalog
from tests import made_up
from tests.made_up import built

pytestmark = pytest.mark.usefixtures("no_waiting")

ALWAYS = {"download.max_age_hours": 0}


@pytest.fixture
def prepare_remote(host, tmp_path):
    host.files["/interactions.csv"] = made_up.shop_csv().encode()

    def prepare(settings=None, path="/interactions.csv"):
        host.statuses.clear()
        return recmill.prepare("custom", source=host.url + path, settings=settings, data_dir=tmp_path / "data")

    return prepare


def test_a_source_is_checked_only_after_its_max_age(prepare_remote, host, tmp_path):
    prepare_remote()
    assert (built(prepare_remote()), host.statuses) == (set(), [])
    [receipt] = (tmp_path / "data/raw/.receipts").rglob("*.json")
    record = json.loads(receipt.read_text())
    receipt.write_text(json.dumps(record | {"asked": record["asked"] - 169 * 3600}))
    assert (built(prepare_remote({"download.max_age_hours": 170})), host.statuses) == (set(), [])
    assert (built(prepare_remote()), host.statuses) == (set(), [304])
    assert (built(prepare_remote()), host.statuses) == (set(), [])


def test_a_changed_source_is_downloaded_and_built(prepare_remote, host):
    prepare_remote()
    host.files["/interactions.csv"] = made_up.shop_csv(users=31).encode()
    assert made_up.table(prepare_remote(ALWAYS), "users").height == 31
    assert (built(prepare_remote(ALWAYS)), host.statuses) == (set(), [304])


def test_a_host_without_validators_sends_it_again_and_nothing_is_rebuilt(prepare_remote, host):
    host.sends_etag = False
    prepare_remote()
    assert (built(prepare_remote(ALWAYS)), host.statuses) == (set(), [200])


@pytest.mark.parametrize("faults", [[503] * 3, [404], ["cut", 503, 503], []])
def test_a_failed_refresh_goes_on_with_the_copy_and_says_so(prepare_remote, host, caplog, faults):
    first = prepare_remote()
    host.faults[:] = faults
    host.files["/interactions.csv"] = made_up.shop_csv(users=31).encode() if faults else b"<!DOCTYPE html>Sign in"
    assert prepare_remote(ALWAYS).path == first.path
    assert "so the verified copy is used" in caplog.text


def test_offline_makes_no_request(prepare_remote, host):
    with pytest.raises(recmill.RecmillError, match="Run without --offline"):
        prepare_remote({"download.offline": True})
    assert not host.requests
    prepare_remote()
    assert (built(prepare_remote(ALWAYS | {"download.offline": True})), host.statuses) == (set(), [])


def test_offline_does_not_ask_the_hub(tmp_path):
    settings = {"download.offline": True, "bert.enabled": True, "bert.model": "nobody/nothing"}
    with pytest.raises(recmill.RecmillError, match="nobody/nothing has not been downloaded"):
        made_up.prepare(tmp_path, made_up.CSV, settings)


def test_a_file_that_was_replaced_by_hand_is_left_alone(prepare_remote, host, tmp_path):
    prepare_remote()
    [copy] = (tmp_path / "data/raw/own").rglob("*.csv")
    copy.write_text(made_up.shop_csv(users=20))
    assert (made_up.table(prepare_remote(ALWAYS), "users").height, host.statuses) == (20, [])


def test_an_address_names_its_file_and_its_secrets_are_not_kept(prepare_remote, host, tmp_path, caplog):
    host.files["/export?token=hunter2"] = host.files["/interactions.csv"]
    with pytest.raises(recmill.RecmillError, match="after a #"):
        prepare_remote(path="/export?token=hunter2")
    with caplog.at_level("INFO", "recmill"):
        assert made_up.table(prepare_remote(path="/export?token=hunter2#ratings.csv"), "users").height == 30
    assert "hunter2" not in caplog.text + "".join(file.read_text() for file in tmp_path.rglob("*.json"))


@pytest.fixture
def latest_small(host, tmp_path, monkeypatch):
    """Serve synthetic files in place of ml-latest-small and IMDb."""

    def publish(users, crew):
        ratings = made_up.shop_csv(users).replace("\n", ",100\n").split("\n", 1)[1]
        files = made_up.CSV | {"ratings.csv": f"userId,movieId,rating,timestamp\n{ratings}"}
        if users != publish.users:
            host.files["/ml-latest-small.zip"] = made_up.write_zip(tmp_path / "a.zip", files).read_bytes()
        publish.users = users
        host.files |= {
            f"/imdb/{f.name}": f.read_bytes() for f in made_up.write_imdb(tmp_path / "i", crew=crew).iterdir()
        }

    def train():
        host.statuses.clear()
        settings = ALWAYS | {"download.mirror": host.url, "word2vec.enabled": False, "bert.enabled": False}
        settings |= {"labels.enabled": False, "filter.min_positives": 0, "train.epochs": 1}
        return recmill.train("ml-latest-small", model="fm", settings=settings, data_dir=tmp_path / "data")

    publish.users = None
    publish(30, [("tt0012345", "nm1")])
    release = catalog.RELEASES["ml-latest-small"]
    remote = dataclasses.replace(release.remote, sha256=hashlib.sha256(host.files["/ml-latest-small.zip"]).hexdigest())
    monkeypatch.setitem(catalog.RELEASES, "ml-latest-small", dataclasses.replace(release, remote=remote))
    return publish, train


def test_a_new_imdb_dump_retrains_only_if_it_changes_our_movies(latest_small):
    publish, train = latest_small
    train()
    publish(30, [("tt0012345", "nm1"), ("tt0099999", "nm2")])
    assert built(train()) - {"imdb-match"} == {"imdb-credits", "audit", "dataset", "model"}
    publish(30, [("tt0012345", "nm2")])
    assert built(train()) - {"imdb-match"} == {
        "imdb-credits",
        "attributes",
        "audit",
        "dataset",
        "train",
        "evaluate",
        "model",
    }


def test_a_replaced_release_must_match_its_publishers_md5(latest_small, host, caplog):
    publish, train = latest_small
    first = train()
    publish(31, [("tt0012345", "nm1")])
    host.files["/ml-latest-small.zip.md5"] = b"0" * 32
    assert made_up.table(train(), "users").equals(made_up.table(first, "users"))
    assert "not the pinned" in caplog.text
    md5 = hashlib.md5(host.files["/ml-latest-small.zip"]).hexdigest()
    host.files["/ml-latest-small.zip.md5"] = f"MD5 (ml-latest-small.zip) = {md5}\n".encode()
    assert made_up.table(train(), "users").height == 31
    assert not built(train())


def test_a_host_that_is_down_is_tried_for_one_file_only(latest_small, host):
    _, train = latest_small
    train()
    host.faults[:] = [503] * 20
    assert (built(train()), host.statuses) == (set(), [503] * 3)
