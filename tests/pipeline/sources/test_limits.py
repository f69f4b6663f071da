"""Inputs that are too large, truncated or named outside their archive do no harm."""

import gzip

import pytest

from pipeline.sources.tables import limits
from recmill import RecmillError
from tests import made_up
from tests.made_up import read_own

ROWS = "user,item\na,x\n"


def test_a_line_at_the_limit_is_read_and_a_longer_one_is_refused(tmp_path):
    line = "b," + "é" * (limits.LINE_CHARACTERS - 2)
    assert read_own(tmp_path, {"interactions.csv": f"{ROWS}{line}\n"})[0]["raw_interactions"].height == 2
    with pytest.raises(RecmillError, match="line 3: it is longer than the limit of 100,000"):
        read_own(tmp_path, {"interactions.csv": f"{ROWS}{line}é\n"}, {"source.bad_rows": "skip"})


def test_a_quote_that_never_closes_does_not_swallow_the_file(tmp_path):
    with pytest.raises(RecmillError, match=r"line 3: a quoted field .*larger than field limit"):
        read_own(tmp_path, {"interactions.csv": ROWS + '"' + "b,y\n" * 50_000})


def test_a_tag_over_the_limit_is_a_bad_row(tmp_path):
    files = {"interactions.csv": ROWS, "tags.csv": f"item,tag\nx,{'é' * 10_000}\nx,{'é' * 10_001}\n"}
    with pytest.raises(RecmillError, match=r"tags\.csv, line 3: tag 'é+' is not within the limit of 10,000"):
        read_own(tmp_path, files, {"filter.min_tagged": 1})
    tables, manifest = read_own(tmp_path, files, {"filter.min_tagged": 1, "source.bad_rows": "skip"})
    assert (tables["raw_tags"].height, manifest["dropped"]["tags_bad_row"]) == (1, 1)


def packed(tmp_path, kind, text):
    if kind == "zip":
        return made_up.write_zip(tmp_path / "a.zip", {"interactions.csv": text})
    content = gzip.compress(text.encode()) if kind == "gz" else made_up.tar_gz({"interactions.csv": text})
    return made_up.write_folder(tmp_path / "packed", {f"interactions.csv.{kind}": content})


@pytest.mark.parametrize("kind", ["zip", "gz", "tar.gz"])
def test_an_archive_over_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", len(ROWS))
    assert read_own(tmp_path, {}, {"source.path": packed(tmp_path, kind, ROWS)})[0]["raw_interactions"].height == 1
    with pytest.raises(RecmillError, match="unpacks to more than the limit"):
        read_own(tmp_path, {}, {"source.path": packed(tmp_path, kind, "\0" + ROWS)})


@pytest.mark.parametrize("kind", ["gz", "tar.gz"])
def test_a_truncated_member_is_refused(tmp_path, kind):
    [file] = packed(tmp_path, kind, ROWS + "".join(f"u{n},i{n}\n" for n in range(3000))).iterdir()
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(RecmillError, match="is truncated or is not gzipped"):
        read_own(tmp_path, {}, {"source.path": file.parent})


def test_no_member_is_written_anywhere(tmp_path):
    work = tmp_path / "a/b"
    work.mkdir(parents=True)
    outside = {"../../escaped.csv": ROWS, f"{tmp_path}/absolute.csv": ROWS}
    members = {"interactions.csv.tar.gz": made_up.tar_gz({f"{tmp_path}/from-tar.csv": ROWS})}
    source = made_up.write_zip(work / "a.zip", outside | members, inside="")
    assert read_own(work, {}, {"source.path": source})[0]["raw_interactions"].height == 1
    assert not list(tmp_path.rglob("*.csv"))
