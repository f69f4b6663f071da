"""How far a user's best item falls once the model no longer has the items that `--explain` names.

A model for lists is given the history without them. The hybrid for labels and ratings is trained again without those
rows. Both are compared with leaving out as many random items of the history, and as many of the nearest ones by the
cosine of their audiences, which is the usual explanation that does not look at the model.

python -m benchmarks.explanations DATASET_FOLDER [--model NAME]... [--users N]
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Dataset, load_dataset
from recmodels.data.dataset_folder import read_manifest
from recmodels.data.histories import Histories
from recmodels.recommender import FitContext, Recommender
from recmodels.registry import find_class, settings_for
from recmodels.serving.explanation import MAX_REASONS, contributions
from recmodels.training.fit import fit_recommender

CHOICES = ("named", "nearest", "random")


def fit(name: str, dataset: Dataset) -> Recommender:
    """Fit a model with its default settings."""
    task = dataset.features.task.name
    build = partial(find_class(name, task), settings=settings_for(name, {}, task=task))
    return fit_recommender(build, dataset, FitContext(0, torch.device("cpu")))[0]


def scores_without(name: str, model: Recommender, dataset: Dataset, histories: Histories, pairs: Tensor) -> Tensor:
    """Return the (users, items) scores without some pairs, each of which is `user * n_items + item`."""
    n_items, train = dataset.features.n_items, dataset.splits["train"]
    if model.uses_histories:
        events = histories.users[histories.rows] * n_items + histories.items
        return model.score_items(histories.filter(~torch.isin(events, pairs)))
    kept = train.select(~torch.isin(train.user * n_items + train.item, pairs))
    return fit(name, replace(dataset, splits={**dataset.splits, "train": kept})).score_items(histories)


def measure(name: str, dataset: Dataset, n_users: int) -> str:
    """Return a row of the table."""
    model, everyone, n_items = fit(name, dataset), dataset.histories(["train"]), dataset.features.n_items
    torch.manual_seed(0)
    users = (everyone.lengths > 2 * MAX_REASONS).nonzero().flatten()
    histories = everyone.select(users[torch.randperm(len(users))[:n_users]])
    audiences, is_seen = normalize(everyone.to_dense(n_items).T.float()), histories.to_dense(n_items)
    best_scores, best = model.score_items(histories).masked_fill(is_seen, -torch.inf).max(dim=1, keepdim=True)
    left_out: dict[str, list[Tensor]] = {choice: [] for choice in CHOICES}
    totals, start = [], time.process_time()
    for position, user in enumerate(histories.users):
        sources, amounts = contributions(model, histories.select(torch.tensor([position])), best[position])
        orders = (amounts[:, 0], audiences[sources] @ audiences[best[position, 0]], torch.rand(len(sources)))
        for choice, order in zip(CHOICES, orders, strict=True):
            left_out[choice].append(user * n_items + sources[order.topk(MAX_REASONS).indices])
        totals.append(amounts[:, 0].topk(MAX_REASONS).values.sum())
    cells = [name, f"{(time.process_time() - start) / len(histories):.2f}"]
    for choice in CHOICES:
        scores = scores_without(name, model, dataset, histories, torch.cat(left_out[choice]))
        after = scores.gather(1, best)
        ranks = 1 + ((scores > after) & ~is_seen).sum(dim=1)
        falls = (best_scores - after).flatten()
        cells.append(f"rank {ranks.double().log().mean().exp():.1f}, score {-falls.mean():+.3f}")
        if choice == "named":
            correlation = torch.stack([torch.stack(totals), falls]).corrcoef()[0, 1]
            cells.insert(2, f"{torch.stack(totals).mean():.3f}, r = {correlation:.2f}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", action="append", help="default: hybrid")
    parser.add_argument("--users", type=int, default=200)
    arguments = parser.parse_args()
    print(
        "| Model | Seconds a user | Sum of the named contributions | Without the", " | Without the ".join(CHOICES), "|"
    )
    print("| --- " * (3 + len(CHOICES)) + "|")
    for name in arguments.model or ["hybrid"]:
        settings = settings_for(name, {}, task=read_manifest(arguments.dataset)["task"])
        print(measure(name, load_dataset(arguments.dataset, settings), arguments.users), flush=True)


if __name__ == "__main__":
    main()
