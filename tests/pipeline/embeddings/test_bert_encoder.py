"""Needs only torch, numpy and transformers."""

import shutil

import numpy as np
import pytest

from pipeline.embeddings.bert_encoder import BertEncoder, batches_by_length
from pipeline.errors import RecmillError
from tests.tiny_bert import VOCABULARY, plain_cls

TAGS = ["cat", "Good dog!", "funny " * 38, "funny " * 35, "unheard-of", "bad"]


@pytest.fixture(scope="module")
def encoder(tiny_bert):
    return BertEncoder(tiny_bert, "cpu", "float32")


def encode(encoder, tags, **options):
    return encoder.encode([encoder.windows([tag])[0][0] for tag in encoder.tokenize(tags)], **options)


def cosines(first, second):
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.mark.parametrize("batch_tokens", [1, 50, 10_000])
def test_vectors_equal_plain_transformers_in_any_batch(encoder, tiny_bert, batch_tokens):
    np.testing.assert_allclose(encode(encoder, TAGS, batch_tokens=batch_tokens), plain_cls(tiny_bert, TAGS), atol=1e-5)


def test_padding_changes_nothing(encoder, monkeypatch):
    monkeypatch.setattr("pipeline.embeddings.bert_encoder.MOST_PADDING", 1)
    np.testing.assert_allclose(encode(encoder, TAGS)[:1], encode(encoder, TAGS[:1]), atol=1e-5)


def test_a_typed_special_token_stays_text(encoder):
    [(text, _)] = encoder.windows(encoder.tokenize(["good [SEP] bad"]))
    assert [VOCABULARY[token] for token in text] == ["[CLS]", "good", "[", "sep", "]", "bad", "[SEP]"]


def test_a_long_profile_is_split_between_tags_and_loses_none(encoder):
    tags = [f"tag{number:03}" for number in range(300)]
    windows = encoder.windows(encoder.tokenize(tags))
    assert [(len(text), count) for text, count in windows] == [(511, 255), (91, 45)]
    assert [VOCABULARY[token] for text, _ in windows for token in text[1::2]] == tags


def test_batches_hold_each_text_once_within_the_budget():
    lengths = np.random.default_rng(0).integers(3, 130, 500).tolist()
    batches = list(batches_by_length(lengths, 100))
    assert sorted(position for batch in batches for position in batch) == list(range(500))
    assert all(len(batch) == 1 or len(batch) * max(lengths[p] for p in batch) <= 100 for batch in batches)
    assert max(map(len, batches)) > 1


def test_bfloat16_is_close_to_float32(encoder, tiny_bert):
    assert cosines(encode(BertEncoder(tiny_bert, "cpu", "bfloat16"), TAGS), encode(encoder, TAGS)).min() > 0.999


@pytest.mark.parametrize(("features", "expected"), [({"avx512_f": True}, "float32"), ({"amx_bf16": True}, "bfloat16")])
def test_auto_is_bfloat16_only_where_the_hardware_has_it(tiny_bert, monkeypatch, features, expected):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: features)
    assert BertEncoder(tiny_bert, "cpu").precision == expected


@pytest.mark.parametrize(("missing", "message"), [("tokenizer*", "has no vocabulary"), ("model.*", "cannot be loaded")])
def test_an_incomplete_folder_is_refused(tiny_bert, tmp_path, missing, message):
    folder = shutil.copytree(tiny_bert, tmp_path / "copy", ignore=shutil.ignore_patterns(missing))
    with pytest.raises(RecmillError, match=message):
        BertEncoder(folder, "cpu")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(encoder, tiny_bert):
    expected = encode(encoder, TAGS)
    np.testing.assert_allclose(encode(BertEncoder(tiny_bert, "cuda", "float32"), TAGS), expected, atol=1e-4)
    assert cosines(encode(BertEncoder(tiny_bert, "cuda"), TAGS), expected).min() > 0.999
