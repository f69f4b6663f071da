"""A real BERT in miniature, with random weights that no library version changes."""

import json
import shutil
import string
import zlib

import numpy as np
import torch
from transformers import BertConfig, BertModel, BertTokenizer

WORDS = ["good", "bad", "cat", "dog", "funny", "sep", *(f"tag{number:03}" for number in range(300))]
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *WORDS,
    *CHARACTERS,
    *string.punctuation,
    *(f"##{character}" for character in CHARACTERS),
]


def save_tiny_bert(folder):
    config = BertConfig(
        vocab_size=len(VOCABULARY), hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64
    )
    model = BertModel(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() > 1:
                rng = np.random.default_rng(zlib.crc32(name.encode()))
                weight.copy_(torch.from_numpy(rng.normal(0, 0.2, weight.shape)))
    model.save_pretrained(folder)
    BertTokenizer(vocab={token: number for number, token in enumerate(VOCABULARY)}).save_pretrained(folder)
    return folder


def plain_cls(folder, texts):
    """[CLS] as transformers' documentation gets it, one text at a time."""
    tokenizer, model = BertTokenizer.from_pretrained(folder), BertModel.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        outputs = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 0] for text in texts]
    return torch.stack(outputs).numpy()


def save_sentence_encoder(bert, folder, pooling=None, options=None, overall=None, modules=(), inside=""):
    """Copy a model into the layout that sentence-transformers wrote up to version 5.

    `pooling`, `options` and `overall` are the contents of its three files of settings, `modules` the types of the
    modules after the pooling, and `inside` the subfolder of the transformer.
    """
    shutil.copytree(bert, folder / inside)
    kinds = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", "Pooling")] + list(modules)
    paths = [inside, *(f"{number}_{kind.rpartition('.')[2]}" for number, kind in enumerate(kinds) if number)]
    files = {
        "modules.json": [{"idx": n, "name": str(n), "path": paths[n], "type": kind} for n, kind in enumerate(kinds)],
        "1_Pooling/config.json": {"word_embedding_dimension": 32, **(pooling or {"pooling_mode_mean_tokens": True})},
        f"{inside or '.'}/sentence_bert_config.json": options or {"max_seq_length": 16, "do_lower_case": False},
        "config_sentence_transformers.json": {"__version__": {"sentence_transformers": "2.0.0"}, **(overall or {})},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
