"""Time the encoders beside sentence-transformers, with tokenizing and without model loading.

    python -m benchmarks.encoder_speed titles CITEULIKE_ZIP PEERS_PYTHON
    python -m benchmarks.encoder_speed {tags,profiles} ML_10M_ZIP PEERS_PYTHON

Titles go through the default sentence encoder, and tags and profiles through the default BERT.
"""

import argparse
import json
import random
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch.nn.functional import cosine_similarity
from transformers import AutoConfig

from benchmarks.bert_cache import read_tags
from benchmarks.measure import PEERS, cost_of, seconds_of
from pipeline.config.schema import SIDES, TAG, TITLE
from pipeline.stages.embeddings.bert_encoder import BertEncoder
from pipeline.stages.embeddings.encoder_source import HubEncoder
from pipeline.stages.embeddings.linear_layers import choose_linear
from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
from pipeline.stages.embeddings.stage import BertSettings
from pipeline.stages.embeddings.transformer import Tokens
from pipeline.stages.encoders.text import TextSettings
from pipeline.store.hashing import FileHashes

# A text is a title, a tag, or the tags of a profile that fit one window.
Text = Sequence[str]


@dataclass(frozen=True)
class Work:
    """This holds distinct texts, and how each library encodes them."""

    texts: list[Text]
    model: Path
    encoder: Callable[..., BertEncoder | SentenceEncoder]
    tokenize: Callable[[Any, list[Text]], list[Tokens]]
    peer_pooling: str


def read_work(kind: str, archive: Path, scratch: Path) -> Work:
    """Download the model for this kind of text, and read the texts."""
    name = TextSettings().model if kind == "titles" else BertSettings().model
    model = HubEncoder(kind, name, "main", scratch).fetch(FileHashes(scratch / "hashes"))
    if kind == "titles":
        titles = pl.read_parquet(zipfile.Path(archive, "citeulike-cold/items.parquet").read_bytes())[TITLE]
        return Work(distinct([[title] for title in titles]), model, SentenceEncoder, tokenize_titles, "own")
    tags = read_tags(archive)
    texts = [[tag] for tag in tags[TAG]] if kind == "tags" else profile_windows(BertEncoder(model, "cpu"), tags)
    return Work(distinct(texts), model, BertEncoder, tokenize_tags, "cls")


def distinct(texts: list[list[str]]) -> list[Text]:
    """Keep the texts that an uncased encoder can tell apart."""
    return [*sorted({tuple(map(str.lower, text)): text for text in sorted(texts)}.values())]


def profile_windows(encoder: BertEncoder, tags: pl.DataFrame) -> list[list[str]]:
    """Return the tags of each window of every user's and item's profile."""
    windows = []
    for side in SIDES:
        for profile in tags.group_by(side.id).agg(pl.col(TAG).unique().sort())[TAG].to_list():
            remaining = iter(profile)
            windows += [list(islice(remaining, count)) for _, count in encoder.windows(encoder.tokenize(profile))]
    return windows


def tokenize_titles(encoder: SentenceEncoder, texts: list[Text]) -> list[Tokens]:
    return encoder.tokenize([title for [title] in texts])


def tokenize_tags(encoder: BertEncoder, texts: list[Text]) -> list[Tokens]:
    tags = list({tag for text in texts for tag in text})
    tokens = dict(zip(tags, encoder.tokenize(tags), strict=True))
    return [encoder.windows([tokens[tag] for tag in text])[0][0] for text in texts]


def seconds_at_limit(model: Path, precision: str, n_tokens: int) -> float:
    """Return the seconds that the linear layers alone would take, at the best rate of one large product."""
    config, dtype = AutoConfig.from_pretrained(model), torch.bfloat16 if precision == "bfloat16" else torch.float32
    weights = config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
    states, weight = torch.randn(1024, 3072, dtype=dtype), torch.randn(768, 3072, dtype=dtype)
    product = partial(choose_linear(torch.device("cpu"), precision)(weight, None), states)
    return min(seconds_of(product) for _ in range(8)) * n_tokens * weights / (len(states) * weight.numel())


def main() -> None:
    """Print the times of both libraries, and how well their vectors agree."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["titles", "tags", "profiles"])
    parser.add_argument("archive", type=Path)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/peers/requirements.txt")
    parser.add_argument("--sample", type=int, help="how many texts are encoded; default all")
    parser.add_argument("--precisions", nargs="+", default=["float32", "int8"], help="recmill's")
    parser.add_argument("--peer-precision", default="float32")
    parser.add_argument("--peer-batches", nargs="+", type=int, default=[8, 32, 128], help="the fastest counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        work = read_work(arguments.kind, arguments.archive, scratch)
        texts = random.Random(0).sample(work.texts, min(arguments.sample or len(work.texts), len(work.texts)))
        print(f"{len(texts):,} of {len(work.texts):,} distinct {arguments.kind}")
        (scratch / "texts.json").write_text(json.dumps([" [SEP] ".join(text) for text in texts]))
        peer = [arguments.python, PEERS / "encode.py", work.model, work.peer_pooling, scratch / "texts.json"]
        run = cost_of(*peer, scratch / "peer.npy", arguments.peer_precision, *arguments.peer_batches)
        peer_times, peer_vectors = json.loads(run.output.splitlines()[-1]), np.load(scratch / "peer.npy")
    for batch, (seconds, cpu_seconds) in peer_times.items():
        print(f"sentence-transformers, batch {batch:3} {seconds:6.2f} s, {cpu_seconds:6.2f} of CPU", flush=True)
    best_seconds = min(seconds for seconds, _ in peer_times.values())
    for precision in arguments.precisions:
        encoder = work.encoder(work.model, "cpu", precision)
        encoder.encode(sorted(work.tokenize(encoder, texts), key=len)[:8])
        started, cpu_started = time.perf_counter(), time.process_time()
        tokens = work.tokenize(encoder, texts)
        vectors = encoder.encode(tokens)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        limit = seconds_at_limit(work.model, precision, sum(map(len, tokens)))
        cosines = cosine_similarity(torch.from_numpy(vectors), torch.from_numpy(peer_vectors))
        print(
            f"recmill in {precision:21} {seconds:6.2f} s, {cpu_seconds:6.2f} of CPU: {best_seconds / seconds:.2f} times"
            f"\n  Its linear layers at their best rate: {limit:.2f} s."
            f" Cosine to the peer's vectors: least {cosines.min():.5f}, mean {cosines.mean():.5f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
