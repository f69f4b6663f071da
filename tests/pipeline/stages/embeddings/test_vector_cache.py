import shutil

import numpy as np
import pytest

from pipeline.stages.embeddings.bert_encoder import BertEncoder
from tests.made_up import CSV, manifest, prepare, table, tags_csv

TAGS = [(1, 1, "good dog"), (1, 2, "cat"), (2, 1, "bad"), (2, 2, "funny")]


@pytest.fixture
def embed(tmp_path, tiny_bert):
    def run(tags=TAGS, folder=tmp_path, **changes):
        folder.mkdir(exist_ok=True)
        settings = {"enabled": True, "model": tiny_bert, "precision": "float32", "pooling": "mean"} | changes
        result = prepare(folder, CSV | {"tags.csv": tags_csv(tags)}, {f"bert.{k}": v for k, v in settings.items()})
        vectors = [table(result, f"embeddings/bert/{name}")["vector"].to_numpy() for name in ("tags", "users", "items")]
        return manifest(result)["bert"]["texts_encoded"], np.concatenate(vectors)

    return run


# With sequence pooling, the new tag's user and item have new texts too.
@pytest.mark.parametrize(("pooling", "new"), [("mean", 1), ("sequence", 3)])
def test_another_dataset_encodes_only_its_new_texts_and_gets_the_same_vectors(embed, tmp_path, pooling, new):
    embed(pooling=pooling)
    more = [*TAGS, (1, 1, "bad cat")]
    encoded, vectors = embed(more, pooling=pooling)
    assert encoded == new
    np.testing.assert_allclose(vectors, embed(more, tmp_path / "fresh", pooling=pooling)[1], atol=1e-5)


def test_vectors_of_another_encoder_or_precision_are_not_used(embed, tmp_path, tiny_bert):
    other = shutil.copytree(tiny_bert, tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text().replace('"gelu"', '"relu"'))
    assert [embed(**changes)[0] for changes in ({}, {"precision": "bfloat16"}, {"model": other})] == [4, 4, 4]


def test_a_stage_that_was_cut_off_keeps_what_it_had_finished(embed, tmp_path, monkeypatch):
    batches = BertEncoder.batches

    def cut_off(encoder, texts):
        yield from list(batches(encoder, texts))[:3]
        raise SystemExit

    monkeypatch.setattr("pipeline.stages.embeddings.cached_encoding.SAVE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(BertEncoder, "batches", cut_off)
        with pytest.raises(SystemExit):
            embed(batch_tokens=1)
    encoded, vectors = embed()
    assert encoded == 1
    np.testing.assert_allclose(vectors, embed(folder=tmp_path / "fresh")[1], atol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:500], lambda old: old[:-400] + bytes([old[-400] ^ 1]) + old[-399:]],
    ids=["empty", "truncated", "a flipped bit"],
)
def test_a_damaged_file_of_the_cache_is_named_and_its_texts_encoded_again(embed, tmp_path, caplog, damage):
    embed()
    [file] = tmp_path.rglob("*.arrow")
    file.write_bytes(damage(file.read_bytes()))
    assert embed([*TAGS, (1, 1, "bad cat")])[0] == 5
    assert file.name in caplog.text


def test_the_size_of_a_row_group_changes_no_vector(embed, tmp_path, monkeypatch):
    _, whole = embed(pooling="sequence")
    monkeypatch.setattr("pipeline.stages.tables.VECTORS_PER_GROUP", 1)
    np.testing.assert_array_equal(embed(folder=tmp_path / "in groups", pooling="sequence")[1], whole)
