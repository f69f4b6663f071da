"""A night reads only its new partitions, and gives what a fresh read of all of them gives."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from pipeline.config.recipe_file import load_recipe
from pipeline.sources.tables import part_reader
from pipeline.stages.plan import dataset_stages
from pipeline.store import hashing
from pipeline.store.gc import collect_garbage
from pipeline.store.store import Store
from pipeline.store.verification import Verifier
from recmill import RecmillError
from tests.made_up import raw_tables, write_folder

SETTINGS = {"task": "ranking", "source.bad_rows": "skip", "source.where": "shop <> 'x'"}
DAYS = {
    "dt=2024-03-01/0.csv": "user,item,seen,shop,note\nb,7,2024-03-01 10:00:00.5,a,hi\n,7,,a,\nc,8,,x,\na,8,,a,\n",
    "dt=2024-03-02/0.csv": "",
    "dt=2024-03-03/0.parquet": pl.DataFrame({"item": [7, 9], "user": ["d", "a"], "shop": "a", "new": 1}),
}
NEW_DAY = {"dt=2024-03-04/0.csv": "user,item,seen,shop\ne,10,2024-03-04 08:00,a\n"}


@pytest.fixture
def opened(monkeypatch):
    """The members that have been opened as tables."""
    members, open_part = set(), part_reader.open_part

    def spy(part, *arguments):
        members.add(part.member.removeprefix("interactions/"))
        return open_part(part, *arguments)

    monkeypatch.setattr(part_reader, "open_part", spy)
    return members


def night(tmp_path, days, settings=None, store="store"):
    source = write_folder(tmp_path / "source", {f"interactions/{name}": rows for name, rows in days.items()})
    recipe = load_recipe("custom", {"source.path": source, **SETTINGS, **(settings or {})})
    return Store(tmp_path / store).ensure(dataset_stages(recipe, tmp_path)[0], {}).artifact


def entries(tmp_path):
    return set(tmp_path.glob("store/.cache/read/*/*"))


def test_a_night_opens_only_the_new_part_and_gives_the_same_files_counts_and_warnings(tmp_path, opened, caplog):
    night(tmp_path, DAYS)
    opened.clear()
    caplog.clear()
    nightly = night(tmp_path, NEW_DAY)
    assert opened == set(NEW_DAY)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    caplog.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(part_reader.PartReader, "_cached", lambda reader, part, request, read: read())
        fresh = night(tmp_path, {}, store="other")
    for section in ("key", "files", "rows", "read", "dropped"):
        assert nightly.manifest[section] == fresh.manifest[section]
    assert warnings == [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert (nightly.manifest["read"]["rows_in"], nightly.manifest["read"]["interactions"]) == ({"interactions": 7}, 5)


def test_a_large_part_is_cached_in_chunks_and_read_again_if_one_is_gone(tmp_path, opened, monkeypatch):
    monkeypatch.setenv("RECMILL_PARTITION_ROWS", "1")
    night(tmp_path, DAYS)
    opened.clear()
    files = night(tmp_path, NEW_DAY).manifest["files"]
    assert opened == set(NEW_DAY)
    [entry] = [file for file in entries(tmp_path) if pl.read_ipc(file).to_dict(as_series=False).get("item_id") == ["9"]]
    entry.unlink()
    opened.clear()
    assert night(tmp_path, {}, {"source.interactions": "interactions/*"}).manifest["files"] == files
    assert opened == {"dt=2024-03-03/0.parquet"}


def test_an_old_part_is_not_even_hashed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", -(10**9))
    (tmp_path / "store").mkdir()
    night(tmp_path, DAYS)
    hashed, hash_file = set(), hashing.hash_file
    monkeypatch.setattr(hashing, "hash_file", lambda path: hashed.add(path) or hash_file(path))
    night(tmp_path, NEW_DAY)
    assert {path.parent.name for path in hashed if "source" in path.parts} == {"dt=2024-03-04"}


def test_a_changed_part_is_read_again_and_a_removed_one_is_gone(tmp_path, opened):
    night(tmp_path, DAYS | NEW_DAY)
    opened.clear()
    shutil.rmtree(tmp_path / "source/interactions/dt=2024-03-03")
    changed = {name: text.replace("e,10", "f,10") for name, text in NEW_DAY.items()}
    assert raw_tables(night(tmp_path, changed).path)["raw_user_index"]["user_id"].to_list() == ["a", "b", "f"]
    assert opened == set(changed)


def test_the_same_bytes_in_another_folder_get_that_folders_date(tmp_path):
    days = dict.fromkeys(["dt=1970-01-02/0.csv", "dt=1970-01-03/0.csv"], "user,item,shop\na,7,a\n")
    assert raw_tables(night(tmp_path, days).path)["raw_interactions"]["timestamp"].to_list() == [86_400, 172_800]


def test_other_settings_read_every_part_again(tmp_path):
    night(tmp_path, DAYS)
    assert night(tmp_path, {}, {"source.where": "shop = 'x'"}).manifest["read"]["interactions"] == 1
    with pytest.raises(RecmillError, match="line 3"):
        night(tmp_path, {}, {"source.bad_rows": "error"})


def test_a_part_that_changes_while_it_is_read_is_not_cached_under_its_old_content(tmp_path, monkeypatch):
    [(name, text)], parse = NEW_DAY.items(), part_reader.PartReader._parse

    def parse_another_version(reader, part, _, *arguments):
        (tmp_path / "source" / part.member).write_text(text.replace("e,10", "f,10"))
        with reader._open_stored(part) as file:
            return parse(reader, part, file, *arguments)

    monkeypatch.setattr(part_reader.PartReader, "_parse", parse_another_version)
    with pytest.raises(RecmillError, match="changed while it was being read"):
        night(tmp_path, NEW_DAY)
    monkeypatch.undo()
    assert raw_tables(night(tmp_path, {name: text}).path)["raw_user_index"]["user_id"].to_list() == ["e"]


def test_verify_finds_a_damaged_entry_and_the_next_night_makes_it_again(tmp_path, caplog):
    night(tmp_path, DAYS)
    largest = max(entries(tmp_path), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1])
    assert [damage.path for damage in Verifier().find_damage(tmp_path / "store", tmp_path)] == [largest]
    assert night(tmp_path, NEW_DAY).manifest["files"] == night(tmp_path, {}, store="other").manifest["files"]
    assert largest.name in caplog.text
    assert not list(Verifier().find_damage(tmp_path / "store", tmp_path))


def test_gc_keeps_just_the_entries_that_a_remaining_artifact_was_built_from(tmp_path, opened):
    old = night(tmp_path, DAYS, {"source.where": "shop = 'x'"})
    of_old = entries(tmp_path)
    night(tmp_path, {})
    kept = entries(tmp_path) - of_old
    # A run that was killed while it wrote an entry has left this.
    (unfinished := min(kept).with_name(".unfinished")).touch()
    for path in (old.path, unfinished, *tmp_path.glob("store/.cache/read/*")):
        os.utime(path, (0, 0))
    collect_garbage(tmp_path / "store")
    assert entries(tmp_path) == kept
    opened.clear()
    night(tmp_path, NEW_DAY)
    assert opened == set(NEW_DAY)


def test_runs_that_fill_the_cache_at_once_agree(tmp_path):
    expected = night(tmp_path, DAYS, store="other").manifest["files"]
    # These are different stages, which share no lock, and whose parts are read alike.
    globs = ["interactions", "interactions/*", "interactions/dt=*"]
    with ThreadPoolExecutor() as pool:
        built = list(pool.map(lambda glob: night(tmp_path, {}, {"source.interactions": glob}), globs))
    assert [artifact.manifest["files"] for artifact in built] == [expected] * 3
    assert len({file.parent for file in entries(tmp_path)}) == len(list(tmp_path.glob("other/.cache/read/*")))
