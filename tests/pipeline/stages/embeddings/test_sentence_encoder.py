"""sentence-transformers is the oracle, on made-up models with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import (
    AutoModel,
    BertTokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    MPNetConfig,
    T5Config,
    T5EncoderModel,
)

from pipeline.errors import RecmillError
from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
from tests.tiny_bert import VOCABULARY, save_sentence_encoder

TEXTS = ["cat", "Good DOG!", "bad dog", "funny " * 40, "funny cat " * 6, "unheard-of"]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "good cat: ", "document": "bad: "}
NORMALIZE = "sentence_transformers.models.Normalize"
SMALL = {"vocab_size": len(VOCABULARY), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def oracle(folder):
    # The library is imported here, because a GPU node may lack it.
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", local_files_only=True)


def encode(folder, device="cpu", **options):
    encoder = SentenceEncoder(folder, device, **options)
    return encoder.encode(encoder.tokenize(TEXTS))


@pytest.fixture(params=["packed", "padded"])
def path(request, monkeypatch):
    if request.param == "padded":
        monkeypatch.setattr("pipeline.stages.embeddings.transformer.can_pack", lambda config: False)
        monkeypatch.setattr("pipeline.stages.embeddings.transformer.MAX_PADDING", 1)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_of_the_old_layout(tiny_bert, tmp_path, path, include_prompt):
    names = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
    pooling = {f"pooling_mode_{name}": True for name in names} | {"include_prompt": include_prompt}
    folder = save_sentence_encoder(tiny_bert, tmp_path / "m", pooling, overall={"prompts": PROMPTS})
    model = oracle(folder)
    np.testing.assert_allclose(encode(folder), model.encode_document(TEXTS), atol=1e-5)
    np.testing.assert_allclose(encode(folder, as_queries=True), model.encode_query(TEXTS), atol=1e-5)


@pytest.mark.parametrize("pooling", ["cls", ("lasttoken", "mean")])
def test_the_newest_layout_with_dense_layers(tiny_bert, tmp_path, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

    torch.manual_seed(0)
    pool = Pooling(32, pooling)
    head = [Dense(pool.get_embedding_dimension(), 12), Dense(12, 6, False, None, use_residual=True), Normalize()]
    modules = [Transformer(str(tiny_bert), max_seq_length=10, query_length=7), pool, *head]
    model = SentenceTransformer(modules=modules, device="cpu", prompts=PROMPTS, truncate_dim=5)
    model.save(str(tmp_path), create_model_card=False, safe_serialization=pooling == "cls")
    np.testing.assert_allclose(encode(tmp_path), model.encode_document(TEXTS), atol=1e-5)
    np.testing.assert_allclose(encode(tmp_path, as_queries=True), model.encode_query(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("overall", "prompt"),
    [
        ({"prompts": {"query": "cat ", "passage": "dog "}}, "dog "),
        ({"prompts": {"document": "", "topic": "bad "}, "default_prompt_name": "topic"}, "bad "),
        ({"prompts": {"query": "cat "}, "default_prompt_name": None}, ""),
    ],
)
def test_an_item_gets_the_prompt_for_documents_or_else_the_default(tiny_bert, tmp_path, overall, prompt):
    assert SentenceEncoder(save_sentence_encoder(tiny_bert, tmp_path / "m", overall=overall)).prompt == prompt


def test_the_earliest_layout_with_lower_casing(tiny_bert, tmp_path):
    options = {"max_seq_length": 8, "do_lower_case": True}
    folder = save_sentence_encoder(tiny_bert, tmp_path / "m", None, options, None, [NORMALIZE], "0_Transformer")
    cased = BertTokenizer(vocab={token: n for n, token in enumerate(VOCABULARY)}, do_lower_case=False)
    cased.save_pretrained(folder / "0_Transformer")
    np.testing.assert_allclose(encode(folder), oracle(folder).encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        None,
        lambda: AutoModel.from_config(MPNetConfig(intermediate_size=8, **SMALL)),
        lambda: LlamaForCausalLM(LlamaConfig(intermediate_size=8, **SMALL)),
        lambda: T5EncoderModel(T5Config(vocab_size=len(VOCABULARY), d_model=8, d_kv=4, d_ff=8, num_layers=1)),
    ],
    ids=["bert", "mpnet", "llama", "t5"],
)
def test_a_plain_transformers_folder(tiny_bert, tmp_path, make):
    folder = shutil.copytree(tiny_bert, tmp_path / "m")
    torch.manual_seed(0)
    if make:
        make().save_pretrained(folder)
    np.testing.assert_allclose(encode(folder), oracle(folder).encode(TEXTS), atol=1e-5)


def with_remote_code(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "modeling.Own"}}))


@pytest.mark.parametrize(
    ("arguments", "spoil", "message"),
    [
        ({"modules": ["sentence_transformers.models.LSTM"]}, None, "has the modules Transformer, Pooling, LSTM"),
        ({"modules": ["their_code.Normalize"]}, None, "their_code.Normalize"),
        ({"modules": ["sentence_transformers.models.Dense"]}, None, "has a module that cannot be used"),
        ({"pooling": {"pooling_mode": "median"}}, None, "the pooling 'median'"),
        ({"options": {"transformer_task": "fill-mask"}}, None, 'sets transformer_task to "fill-mask"'),
        ({}, with_remote_code, "needs its own code"),
        ({}, lambda folder: shutil.rmtree(folder / "1_Pooling"), "with its subfolders"),
        ({}, lambda folder: (folder / "modules.json").write_text("[3]"), "cannot be read"),
    ],
)
def test_a_model_that_asks_for_more_is_refused(tiny_bert, tmp_path, arguments, spoil, message):
    folder = save_sentence_encoder(tiny_bert, tmp_path / "m", **arguments)
    if spoil:
        spoil(folder)
    with pytest.raises(RecmillError, match=message):
        SentenceEncoder(folder, "cpu")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(tiny_bert, tmp_path, path):
    folder = save_sentence_encoder(tiny_bert, tmp_path / "m", {"pooling_mode": MODES}, modules=[NORMALIZE])
    np.testing.assert_allclose(encode(folder, "cuda"), encode(folder), atol=1e-4)
