"""These tests need only torch, numpy and transformers."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, BertConfig, DistilBertConfig, RobertaConfig

from pipeline.errors import RecmillError
from pipeline.stages.embeddings.bert_encoder import BertEncoder
from pipeline.stages.embeddings.packed_bert import PackedBert
from pipeline.stages.embeddings.transformer import batches_by_length
from tests.tiny_bert import VOCABULARY, plain_cls

TAGS = ["cat", "Good dog!", "funny " * 38, "funny " * 35, "unheard-of", "bad"]
SMALL = {"vocab_size": len(VOCABULARY), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def encoder(tiny_bert):
    return BertEncoder(tiny_bert, "cpu", "float32")


def encode(encoder, tags):
    return encoder.encode([encoder.windows([tag])[0][0] for tag in encoder.tokenize(tags)])


def cosines(first, second):
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.fixture(params=["packed", "padded"])
def path(request, monkeypatch):
    if request.param == "padded":
        monkeypatch.setattr("pipeline.stages.embeddings.transformer.can_pack", lambda config: False)
        monkeypatch.setattr("pipeline.stages.embeddings.transformer.MAX_PADDING", 1)
    return request.param


@pytest.mark.parametrize("batch_tokens", [1, 50, 10_000])
def test_vectors_equal_plain_transformers_in_any_batch(tiny_bert, path, batch_tokens):
    encoder = BertEncoder(tiny_bert, "cpu", "float32", batch_tokens)
    assert encoder.is_packed == (path != "padded")
    np.testing.assert_allclose(encode(encoder, TAGS), plain_cls(tiny_bert, TAGS), atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        BertConfig(hidden_act="relu", **SMALL),
        RobertaConfig(pad_token_id=0, max_position_embeddings=64, **SMALL),
        DistilBertConfig(hidden_dim=16, **SMALL),
    ],
    ids=lambda config: config.model_type,
)
def test_another_architecture_runs_through_transformers(tiny_bert, tmp_path, config):
    torch.manual_seed(0)
    folder = shutil.copytree(tiny_bert, tmp_path / "other")
    model = AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    encoder = BertEncoder(folder, "cpu", "float32")
    texts = [encoder.windows([tag])[0][0] for tag in encoder.tokenize([*TAGS, "cat " * 600])]
    with torch.no_grad():
        expected = [model(torch.tensor([text])).last_hidden_state[0, 0] for text in texts]
    assert not encoder.is_packed
    np.testing.assert_allclose(encoder.encode(texts), torch.stack(expected), atol=1e-5)


def with_memory_for(tokens, monkeypatch):
    tried, run = [], PackedBert.__call__

    def limited(network, texts):
        tried.append(sum(map(len, texts)))
        if tried[-1] > tokens:
            raise torch.OutOfMemoryError
        return run(network, texts)

    monkeypatch.setattr(PackedBert, "__call__", limited)
    return tried


def test_a_batch_that_runs_out_of_memory_is_split_and_no_later_one_is_as_large(tiny_bert, monkeypatch):
    tried = with_memory_for(60, monkeypatch)
    vectors = encode(BertEncoder(tiny_bert, "cpu", "float32", 200), TAGS * 10)
    np.testing.assert_allclose(vectors, np.tile(plain_cls(tiny_bert, TAGS), (10, 1)), atol=1e-5)
    assert [tokens for tokens in tried if tokens > 60] == [200, 80]


def test_no_memory_for_one_text_is_an_error(tiny_bert, monkeypatch):
    with_memory_for(10, monkeypatch)
    with pytest.raises(RecmillError, match="no memory for a single text of 40 tokens"):
        encode(BertEncoder(tiny_bert, "cpu"), TAGS)


def test_a_typed_special_token_stays_text(encoder):
    [(text, _)] = encoder.windows(encoder.tokenize(["good [SEP] bad"]))
    assert [VOCABULARY[token] for token in text] == ["[CLS]", "good", "[", "sep", "]", "bad", "[SEP]"]


def test_a_long_profile_is_split_between_tags_and_loses_none(encoder):
    tags = [f"tag{number:03}" for number in range(300)]
    windows = encoder.windows(encoder.tokenize(tags))
    assert [(len(text), count) for text, count in windows] == [(511, 255), (91, 45)]
    assert [VOCABULARY[token] for text, _ in windows for token in text[1::2]] == tags


@pytest.mark.parametrize(("padded", "size"), [(True, lambda sizes: len(sizes) * max(sizes)), (False, sum)])
def test_batches_hold_each_text_once_within_the_budget(padded, size):
    lengths = np.random.default_rng(0).integers(3, 130, 500).tolist()
    batches = list(batches_by_length(lengths, 100, padded))
    assert sorted(position for batch in batches for position in batch) == list(range(500))
    assert all(len(batch) == 1 or size([lengths[p] for p in batch]) <= 100 for batch in batches)
    assert max(map(len, batches)) > 1


def test_bfloat16_is_close_to_float32(encoder, tiny_bert, path):
    assert cosines(encode(BertEncoder(tiny_bert, "cpu", "bfloat16"), TAGS), encode(encoder, TAGS)).min() > 0.999


def test_int8_is_close_to_float32_in_any_batch_and_stays_on_the_cpu(encoder, tiny_bert, path):
    rounded, exact = encode(BertEncoder(tiny_bert, "cuda", "int8"), TAGS), encode(encoder, TAGS)
    assert cosines(rounded, exact).min() > 0.995
    assert np.abs(rounded - exact).max() > 1e-3
    assert cosines(encode(BertEncoder(tiny_bert, "cpu", "int8", 1), TAGS), rounded).min() > 0.9999


def test_attention_may_not_use_cudnn(tiny_bert, path, monkeypatch):
    allowed, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    for module in ("torch.nn.functional", "pipeline.stages.embeddings.packed_bert"):
        monkeypatch.setattr(f"{module}.scaled_dot_product_attention", watched)
    encode(BertEncoder(tiny_bert, "cpu", "float32"), TAGS)
    assert set(allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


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
def test_cuda_agrees_with_the_cpu(encoder, tiny_bert, path):
    expected = encode(encoder, TAGS)
    np.testing.assert_allclose(encode(BertEncoder(tiny_bert, "cuda", "float32"), TAGS), expected, atol=1e-4)
    assert cosines(encode(BertEncoder(tiny_bert, "cuda"), TAGS), expected).min() > 0.999
