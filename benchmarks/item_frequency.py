"""Test AUC by the item's number of training positives, which shows whether a model's lead comes from rare items.

A catalogue of the items with a positive in any split gives rare items away: one that has few training positives must
have held-out ones, or it would not be in the catalogue.

python -m benchmarks.item_frequency RECIPE SOURCE [--model NAME]... [--data-dir FOLDER]
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import polars as pl

import recmill
from recmodels.tasks import TASKS

# Each group holds the items with at least so many training positives, and fewer than the next group's.
GROUP_STARTS = (0, 1, 2, 3, 5, 10)
SETTINGS = {"train.catalogue_users": 0}


def scored_test_rows(dataset: recmill.Dataset, models: list[str], data_dir: Path) -> pl.DataFrame:
    """Return the test rows, with their item's `positives` in training and a column of scores for each model."""
    rows = dataset.polars()
    positives = rows.filter(split="train", label=1).group_by("item_idx").len("positives")
    test = rows.filter(split="test").join(positives, on="item_idx", how="left")
    for model in models:
        trained = recmill.train(dataset, model=model, settings=SETTINGS, data_dir=data_dir)
        scores = pl.read_parquet(trained.path / "predictions.parquet").select("row_id", pl.col("score").alias(model))
        test = test.join(scores.cast({"row_id": test["row_id"].dtype}), on="row_id")
    return test.with_columns(pl.col("positives").fill_null(0))


def print_table(test: pl.DataFrame, models: list[str]) -> None:
    """Print a Markdown table of each model's AUC within each group of items, and without the rarest groups."""
    count = pl.col("positives")
    groups = {
        str(start) if end == start + 1 else f"{start} to {end - 1}": count.is_between(start, end - 1)
        for start, end in itertools.pairwise(GROUP_STARTS)
    }
    groups |= {f"{start} or more": count >= start for start in reversed(GROUP_STARTS)}
    print("| Training positives | Test rows | Share labelled 1 |", " | ".join(models), "|")
    print("| --- " * (3 + len(models)) + "|")
    for name, is_in_group in groups.items():
        rows = test.filter(is_in_group)
        if rows["label"].n_unique() == 2:
            aucs = (f"{overall_auc(rows, model):.4f}" for model in models)
            print(f"| {name} | {rows.height:,} | {rows['label'].mean():.2f} |", " | ".join(aucs), "|")


def overall_auc(rows: pl.DataFrame, model: str) -> float:
    """Compute one AUC over all these rows, whichever user they belong to."""
    return TASKS["labels"].metrics["auc"].overall(*(rows[name].to_numpy() for name in ("user_idx", "label", model)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", action="append", help="default: hybrid, fm and popularity")
    parser.add_argument("--data-dir", type=Path, help="default: a temporary folder")
    arguments = parser.parse_args()
    models = arguments.model or ["hybrid", "fm", "popularity"]
    with tempfile.TemporaryDirectory() as scratch:
        data_dir = arguments.data_dir or Path(scratch)
        dataset = recmill.open_dataset(recmill.prepare(arguments.recipe, source=arguments.source, data_dir=data_dir))
        print_table(scored_test_rows(dataset, models, data_dir), models)


if __name__ == "__main__":
    main()
