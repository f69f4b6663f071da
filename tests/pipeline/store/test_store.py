"""The store builds each stage once, and rebuilds it when an input changes or its artifact is damaged."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import RecmillError
from pipeline.store import hashing
from pipeline.store.local_inputs import LocalFile
from pipeline.store.stage import Stage, StageOutput
from pipeline.store.store import Store, map_stages


def first_letters(context, count, during=lambda context: None):
    (context.out / "out.txt").write_text(context.inputs["text"].read_text()[:count])
    during(context)
    return {}


def stage(name, source, count=3, version=1, **options):
    return Stage(name, version, f"{__name__}:first_letters", {"text": source}, {"count": count}, options)


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw.txt").write_text("abcdef")
    return LocalFile(tmp_path / "raw.txt")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def statuses(store, *stages):
    return [outcome.status for outcome in map_stages(stages, store.ensure).values()]


def test_a_stage_is_built_once(store, raw):
    assert store.lookup(stage("a", raw), {}) is None
    first, second = store.ensure(stage("a", raw), {}), store.ensure(stage("a", raw), {})
    assert (first.status, second.status) == ("built", "cached")
    assert first.artifact == second.artifact == store.lookup(stage("a", raw), {}).artifact
    assert (first.artifact.path / "out.txt").read_text() == "abc"


@pytest.mark.parametrize("change", [{"count": 4}, {"version": 2}])
def test_a_setting_or_the_version_changes_the_key(store, raw, change):
    store.ensure(stage("a", raw), {})
    assert statuses(store, stage("a", raw, **change)) == ["built"]


def test_no_path_goes_into_the_key(store, raw, tmp_path):
    (tmp_path / "copy.txt").write_text("abcdef")
    elsewhere = Store(tmp_path / "other").ensure(stage("a", LocalFile(tmp_path / "copy.txt")), {})
    assert elsewhere.artifact.manifest == store.ensure(stage("a", raw), {}).artifact.manifest


def test_a_rebuild_with_equal_output_rebuilds_nothing_after_it(store, raw):
    stages = stage("a", raw), stage("b", StageOutput("a", "out.txt"))
    statuses(store, *stages)
    raw.path.write_text("abcXYZ")
    assert statuses(store, *stages) == ["built", "cached"]
    raw.path.write_text("Xbcdef")
    assert statuses(store, *stages) == ["built", "built"]


def test_a_hash_is_remembered_until_an_edit_even_one_that_restores_the_mtime(tmp_path, raw, monkeypatch):
    reads, hash_file = [], hashing.hash_file
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", 0)
    monkeypatch.setattr(hashing, "hash_file", lambda path: reads.append(path) or hash_file(path))
    hashes = hashing.FileHashes(tmp_path / "hashes")
    before = hashes.of(raw.path)
    assert (hashes.of(raw.path), len(reads)) == (before, 1)

    status = raw.path.stat()
    time.sleep(0.02)
    raw.path.write_text("ABCDEF")
    os.utime(raw.path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hashes.of(raw.path) != before


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "out.txt").unlink(),
        lambda folder: (folder / "out.txt").write_text("a"),
        lambda folder: (folder / "out.txt").write_text("abd"),
        lambda folder: (folder / "manifest.json").unlink(),
        lambda folder: (folder / "manifest.json").write_text('{"format'),
    ],
)
def test_a_damaged_artifact_is_moved_aside_and_rebuilt(store, raw, damage):
    folder = store.ensure(stage("a", raw), {}).artifact.path
    damage(folder)
    assert statuses(store, stage("a", raw)) == ["built"]
    assert (folder / "out.txt").read_text() == "abc"
    assert len(list((store.root / ".damaged").iterdir())) == 1


def test_no_flipped_bit_of_a_manifest_gives_other_content(store, raw):
    healthy = store.ensure(stage("a", raw), {}).artifact
    file = healthy.path / "manifest.json"
    content = file.read_bytes()
    for position in range(len(content)):
        file.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        # If the checksum's own name is hit, the manifest passes as one of release 0.1.0, and the rest is intact.
        if found := store.lookup(stage("a", raw), {}):
            assert list(found.artifact.manifest.values()) == list(healthy.manifest.values())
            assert "checksum" not in found.artifact.manifest


def test_an_earlier_stage_that_is_damaged_during_the_build_is_refused(store, raw):
    def damage(context):
        context.work.mkdir(parents=True)
        context.inputs["text"].write_text("abd")

    with pytest.raises(RecmillError, match=r"out\.txt is damaged, so b cannot be built"):
        statuses(store, stage("a", raw), stage("b", StageOutput("a", "out.txt"), during=damage))
    assert not [*store.root.glob("b/*"), *store.root.glob(".work/*")]


def test_a_newer_format_is_refused_and_left_alone(store, raw):
    artifact = store.ensure(stage("a", raw), {}).artifact
    (artifact.path / "manifest.json").write_text(json.dumps({**artifact.manifest, "format_version": 2}))
    with pytest.raises(RecmillError, match="format version 2"):
        store.ensure(stage("a", raw), {})
    assert (artifact.path / "out.txt").exists()


def test_a_failed_build_leaves_nothing(store, raw):
    with pytest.raises(ZeroDivisionError):
        store.ensure(stage("a", raw, during=lambda context: 1 / 0), {})
    assert not list(store.root.rglob("out.txt"))


def test_an_input_that_changes_during_the_build_is_refused(store, raw):
    with pytest.raises(RecmillError, match="changed while it was being read"):
        store.ensure(stage("a", raw, during=lambda context: raw.path.write_text("other")), {})
    assert not list(store.root.rglob("out.txt"))


def test_what_a_killed_build_left_is_not_published(store, raw, tmp_path):
    key = Store(tmp_path / "other").ensure(stage("a", raw), {}).artifact.key
    (store.root / ".building" / f"a-{key}").mkdir(parents=True)
    (store.root / ".building" / f"a-{key}" / "half.txt").write_text("x")
    assert list(store.ensure(stage("a", raw), {}).artifact.manifest["files"]) == ["out.txt"]
    assert not list(store.root.rglob("half.txt"))


def test_runs_side_by_side_build_once(store, raw):
    slow = stage("a", raw, during=lambda context: time.sleep(0.2))
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(lambda _: Store(store.root).ensure(slow, {}).status, range(4))
    assert sorted(outcomes) == ["built", "cached", "cached", "cached"]
