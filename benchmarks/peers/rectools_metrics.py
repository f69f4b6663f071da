"""Compute the list metrics of a made-up case with RecTools, and print the fixture that holds recmill's to them.

Run it in an environment that has rectools:

    python benchmarks/peers/rectools_metrics.py > tests/recmodels/rectools_metrics.json
"""

import json
from importlib.metadata import version

import numpy as np
import pandas as pd
from rectools import metrics

N_USERS, N_ITEMS, CUTOFFS = 30, 80, (1, 5, 10, 20)


def table(items_by_user: list[list[int]]) -> pd.DataFrame:
    """Turn each user's items into rows that count their ranks from 1."""
    rows = [(user, item, rank) for user, items in enumerate(items_by_user) for rank, item in enumerate(items, 1)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rank"])


def main() -> None:
    """Draw histories, held-out items and lists that all favour the low item ids, and measure the lists."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, N_ITEMS + 1) ** 1.5
    case: dict[str, list[list[int]]] = {"histories": [], "held_out": [], "lists": []}
    for _ in range(N_USERS):
        liked, ranked = (rng.choice(N_ITEMS, N_ITEMS, replace=False, p=chances / chances.sum()) for _ in range(2))
        n_seen, n_held_out = rng.integers(1, 9), rng.choice([1, 2, 4, 12, 25])
        case["histories"].append(liked[:n_seen].tolist())
        case["held_out"].append(liked[n_seen : n_seen + n_held_out].tolist())
        case["lists"].append(ranked[~np.isin(ranked, liked[:n_seen])][: max(CUTOFFS)].tolist())
    wanted = {}
    for k in CUTOFFS:
        wanted |= {
            f"ndcg@{k}": metrics.NDCG(k, divide_by_achievable=True),
            f"recall@{k}": metrics.Recall(k),
            f"precision@{k}": metrics.Precision(k),
            f"mrr@{k}": metrics.MRR(k),
            f"map@{k}": metrics.MAP(k),
            f"coverage@{k}": metrics.CatalogCoverage(k, normalize=True),
            f"novelty@{k}": metrics.MeanInvUserFreq(k),
            f"popularity_bias@{k}": metrics.AvgRecPopularity(k),
        }
    found = metrics.calc_metrics(
        wanted, table(case["lists"]), table(case["held_out"]), table(case["histories"]), np.arange(N_ITEMS)
    )
    # RecTools counts an item's users, where recmill takes their share.
    found = {name: value / N_USERS if name.startswith("popularity") else value for name, value in found.items()}
    print(json.dumps({"rectools": version("rectools"), "n_items": N_ITEMS, **case, "metrics": found}))


if __name__ == "__main__":
    main()
