"""Export a dataset as Parquet files for LensKit, which treats every row as an interaction and allows no pair twice."""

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
from pipeline.inspection.tables import list_encoders, read_table
from pipeline.store.artifact import Artifact

_PIPELINE = """\
[options]
base = "std:topn"

[components.scorer]
class = "lenskit.als.{scorer}"
"""
_RUN = '''\
"""Train pipeline.toml on the training rows, and rank the catalogue for the test users."""

from pathlib import Path

import pandas as pd
from lenskit import Pipeline, batch
from lenskit.data import ItemListCollection, from_interactions_df
from lenskit.metrics import NDCG, Recall, RunAnalysis

if __name__ == "__main__":
    here = Path(__file__).parent
    pipeline = Pipeline.load_config(here / "pipeline.toml")
    pipeline.train(from_interactions_df(pd.read_parquet(here / "train.parquet")))
    test = ItemListCollection.from_df(pd.read_parquet(here / "test.parquet"), "user_id")
    lists = batch.recommend(pipeline, [key.user_id for key in test.keys()], n=10, n_jobs=1)
    print(RunAnalysis(NDCG(n=10), Recall(n=10)).measure(lists, test).list_summary())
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
        vectors = (read_table(dataset, side.vectors(name).file)[VECTOR].alias(name) for name in list_encoders(dataset))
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
    scorer = "ImplicitMFScorer" if has_labels else "BiasedMFScorer"
    (out / "pipeline.toml").write_text(_PIPELINE.format(scorer=scorer), encoding="utf-8")
    (out / "run.py").write_text(_RUN, encoding="utf-8")
