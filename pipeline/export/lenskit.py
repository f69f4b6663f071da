"""Export a dataset as Parquet files for LensKit, which treats every row as an interaction and allows no pair twice."""

import json
from pathlib import Path

import polars as pl

from pipeline.config.schema import (
    FIELD,
    INTERACTIONS,
    ITEM_ID,
    LABEL,
    RATING,
    SIDES,
    SPLIT,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_ID,
    VALID,
    VALUE,
    VECTOR,
    WEIGHT,
)
from pipeline.config.task import predicts_lists
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact

_PIPELINE = """\
[options]
base = "std:topn"

[components.scorer]
class = "lenskit.als.{scorer}"
"""
_RUN = '''\
"""Train pipeline.toml on the TRAINING files, and rank the catalogue for the users of the HELD_OUT file."""

from pathlib import Path

import pandas as pd
from lenskit import Pipeline, batch
from lenskit.data import ItemListCollection, from_interactions_df
from lenskit.metrics import NDCG, Recall, RunAnalysis

TRAINING = {training}
HELD_OUT = {held_out}

if __name__ == "__main__":
    here = Path(__file__).parent
    rows = pd.concat(pd.read_parquet(here / file) for file in TRAINING)
    pipeline = Pipeline.load_config(here / "pipeline.toml")
    pipeline.train(from_interactions_df(rows.drop_duplicates(["user_id", "item_id"], keep="last")))
    held_out = ItemListCollection.from_df(pd.read_parquet(here / HELD_OUT), "user_id")
    lists = batch.recommend(pipeline, [key.user_id for key in held_out.keys()], n=10, n_jobs=1)
    print(RunAnalysis(NDCG(n=10), Recall(n=10)).measure(lists, held_out).list_summary())
'''


def write(dataset: Artifact, out: Path) -> None:
    """Write the splits, attributes and vectors, with a LensKit pipeline and a script that runs it.

    Args:
        dataset: A finished dataset. Its negatives, if any, go to files of their own.
        out: An empty folder.
    """
    rows = read_table(dataset, INTERACTIONS.file)
    for side in SIDES:
        table = read_table(dataset, side.table.file)
        rows = rows.with_columns(table[side.id].gather(rows[side.idx]))
        encoders = side.encoders(dataset.manifest["files"])
        vectors = (read_table(dataset, side.vectors(name).file)[VECTOR].alias(name) for name in encoders)
        table.drop(side.idx).with_columns(vectors).write_parquet(out / side.table.file)
        pairs = read_table(dataset, side.attributes.file)
        pairs.select(table[side.id].gather(pairs[side.idx]), FIELD, VALUE, WEIGHT).write_parquet(
            out / side.attributes.file
        )
    has_labels = LABEL in rows.columns
    columns = [name for name in (USER_ID, ITEM_ID, RATING, TIMESTAMP) if name in rows.columns]
    for split in (TRAIN, VALID, TEST):
        part = rows.filter(pl.col(SPLIT) == split)
        observed = part.filter(pl.col(LABEL) == 1) if has_labels else part
        distinct = observed.unique([USER_ID, ITEM_ID], keep="last", maintain_order=True)
        distinct.select(columns).write_parquet(out / f"{split}.parquet")
        if has_labels:
            part.filter(pl.col(LABEL) == 0).select(USER_ID, ITEM_ID).write_parquet(out / f"{split}_negatives.parquet")
    scorer = "BiasedMFScorer" if RATING in rows.columns else "ImplicitMFScorer"
    (out / "pipeline.toml").write_text(_PIPELINE.format(scorer=scorer), encoding="utf-8")
    (out / "run.py").write_text(_run_script(dataset), encoding="utf-8")


def _run_script(dataset: Artifact) -> str:
    held_out = TEST if dataset.manifest["splits"][TEST] else VALID
    # A list is tested without the user's validation items, and LensKit leaves out only the items that it trained on.
    training = [TRAIN, VALID] if held_out == TEST and predicts_lists(dataset.manifest["task"]) else [TRAIN]
    files = [f"{split}.parquet" for split in training]
    return _RUN.format(training=json.dumps(files), held_out=f'"{held_out}.parquet"')
