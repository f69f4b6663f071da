import json
import shutil

import pytest

from recmill import RecmillError
from tests import made_up
from tests.made_up import manifest, prepare_own
from tests.pipeline.stages.imdb.movies import film

FILES = {
    # User c and item z are cold. User a has no item left for a test negative, and the last line is bad.
    "interactions.csv": "user,item,split\na,x,train\na,y,valid\na,z,test\nb,y,train\nc,x,test\nc,,test\n",
    "items.csv": "item,title\nx,Found (1990)\ny,Lost (1990)\nz,Gone (1990)\n",
    "tags.csv": "user,item,tag\nd,z,cat\nd,x,zzqx\n",
    "vectors.txt": "1 2\ncat 3 4\n",
}
STATISTICS = {
    "min_rows": 5,
    "max_bad_rows": 1 / 6,
    "max_cold_users": 1 / 2,
    "max_cold_items": 1 / 3,
    "max_shortfall": 1 / 5,
    "min_imdb_coverage": 1 / 3,
    "max_oov_rate": 1 / 2,
}


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    root = tmp_path_factory.mktemp("figures")
    settings = {
        "source.bad_rows": "skip",
        "imdb.enabled": True,
        "imdb.path": made_up.write_imdb(root / "imdb", [film(1, "Found", 1990)]),
        "word2vec.enabled": True,
        "word2vec.vectors": root / "source/vectors.txt",
    }
    return lambda bounds: prepare_own(
        root, FILES, settings | {f"audit.{name}": bound for name, bound in bounds.items()}
    )


def test_the_statistics_are_reported_and_a_bound_that_is_just_met_passes(prepare):
    counts = {
        "bad_row_count": 1,
        "cold_user_count": 1,
        "cold_item_count": 1,
        "cold_items_with_tags": 1,
        "tags_per_warm_item": 0.5,
        "tags_per_cold_item": 1,
        "shortfall_count": 1,
    }
    assert (
        manifest(prepare(STATISTICS))["audit"]["figures"]
        == {name[4:]: value for name, value in STATISTICS.items()} | counts
    )


@pytest.mark.parametrize("name", STATISTICS)
def test_a_broken_bound_stops_the_run(prepare, name):
    bound = STATISTICS[name] + (1 if name == "min_rows" else 0.01 if name.startswith("min") else -0.01)
    with pytest.raises(RecmillError, match=rf"The audit failed: {name[4:]} is .* breaks audit\.{name}="):
        prepare({name: bound})


@pytest.mark.parametrize("name", ["min_imdb_coverage", "max_oov_rate"])
def test_a_bound_that_could_never_fail_is_refused(tmp_path, name):
    with pytest.raises(RecmillError, match="has nothing to check"):
        prepare_own(tmp_path, FILES, {f"audit.{name}": 0.5})


def test_the_command(cli, prepare, tmp_path):
    folder = shutil.copytree(prepare({}).path, tmp_path / "copy")
    status, out, _ = cli("audit", folder)
    assert (status, "FAILED" in out, "imdb_coverage" in out) == (0, False, True)
    status, out, _ = cli("audit", folder, "--set", "audit.max_oov_rate=0.1", "--json")
    assert (status, json.loads(out)["checks"]["within_bounds"]) == (
        1,
        ["oov_rate is 0.5, which breaks audit.max_oov_rate=0.1"],
    )
    (folder / "imdb_unmatched.csv").write_text("")
    status, out, _ = cli("audit", folder)
    assert (status, "imdb_unmatched.csv has changed" in out) == (1, True)

    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/manifest.json").write_text('{"format_version": 99}')
    for arguments, message in (
        ([tmp_path], "is not a dataset folder"),
        ([tmp_path / "newer"], "Upgrade recmill"),
        ([folder, "--set", "seed=1"], "Only audit.*"),
        ([folder, "--set", "audit.max_oov_rate=high"], "cannot be 'high'"),
    ):
        status, out, err = cli("audit", *arguments)
        assert (status, out, message in err) == (2, "", True)
