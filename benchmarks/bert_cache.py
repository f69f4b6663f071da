"""Time the bert stage on ML-10M's tags, and again with a warm vector cache.

From the repository's root:  python -m benchmarks.bert_cache ML_10M_ZIP
"""

import argparse
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from typing import get_args

import polars as pl

from benchmarks.measure import seconds_of
from pipeline.config.schema import SIDES, TAG
from pipeline.stages.embeddings.bert import embed
from pipeline.stages.embeddings.bert_encoder import BertEncoder
from pipeline.stages.embeddings.encoder_source import HubEncoder
from pipeline.stages.embeddings.stage import Pooling
from pipeline.store.hashing import FileHashes
from pipeline.store.stage import BuildContext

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
    """Print the times of both runs with each pooling."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    arguments = parser.parse_args()
    tags = read_tags(arguments.archive)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        model = HubEncoder("bert", "bert-base-uncased", "main", work).fetch(FileHashes(work / "hashes"))
        encoder = BertEncoder(model, "cpu")
        encoder.encode([encoder.windows([tag])[0][0] for tag in encoder.tokenize(tags[TAG][:8].to_list())])
        for pooling in get_args(Pooling):
            print(f"With {pooling} pooling, before and after the newest {NEW_SHARE:.0%} of the tags")
            run = partial(time_stage, encoder, pooling=pooling, work=work / pooling)
            cold_seconds = run(tags[: -round(NEW_SHARE * len(tags))])
            warm_seconds = run(tags)
            print(f"  {cold_seconds / warm_seconds:.1f} times")


if __name__ == "__main__":
    main()
