"""How good `recmill recommend --new-items` is: a source's test items, kept out of the dataset and added to the model.

python -m benchmarks.new_items RECIPE ZIP [--model NAME] [--data-dir DIR]

The zip has an items.parquet, and an interactions.parquet whose test items have no other rows.
"""

import argparse
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

import recmill

TOP = 20


def read_tables(archive: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    with zipfile.ZipFile(archive) as source:
        members = {Path(name).stem: name for name in source.namelist()}
        rows, items = (pl.read_parquet(source.read(members[name])) for name in ("interactions", "items"))
    return rows.with_columns(pl.col("user_id", "item_id").cast(pl.String)), items.cast({"item_id": pl.String})


def recall_and_ndcg(lists: pl.DataFrame, test: pl.DataFrame) -> str:
    """Average over all users with test rows. One who has no list counts as zero."""
    ideal = np.cumsum(1 / np.log2(np.arange(TOP) + 2))
    ranked = test.join(lists, on=["user_id", "item_id"], how="left").group_by("user_id")
    users = ranked.agg(pl.len(), hits=pl.col("rank").count(), gain=(1 / (pl.col("rank") + 1).log(2)).sum())
    n_liked, hits, gain = (users[name].to_numpy() for name in ("len", "hits", "gain"))
    ndcg = gain / ideal[np.minimum(n_liked, TOP) - 1]
    return f"Recall@{TOP} {np.mean(hits / n_liked):.4f}, NDCG@{TOP} {ndcg.mean():.4f} over {len(users)} users"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("archive", type=Path)
    parser.add_argument("--model", default="content")
    parser.add_argument("--data-dir", type=Path, help="default: a temporary one")
    arguments = parser.parse_args()
    rows, items = read_tables(arguments.archive)
    test, is_new = rows.filter(split="test"), pl.col("item_id").is_in(rows.filter(split="test")["item_id"].implode())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data_dir, source, new = arguments.data_dir or scratch / "data", scratch / "source", scratch / "new.parquet"
        source.mkdir()
        rows.filter(~is_new).write_parquet(source / "interactions.parquet")
        items.filter(is_new).write_parquet(new)
        for way, catalogue, added in (("Added", items.filter(~is_new), new), ("In the dataset", items, None)):
            catalogue.write_parquet(source / "items.parquet")
            trained = recmill.train(
                arguments.recipe, model=arguments.model, source=source, settings={"split.test": 0}, data_dir=data_dir
            )
            start = time.process_time()
            lists = recmill.recommend_all(trained, top=TOP, only=new, new_items=added, data_dir=data_dir).path
            seconds = time.process_time() - start
            print(f"{way}: {recall_and_ndcg(pl.read_parquet(lists), test)}; the lists took {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
