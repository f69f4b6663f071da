"""Do cold and warm items compete fairly in one list, and what do the items' vectors change?

A split by items has only cold test rows. So a fifth of its training rows is held out too, and a fifth of its test rows
is kept, which gives both kinds of item the same chance to be a target. No model is told how popular cold items are.

python -m benchmarks.cold_and_warm DATASET... [--model NAME]... [--vectors all|none|NAMES]...
"""

import argparse
import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, Interactions, load_dataset
from recmodels.evaluation.lists import HeldOutLists
from recmodels.recommender import FitContext, Recommender
from recmodels.registry import find_class, settings_for
from recmodels.training.fit import fit_recommender

SHARE, CUTOFF = 0.2, 20
COLUMNS = ("Warm lists", "Cold lists", "Mixed lists", "Cold share of those", "Hits of the cold", "Hits of the warm")


def with_mixed_test_rows(dataset: Dataset) -> tuple[Dataset, Tensor]:
    """Return the dataset with warm and cold test rows, and an (items,) mask of the items that those were drawn from."""
    train, test = dataset.splits["train"], dataset.splits["test"]
    generator = torch.Generator().manual_seed(0)
    is_moved, is_kept = (torch.rand(len(rows), generator=generator) < SHARE for rows in (train, test))
    is_candidate = torch.bincount(torch.cat([train.item, test.item]), minlength=dataset.features.n_items) > 0
    mixed = Interactions.concat([train.select(is_moved), test.select(is_kept)])
    return replace(dataset, splits={"train": train.select(~is_moved), "test": mixed}), is_candidate


def measure(model: Recommender, dataset: Dataset, is_candidate: Tensor) -> list[float]:
    """Return the values of COLUMNS: three NDCGs, and three shares of the entries of the mixed lists."""
    n_items, histories, targets = dataset.features.n_items, dataset.histories(["train"]), dataset.histories(["test"])
    is_cold = is_candidate & (torch.bincount(histories.items, minlength=n_items) == 0)
    warm, cold, mixed = (
        HeldOutLists(histories, targets.filter(mask[targets.items]), dataset.features, [CUTOFF], mask)
        for mask in (is_candidate & ~is_cold, is_cold, is_candidate)
    )
    mixed.rank(model, warm, cold)
    ndcgs = [float(lists.accuracy()[f"ndcg@{CUTOFF}"].mean()) for lists in (warm, cold, mixed)]
    is_hit, lists_cold = torch.as_tensor(mixed.hits()), is_cold[mixed.items]
    return [*ndcgs, *(float(mask.float().mean()) for mask in (lists_cold, is_hit[lists_cold], is_hit[~lists_cold]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="folders of the task ranking, split by items")
    parser.add_argument("--model", action="append", help="default: hybrid")
    parser.add_argument("--vectors", action="append", help="values of train.vectors; default: all and none")
    arguments = parser.parse_args()
    print("| Model | Vectors |", " | ".join(COLUMNS), "|")
    print("| --- " * (2 + len(COLUMNS)) + "|")
    for name, vectors in itertools.product(arguments.model or ["hybrid"], arguments.vectors or ["all", "none"]):
        settings, runs = settings_for(name, {"vectors": vectors}, task="ranking"), []
        for seed, folder in enumerate(arguments.datasets):
            dataset, is_candidate = with_mixed_test_rows(load_dataset(folder, settings))
            build = partial(find_class(name, "ranking"), settings=settings)
            model, _ = fit_recommender(build, dataset, FitContext(seed, torch.device("cpu")))
            runs.append(measure(model, dataset, is_candidate))
        columns = torch.tensor(runs).T
        cells = (f"{values.mean():.4f}" + (f" ± {values.std():.4f}" if len(runs) > 1 else "") for values in columns)
        print(f"| `{name}` | {vectors} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
