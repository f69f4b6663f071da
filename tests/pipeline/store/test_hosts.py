"""The store under a file-size limit, between users, and under the rules of Windows."""

import errno
import os
import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import torch

from pipeline.errors import RecmillError
from pipeline.sources.download.http import download
from pipeline.store import atomic
from pipeline.store.locks import locked
from pipeline.store.stage import Stage
from pipeline.store.store import Store

LIMIT = 5_000_000
VALUES = np.random.default_rng(0).random(LIMIT // 6)
WRITERS = {
    "python": lambda path: path.write_bytes(VALUES.tobytes()),
    "polars": lambda path: pl.DataFrame({"x": VALUES}).write_parquet(path),
    "polars sink": lambda path: pl.LazyFrame({"x": VALUES}).sink_csv(path),
    "pyarrow": lambda path: pq.write_table(pl.DataFrame({"x": VALUES}).to_arrow(), path),
    "numpy": lambda path: np.save(path, VALUES),
    "torch": lambda path: torch.save(torch.from_numpy(VALUES), path),
}


@contextmanager
def size_limit():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def build(context, write):
    (context.out / "small.txt").write_text("small")
    write(context.out / "large.npy")
    return {}


def ensure(root, write):
    return Store(root).ensure(Stage("a", 1, f"{__name__}:build", options={"write": write}), {})


@pytest.mark.parametrize("writer", WRITERS)
def test_a_size_limit_is_told_with_the_file_and_the_remedy(tmp_path, writer):
    path = rf"A file in {tmp_path}/a/\w+" if writer == "pyarrow" else rf"{tmp_path}/a/\w+/large\.npy"
    with size_limit(), pytest.raises(RecmillError, match=rf"^{path} cannot .* 5,000,000 bytes\.\n.*ulimit -f"):
        ensure(tmp_path, WRITERS[writer])


def test_a_size_limit_names_an_output_file_and_a_download(tmp_path, host):
    host.files["/a.zip"] = VALUES.tobytes()
    with size_limit():
        with pytest.raises(RecmillError, match=r"top\.csv cannot"), atomic.atomic_replace(tmp_path / "top.csv") as file:
            WRITERS["polars sink"](file)
        with pytest.raises(RecmillError, match=r"a\.zip\.part cannot"):
            download(f"{host.url}/a.zip", tmp_path / "a.zip")


def test_another_error_under_a_size_limit_stays_what_it_is(tmp_path):
    with size_limit(), pytest.raises(ZeroDivisionError):
        ensure(tmp_path, lambda path: 1 / 0)


def test_the_limit_of_a_file_system_has_its_own_remedy(tmp_path):
    def write(path):
        path.write_text("as large as it may be")
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    with pytest.raises(RecmillError, match=r"large\.npy cannot .*\n.*another file system"):
        ensure(tmp_path, write)


def test_a_lock_file_follows_the_umask_and_stays(tmp_path):
    before = os.umask(0o002)
    try:
        with locked(tmp_path / "lock", ""):
            pass
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "lock").stat().st_mode) == 0o664


def test_publishing_keeps_to_the_rules_of_windows(tmp_path, monkeypatch):
    """These are its documented rules, imitated. No test runs on Windows itself."""
    real_open, real_replace, readers = os.open, Path.replace, ["a reader"]

    def windows_open(path, flags, *arguments, **options):
        if Path(path).is_dir() or not flags & (os.O_RDWR | os.O_WRONLY):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, flags, *arguments, **options)

    def windows_replace(source, target):
        if target.is_dir() or (target.exists() and readers and readers.pop()):
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_replace(source, target)

    (tmp_path / "empty").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "IS_WINDOWS", True)
        patch.setattr(os, "open", windows_open)
        patch.setattr(Path, "replace", windows_replace)
        with atomic.atomic_replace(tmp_path / "empty") as folder:
            folder.mkdir()
            (folder / "name").write_text("old")
        atomic.write_atomically(tmp_path / "empty/name", "new")
    assert ((tmp_path / "empty/name").read_text(), readers) == ("new", [])
