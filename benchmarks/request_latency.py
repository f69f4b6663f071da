"""The CPU time of one request with a filter, on a synthetic shop with 10,000 items.

From the repository's root:  python -m benchmarks.request_latency [--data-dir DIR] [MODEL]...

Each model is loaded once. It is trained first, which takes minutes for hybrid, unless DIR has it already.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import torch

import recmill
from benchmarks.generated import once

USERS, ITEMS, EVENTS, CATEGORIES, DAYS = 3_000, 10_000, 100_000, 50, 180
REQUESTS, WARM_UP = 300, 10
SETTINGS = {"task": "ranking", "split.kind": "time", "columns.ignore": "in_stock"}
# Fewer queries only shorten the training of the hybrid's ranker. A request does the same work.
MODEL_SETTINGS = {"hybrid": {"train.queries": 1_000}}


def write_shop(folder: Path) -> None:
    """Users differ in activity, and take most items from one category. A fifth of the items are out of stock."""
    rng, size = np.random.default_rng(0), ITEMS // CATEGORIES
    activity = rng.lognormal(size=USERS)
    user = rng.choice(USERS, EVENTS, p=activity / activity.sum())
    category = np.where(rng.random(EVENTS) < 0.7, user % CATEGORIES, rng.integers(CATEGORIES, size=EVENTS))
    item = category * size + (size * rng.random(EVENTS) ** 2).astype(int)
    timestamp = 1_700_000_000 + rng.integers(DAYS * 86_400, size=EVENTS)
    pl.DataFrame({"user_id": user, "item_id": item, "timestamp": timestamp}).write_csv(folder / "interactions.csv")
    ids, words = np.arange(ITEMS), rng.integers(2_000, size=(ITEMS, 3))
    items = {
        "item_id": ids,
        "title": [" ".join(f"word{word}" for word in title) for title in words],
        "category": [f"category {number}" for number in ids // size],
        "price": rng.lognormal(3.3, 0.8, ITEMS).round(2),
        "in_stock": rng.random(ITEMS) < 0.8,
    }
    pl.DataFrame(items).write_csv(folder / "items.csv")


def requests_of(model: recmill.Model, in_stock: list[str]) -> dict[str, Callable[[str, int], object]]:
    """Return the kinds of request, each a function of a user and the request's number."""
    where = "in_stock and price < 50"
    return {
        "no filter": lambda user, _: model.recommend(user),
        "the same where": lambda user, _: model.recommend(user, where=where),
        "a new where each time": lambda user, number: model.recommend(user, where=f"{where}.{number:03}"),
        f"only {len(in_stock):,} ids": lambda user, _: model.recommend(user, only=in_stock),
        "where and max_per": lambda user, _: model.recommend(user, where=where, max_per={"category": 2}),
    }


def milliseconds(request: Callable[[str, int], object], users: list[str]) -> list[float]:
    """Return each request's CPU time, over all threads of the process."""
    times = []
    for number, user in enumerate(users):
        started = time.process_time()
        request(user, number)
        times.append(1000 * (time.process_time() - started))
    return times[WARM_UP:]


def measure(name: str, data_dir: Path) -> None:
    source = once(data_dir / "shop", write_shop)
    settings = SETTINGS | MODEL_SETTINGS.get(name, {})
    trained = recmill.train("custom", model=name, source=source, settings=settings, data_dir=data_dir, device="cpu")
    known = recmill.open_dataset(trained.dataset).polars("users")["user_id"]
    users = known.sample(WARM_UP + REQUESTS, seed=0).to_list()
    in_stock = pl.read_csv(source / "items.csv").filter("in_stock")["item_id"].cast(pl.String).to_list()
    threads = torch.get_num_threads()
    # A service runs requests side by side, and more threads for one would only add the time that they wait.
    torch.set_num_threads(1)
    for kind, request in requests_of(recmill.load_model(trained), in_stock).items():
        times = milliseconds(request, users)
        mean, (median, high) = statistics.mean(times), np.percentile(times, [50, 95])
        print(f"{name:8} {kind:24} mean {mean:6.2f} ms  median {median:6.2f} ms  95th percentile {high:6.2f} ms")
    torch.set_num_threads(threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["ials", "hybrid"], metavar="MODEL")
    parser.add_argument("--data-dir", type=Path, help="keeps the shop and the models for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            measure(name, arguments.data_dir or Path(scratch))


if __name__ == "__main__":
    main()
