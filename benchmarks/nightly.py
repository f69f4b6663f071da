"""The time of `prepare` on a synthetic log of 100 daily partitions, and again when the 101st arrives.

From the repository's root:  python -m benchmarks.nightly [--events-a-day N] [--only csv+text]...
"""

import argparse
import json
import resource
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import RECMILL, cost_of
from pipeline.stages.embeddings.encoder_source import download_encoder
from pipeline.stages.encoders.text import TextSettings

DAYS, USERS, ITEMS, NEW_ITEMS = 100, 200_000, 20_000, 20
VARIANTS = ("csv", "parquet", "csv+text", "parquet+text")
SETTINGS = {
    "task": "ranking",
    "source.where": "country <> 'XX'",
    "columns.ignore": "session_id,price",
    "events.weights": "{view=1,cart=3,purchase=10}",
    "split.kind": "latest",
}
WORDS = (
    "red blue green black white grey small large vintage modern classic light warm soft wooden steel cotton wool "
    "glass kitchen garden office travel winter summer kids lamp chair table mug bowl bag coat scarf boots clock candle "
    "basket towel blanket bottle notebook mirror set pair pack with for stripes dots flowers stars handle cover"
)


def write_day(source: Path, day: int, events: int, suffix: str) -> None:
    """Write one partition. A few users and items have most of the events, and only the last day has the new items."""
    rng, start = np.random.default_rng(day), datetime(2024, 1, 1) + timedelta(day)
    user = (USERS * rng.random(events) ** 2).astype(int)
    item = ((ITEMS + NEW_ITEMS * (day == DAYS)) * rng.random(events) ** 3).astype(int)
    rows = pl.DataFrame(
        {
            "event_time": np.datetime64(start, "ms") + 1000 * np.sort(rng.integers(86_400, size=events)),
            "user_id": "u" + pl.Series(user).cast(pl.String),
            "item_id": "SKU-" + pl.Series(item).cast(pl.String),
            "event": rng.choice(["view", "cart", "purchase"], events, p=[0.9, 0.07, 0.03]),
            "session_id": user * 1000 + day,
            "price": (item % 9000 + 99) / 100,
            "country": np.array(["XX", *["DE", "FR", "GB"] * 33])[user % 100],
        }
    )
    (folder := source / "interactions" / f"date={start:%Y-%m-%d}").mkdir(parents=True)
    if suffix == "csv":
        rows.write_csv(folder / "part-0.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    else:
        rows.write_parquet(folder / "part-0.parquet")


def write_items(source: Path, count: int) -> None:
    words = np.random.default_rng(0).choice(WORDS.split(), (count, 8))
    ids, titles = [f"SKU-{item}" for item in range(count)], [" ".join(title) for title in words]
    pl.DataFrame({"item_id": ids, "title": titles, "category": words[:, 0]}).write_parquet(source / "items.parquet")


def prepare(label: str, source: Path, data_dir: Path, has_text: bool) -> np.ndarray:
    """Run the command, print its cost, and return its wall and CPU seconds."""
    settings = [f"--set={name}={value}" for name, value in (SETTINGS | {"text.enabled": has_text}).items()]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    options = ["--source", source, "--data-dir", data_dir, "--no-prefect", "--offline", "--json"]
    cost = cost_of(RECMILL, "prepare", "custom", *settings, *options)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    stages = [stage for stage in json.loads(cost.output)["stages"] if stage["seconds"] >= 0.05]
    print(f"  {label:12}{cost} {cpu:6.1f} s of CPU   ", ", ".join(f"{s['name']} {s['seconds']:.1f}" for s in stages))
    return np.array([cost.seconds, cpu])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events-a-day", type=int, default=20_000)
    parser.add_argument("--only", action="append", choices=VARIANTS)
    arguments = parser.parse_args()
    for variant in arguments.only or VARIANTS:
        suffix, _, text = variant.partition("+")
        print(variant)
        if text:
            # The first night is not to pay for the download.
            download_encoder("text", TextSettings().model, "main", offline=False)
        with tempfile.TemporaryDirectory() as scratch:
            source, data_dir = Path(scratch) / "log", Path(scratch) / "data"
            for day in range(DAYS):
                write_day(source, day, arguments.events_a_day, suffix)
            write_items(source, ITEMS)
            first = prepare("first night", source, data_dir, bool(text))
            write_day(source, DAYS, arguments.events_a_day, suffix)
            write_items(source, ITEMS + NEW_ITEMS)
            later = prepare("101st night", source, data_dir, bool(text))
        print("  The 101st takes {:.0%} of the first's time, and {:.0%} of its CPU time.".format(*later / first))


if __name__ == "__main__":
    main()
