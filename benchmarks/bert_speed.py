"""Time BERT on ML-10M's tags against sentence-transformers, and again with a warm vector cache.

From the repository's root:  python -m benchmarks.bert_speed ML_10M_ZIP PEERS_PYTHON
"""

import argparse
import json
import random
import tempfile
import zipfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from benchmarks.measure import PEERS, cost_of, seconds_of
from pipeline.config.schema import SIDES, TAG
from pipeline.stages.embeddings.bert import embed
from pipeline.stages.embeddings.bert_encoder import BertEncoder
from pipeline.stages.embeddings.encoder_source import HubEncoder
from pipeline.stages.embeddings.stage import Pooling
from pipeline.store.hashing import FileHashes
from pipeline.store.stage import BuildContext

# The peer runs at its defaults, and then in recmill's precision at several batch sizes, of which the best counts.
PEER_DEFAULT, PEER_BATCHES = ("float32", 32), (8, 32, 128)
NEW_SHARE = 0.01


def read_tags(archive: Path) -> pl.DataFrame:
    """Read ML-10M's tags, from the oldest to the newest."""
    lines = zipfile.Path(archive, "ml-10M100K/tags.dat").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    rows = []
    for line in lines:
        user, item, *tag, time = line.split("::")
        rows.append((user, item, "::".join(tag).strip(), int(time)))
    tags = pl.DataFrame(rows, [*(side.id for side in SIDES), TAG, "time"], orient="row")
    return tags.filter(pl.col(TAG) != "").sort("time", maintain_order=True)


def profile_windows(encoder: BertEncoder, tags: pl.DataFrame) -> list[list[str]]:
    """Return the tags of each window of every user's and item's profile."""
    windows = []
    for side in SIDES:
        for profile in tags.group_by(side.id).agg(pl.col(TAG).unique().sort())[TAG].to_list():
            remaining = iter(profile)
            windows += [list(islice(remaining, count)) for _, count in encoder.windows(encoder.tokenize(profile))]
    return windows


def compare_with_peer(encoder: BertEncoder, peer: list[Path], texts: list[list[str]], work: Path) -> None:
    """Print the speed of recmill and of sentence-transformers on `texts`, and how well their vectors agree."""
    (work / "texts.json").write_text(json.dumps([" [SEP] ".join(tags) for tags in texts]))

    def encode() -> None:
        distinct = list({tag for tags in texts for tag in tags})
        tokens = dict(zip(distinct, encoder.tokenize(distinct), strict=True))
        np.save(work / "ours.npy", encoder.encode([encoder.windows([tokens[t] for t in tags])[0][0] for tags in texts]))

    ours = seconds_of(encode)
    print(f"  recmill in {encoder.precision:37} {len(texts) / ours:7.1f} texts/s", flush=True)
    for precision, batch in dict.fromkeys([PEER_DEFAULT, *((encoder.precision, size) for size in PEER_BATCHES)]):
        run = cost_of(*peer, work / "texts.json", work / f"{precision}.npy", precision, batch)
        theirs = float(run.output.split()[-1])
        label = f"sentence-transformers in {precision}, batch {batch}"
        print(f"  {label:48} {len(texts) / theirs:7.1f} texts/s: {theirs / ours:.1f} times", flush=True)
    vectors, exact = (np.load(work / f"{name}.npy") for name in ("ours", "float32"))
    cosines = (vectors * exact).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(exact, axis=1)
    print(f"  Cosine to its float32: least {cosines.min():.5f}, mean {cosines.mean():.5f}", end="; ")
    print(f"{(cosines < 0.999).sum()} under .999")


def time_stage(encoder: BertEncoder, tags: pl.DataFrame, pooling: Pooling, work: Path) -> float:
    """Return the seconds that the bert stage takes from its input tables to its output, with its cache in `work`."""
    work.mkdir(exist_ok=True)
    for side in SIDES:
        index = tags.select(side.id).unique().sort(side.id).with_row_index(side.idx)
        index.write_parquet(work / side.index.file)
        pairs = tags.join(index, on=side.id).select(side.idx, TAG).unique().sort(side.idx, TAG)
        pairs.write_parquet(work / side.profiles.file)
    inputs = {path.name: path for path in work.glob("*.parquet")}
    folders = work / "out", work / "cache", work / "work"
    context = BuildContext(inputs, {"bert.model": ""}, {}, *folders, FileHashes(work / "hashes"))
    report = {}
    seconds = seconds_of(lambda: report.update(embed(context, encoder, pooling)["bert"]))
    print(f"  {seconds:6.1f} s for {report['texts_encoded']:,} new texts of {report['texts']:,}", flush=True)
    return seconds


def main() -> None:
    """Run both comparisons and print their results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/peers/requirements.txt")
    parser.add_argument("--sample", type=int, help="how many texts of each kind the peer is compared on; default all")
    arguments = parser.parse_args()
    tags = read_tags(arguments.archive)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        model = HubEncoder("bert", "bert-base-uncased", "main", work).fetch(FileHashes(work / "hashes"))
        encoder = BertEncoder(model, "cpu")
        encoder.encode([encoder.windows([tag])[0][0] for tag in encoder.tokenize(tags[TAG][:8].to_list())])
        for kind, texts in {"tags": [[tag] for tag in tags[TAG]], "profiles": profile_windows(encoder, tags)}.items():
            # Both get texts that an uncased encoder can tell apart.
            distinct = sorted({tuple(map(str.lower, text)): text for text in sorted(texts)}.values())
            chosen = random.Random(0).sample(distinct, min(arguments.sample or len(distinct), len(distinct)))
            print(f"{len(chosen):,} of {len(distinct):,} distinct {kind}")
            compare_with_peer(encoder, [arguments.python, PEERS / "encode.py", model], chosen, work)
        for pooling in get_args(Pooling):
            print(f"With {pooling} pooling, before and after the newest {NEW_SHARE:.0%} of the tags")
            run = partial(time_stage, encoder, pooling=pooling, work=work / pooling)
            cold_seconds = run(tags[: -round(NEW_SHARE * len(tags))])
            warm_seconds = run(tags)
            print(f"  {cold_seconds / warm_seconds:.1f} times")


if __name__ == "__main__":
    main()
