import shutil

import numpy as np
import pytest

from recmill import RecmillError
from tests.made_up import CSV, built, manifest, prepare, table, tags_csv
from tests.tiny_bert import plain_cls


def embed(tmp_path, model, tags, pooling="sequence"):
    settings = {"bert.enabled": True, "bert.model": model, "bert.precision": "float32", "bert.pooling": pooling}
    return prepare(tmp_path, CSV | {"tags.csv": tags_csv(tags)}, settings)


def vectors(result, name):
    return table(result, f"embeddings/bert/{name}")["vector"].to_numpy()


TAGS = [(1, 1, "good dog"), (1, 2, "cat"), (1, 1, "cat"), (2, 1, "Cat")]


def test_sequence_pooling_encodes_the_sorted_tags_as_one_text(tmp_path, tiny_bert):
    result = embed(tmp_path, tiny_bert, TAGS)
    texts = ["Cat", "cat", "good dog", "cat [SEP] good dog", "Cat [SEP] cat [SEP] good dog"]
    expected, nothing = plain_cls(tiny_bert, texts), np.zeros(32)
    np.testing.assert_allclose(vectors(result, "tags"), expected[:3], atol=1e-5)
    np.testing.assert_allclose(vectors(result, "users"), [expected[3], expected[0], nothing], atol=1e-5)
    np.testing.assert_allclose(vectors(result, "items"), [expected[4], expected[1], nothing], atol=1e-5)
    # "Cat", "cat" and the two profiles of that one tag are the same text.
    assert manifest(result)["bert"]["texts_encoded"] == 4


def test_mean_pooling_averages_each_tags_own_vector(tmp_path, tiny_bert):
    result = embed(tmp_path, tiny_bert, TAGS, "mean")
    np.testing.assert_allclose(
        vectors(result, "users")[0], plain_cls(tiny_bert, ["cat", "good dog"]).mean(0), atol=1e-5
    )
    assert manifest(result)["bert"]["texts_encoded"] == 2


def test_windows_are_averaged_by_their_tag_counts(tmp_path, tiny_bert):
    tags = [f"tag{number:03}" for number in range(300)]
    result = embed(tmp_path, tiny_bert, [(1, 99, tag) for tag in tags] + [(2, 99, "cat " * 600)])
    first, second, cut = plain_cls(tiny_bert, [" [SEP] ".join(tags[:255]), " [SEP] ".join(tags[255:]), "cat " * 510])
    np.testing.assert_allclose(vectors(result, "users")[:2], [(255 * first + 45 * second) / 300, cut], atol=1e-5)
    report = manifest(result)["bert"]
    assert (report["profiles_in_several_windows"], report["truncated_tags"]) == (1, 1)


def test_an_encoder_folder_is_known_by_its_files(tmp_path, tiny_bert):
    embed(tmp_path, tiny_bert, TAGS)
    copy = shutil.copytree(tiny_bert, tmp_path / "copy")
    assert built(embed(tmp_path, copy, TAGS)) == set()
    (copy / "config.json").write_text((copy / "config.json").read_text().replace('"gelu"', '"relu"'))
    assert built(embed(tmp_path, copy, TAGS)) == {"bert", "audit", "dataset"}


def test_a_hub_model_is_pinned_to_the_commit_that_was_first_fetched(tmp_path, tiny_bert, monkeypatch):
    snapshot, asked = shutil.copytree(tiny_bert, tmp_path / ("c0ffee" * 6)), []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, revision, **__: asked.append(revision) or snapshot
    )
    assert manifest(embed(tmp_path, "someone/bert", TAGS))["sources"]["bert.model"] == snapshot.name
    assert built(embed(tmp_path, "someone/bert", TAGS)) == set()
    embed(tmp_path, "someone/bert", TAGS, "mean")
    assert asked == ["main", snapshot.name]


@pytest.mark.parametrize(("model", "message"), [("not a name!", "could not get"), ("./nowhere", "is not a folder")])
def test_an_encoder_that_cannot_be_had_is_an_error(tmp_path, model, message):
    with pytest.raises(RecmillError, match=message):
        embed(tmp_path, model, TAGS)
