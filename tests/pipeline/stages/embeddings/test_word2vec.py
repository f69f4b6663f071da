import gzip

import numpy as np
import polars as pl
import pytest

from pipeline.stages.embeddings.word2vec import embed_tags, read_rows
from recmill import RecmillError
from tests.made_up import CSV, manifest, prepare, table, tags_csv

VECTORS = {
    "cat": [3, 0],
    "Cat": [0, 3],
    "dog": [0, -3],
    "Ann_Ash": [-3, 0],
    "Sci_Fi": [1.8, 2.4],
    "####s": [2.4, 1.8],
    "ash": [2.4, -1.8],
}
BINARY = b"7 2\n" + b"".join(f"{w} ".encode() + np.float32(v).tobytes() + b"\n" for w, v in VECTORS.items())
TEXT = "7 2\n" + "".join(f"{word} {x} {y}\n" for word, (x, y) in VECTORS.items())


@pytest.mark.parametrize("rows", [[], [0], [4999, 0, 2500, 2500]])
def test_rows_are_read_as_they_were_saved(tmp_path, rows):
    matrix = np.random.default_rng(0).random((5000, 7), np.float32)
    np.save(tmp_path / "vectors.npy", matrix)
    np.testing.assert_array_equal(read_rows(tmp_path / "vectors.npy", np.array(rows, np.int64)), matrix[rows])


def embed(*tags):
    return embed_tags(tags, pl.Series(list(VECTORS)), np.float32(list(VECTORS.values())).__getitem__)


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("Cat", [0, 3]),
        ("CAT", [3, 0]),
        ("ann ash", [-3, 0]),
        ("sci-fi", [1.8, 2.4]),
        ("1980s", [2.4, 1.8]),
        ("cat and dog!", [1.5, -1.5]),
    ],
)
def test_the_whole_tag_comes_first_then_its_case_variants_then_its_words(tag, expected):
    vectors, oov = embed(tag)
    assert vectors[0] == pytest.approx(expected)
    assert not oov[0]


def test_an_unknown_tag_has_a_fixed_random_vector_as_long_as_a_real_one():
    alone, _ = embed("zzqx")
    vectors, oov = embed(":-)", "cat", "zzqx")
    assert oov.tolist() == [True, False, True]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([3, 3, 3])
    assert vectors[2].tolist() == alone[0].tolist() != vectors[0].tolist()
    # Saved datasets share these vectors, so they may never change.
    assert alone[0] == pytest.approx([2.89548, 0.78499], abs=1e-5)


def prepare_with(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    files = CSV | {"tags.csv": tags_csv([(1, 1, "cat"), (1, 2, "cat"), (1, 2, "zzqx")])}
    return prepare(tmp_path, files, {"word2vec.enabled": True, "word2vec.vectors": tmp_path / name})


FILES = {
    "v.bin": BINARY,
    "v.gz": gzip.compress(BINARY),
    "v.txt": TEXT.encode(),
    "windows.txt": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "v.vec.gz": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_profile_is_the_mean_over_its_set_of_tags(tmp_path, name):
    result = prepare_with(tmp_path, name, FILES[name])
    cat, unknown = table(result, "embeddings/word2vec/tags")["vector"].to_numpy()
    users = table(result, "embeddings/word2vec/users")
    assert cat.tolist() == [3, 0]
    assert users["n_tags"].to_list() == [2, 0, 0]
    np.testing.assert_allclose(users["vector"].to_numpy(), [(cat + unknown) / 2, [0, 0], [0, 0]], atol=1e-6)
    assert manifest(result)["word2vec"]["oov_rate"] == 0.5
    assert str(tmp_path) not in (result.path / "manifest.json").read_text()


BAD_FILES = {
    "cut.bin": BINARY[:40],
    "cut.gz": gzip.compress(BINARY)[:40],
    "page.bin": b"<html>",
    "nan.txt": b"1 2\na nan 1\n",
    "text.bin": b"2 2\ncat 0.1234567 -0.7654321\ndog 0.1111111 0.2222222\n",
    "huge.bin": b"999999999999 300\n",
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_vector_file_is_refused(tmp_path, name):
    with pytest.raises(RecmillError, match=f"{name} is truncated or is not in word2vec's"):
        prepare_with(tmp_path, name, BAD_FILES[name])
