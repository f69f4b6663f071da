"""The time and memory of training list models for a million users and 200,000 items, and of writing every list.

From the repository's root:  python -m benchmarks.million_users FOLDER [MODEL]... [--share 0.1]

The log is synthetic. FOLDER keeps it, and the store, for the next run.
"""

import argparse
import json
import resource
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.generated import once
from benchmarks.measure import RECMILL, cost_of

USERS, ITEMS, CATEGORIES, DAYS = 1_000_000, 200_000, 1_000, 365
# A user has this many favourite categories. Some events stray into any category, and some follow the event before.
INTERESTS, STRAY_SHARE, FOLLOWING_SHARE = 3, 0.2, 0.2


def write_log(folder: Path, n_users: int) -> None:
    """Write about 12 events for each user, with long tails of activity and of popularity."""
    rng = np.random.default_rng(0)
    lengths = 3 + rng.lognormal(1.65, 1.1, n_users).clip(max=3_000).astype(int)
    user = np.repeat(np.arange(n_users), lengths)
    # Items are numbered by category. Popularity follows Zipf's law, both among categories and within each.
    size = ITEMS // CATEGORIES
    category_shares, rank_shares = 1 / (np.arange(CATEGORIES) + 10), 1 / (np.arange(size) + 2)
    draw_categories = partial(rng.choice, CATEGORIES, p=category_shares / category_shares.sum())
    favourites = draw_categories((n_users, INTERESTS))
    category = favourites[user, (INTERESTS * rng.random(len(user)) ** 2).astype(int)]
    category = np.where(rng.random(len(user)) < STRAY_SHARE, draw_categories(len(user)), category)
    item = category * size + rng.choice(size, len(user), p=rank_shares / rank_shares.sum())
    # Each item has three accessories in its category, which no model of broad tastes can know.
    accessories = np.arange(ITEMS)[:, None] // size * size + rng.integers(size, size=(ITEMS, 3))
    follows = np.flatnonzero((rng.random(len(user) - 1) < FOLLOWING_SHARE) & (user[1:] == user[:-1])) + 1
    item[follows] = accessories[item[follows - 1], rng.integers(3, size=len(follows))]
    seconds = DAYS * 86_400
    time = np.sort(user * seconds + rng.integers(seconds, size=len(user))) % seconds + 1_700_000_000
    ids = rng.permutation(ITEMS)
    events = pl.DataFrame({"user_id": user, "item_id": ids[item], "timestamp": time})
    events.sort("timestamp", "user_id").write_parquet(folder / "interactions.parquet")
    categories = "category " + pl.Series(np.arange(ITEMS) // size).cast(pl.String)
    pl.DataFrame({"item_id": ids, "category": categories}).write_parquet(folder / "items.parquet")


def run(label: str, *arguments: object) -> dict:
    """Run a command, print its cost, and return its JSON."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = cost_of(RECMILL, *arguments, "--no-prefect", "--json")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label:24} {cpu_seconds:7.0f} CPU s {cost}", flush=True)
    return json.loads(cost.output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["ials", "hybrid"], metavar="MODEL")
    parser.add_argument("--share", type=float, default=1.0, help="of the million users")
    arguments = parser.parse_args()
    n_users = round(arguments.share * USERS)
    source = once(arguments.folder / f"log-{n_users}", partial(write_log, n_users=n_users))
    print(f"{n_users:,} users, {pq.read_metadata(source / 'interactions.parquet').num_rows:,} events", flush=True)
    store = ["--data-dir", arguments.folder / "data"]
    recipe = ["custom", "--source", source, "--set=task=ranking", *store]
    run("prepare", "prepare", *recipe)
    for model in arguments.models:
        trained = run(f"train {model}", "train", *recipe, "--model", model)
        own, popular = (trained[name]["test"]["ndcg@10"] for name in ("metrics", "popularity"))
        print(f"  test NDCG@10 {own:.4f}, against popularity's {popular:.4f}", flush=True)
        lists = arguments.folder / f"{model}-{n_users}.parquet"
        run(f"recommend --all, {model}", "recommend", trained["path"], "--all", "--out", lists, *store)
        print(f"  {pq.read_metadata(lists).num_rows:,} rows", flush=True)


if __name__ == "__main__":
    main()
