"""A dataset does not depend on how its rows are partitioned, nor on where the partitions are computed."""

import pickle
from collections import Counter
from dataclasses import dataclass, replace
from typing import get_args

import cloudpickle
import numpy as np
import polars as pl
import pytest

from flows.runtime.plan import make_plan
from flows.runtime.request import make_request
from pipeline.partitioned import (
    PARTITION_ROWS_VARIABLE,
    Partitioned,
    Workspace,
    count_by,
    pack_tables,
    shuffle_by_user,
    unpack_tables,
)
from pipeline.stages.parquet_partitions import read_partitions, read_users
from pipeline.stages.split.stage import SplitKind
from pipeline.stages.split.times import SortedTimes
from pipeline.store.stage import Workers
from pipeline.store.store import map_stages
from recmill import RecmillError
from tests.made_up import prepare_own, shop_csv, write_folder

rng, ROWS = np.random.default_rng(0), 400
# A few users have many rows, pairs repeat, and times are tied.
LOG = pl.DataFrame(
    {
        "user": (40 * rng.random(ROWS) ** 2).astype(int),
        "item": (50 * rng.random(ROWS) ** 2).astype(int),
        "time": 1_700_000_000 + 9000 * rng.integers(200, size=ROWS),
    }
)
RATED = LOG.with_columns(rating=rng.integers(1, 6, ROWS))
EVENTS = LOG.with_columns(event=rng.choice(["view", "buy", "refund"], ROWS, p=[0.6, 0.38, 0.02]))
IS_LATE = pl.col("time") > 1_701_400_000
SOURCES = {
    "rated": {
        "interactions.parquet": RATED,
        "tags.parquet": LOG[::3].with_columns(tag=pl.format("tag{}", pl.col("item") % 7)),
    },
    "given": {"interactions.parquet": RATED.filter(~IS_LATE), "test.parquet": RATED.filter(IS_LATE)},
    "untimed": {"interactions.parquet": LOG.drop("time")},
    # Only some parts have fractions of a second, and one has no times but its folder's.
    "events": {
        "interactions/dt=2023-11-15/0.parquet": EVENTS[:20].with_columns(pl.col("time") + 0.5),
        "interactions/dt=2023-11-16/0.parquet": EVENTS[20:350].cast({"user": pl.Float64}),
        "interactions/dt=2023-11-17/0.parquet": EVENTS[350:].drop("time"),
    },
}
GIVEN = {"source.test": "test.parquet", "source.repeats": "keep"}
WEIGHTS = {"task": "ranking", "events.weights": {"view": 1, "buy": 5, "refund": -1}}
FILTERS = {"filter.min_item_rows": 4, "filter.min_rated": 6, "filter.min_tagged": 2, "filter.k_core": 4}
NEGATIVES = {"task": "labels", "negatives.pool": "unrated", "negatives.per_positive": 1.3}
TAGS = {"tfidf.enabled": True, "tfidf.dimension": 2, "text.columns": "tags"}


def of_kind(task, kind):
    source, settings = ("given", GIVEN) if kind == "given-test" else ("rated", {})
    # Ratings are split as labels are, and next items as ranked ones, so those tasks are left to the longer suite.
    marks = [pytest.mark.processes] if task in ("ratings", "next-item") and kind != "auto" else []
    return pytest.param(source, settings | {"task": task, "split.kind": kind}, id=f"{task} {kind}", marks=marks)


CASES = [
    *(of_kind(task, kind) for task in ("ratings", "labels", "ranking", "next-item") for kind in get_args(SplitKind)),
    ("rated", FILTERS | TAGS | {"split.kind": "user-time", "oversample.enabled": True}),
    ("rated", NEGATIVES | {"negatives.sampling": "popularity"}),
    ("rated", NEGATIVES | {"negatives.avoid_held_out": True}),
    ("given", GIVEN | {"split.test": 0}),
    ("untimed", {"task": "ranking", "split.kind": "time"}),
    ("events", WEIGHTS | {"split.kind": "time", "events.half_life_days": 3}),
]


@dataclass(frozen=True)
class PicklingWorkers(Workers):
    """As on a cluster, a task gets copies, and the caller sees only what it returns."""

    def map(self, function, items):
        def copy(value):
            return pickle.loads(cloudpickle.dumps(value))

        function = copy(function)
        return (unpack_tables(copy(pack_tables(function(copy(item))))) for item in items)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("partitions")
    for name, files in SOURCES.items():
        write_folder(root / name, files)
    return root


def manifests(source, settings, data_dir, workers):
    plan = make_plan(make_request("custom", source=source, settings=settings, data_dir=data_dir))
    outcomes = map_stages(plan.stages, replace(plan.store, workers=workers).ensure)
    varying = ("checksum", "cache_entries", "encoders")
    return {
        stage: [entry for entry in outcome.artifact.manifest.items() if entry[0] not in varying]
        for stage, outcome in outcomes.items()
    }


@pytest.mark.parametrize(("source", "settings"), CASES)
def test_tiny_partitions_on_workers_give_every_stage_the_bytes_and_the_report_of_one(
    root, monkeypatch, source, settings
):
    monkeypatch.setattr("pipeline.stages.tables._ROWS_PER_GROUP", 64)
    whole = manifests(root / source, settings, root / "whole", Workers())
    monkeypatch.setenv(PARTITION_ROWS_VARIABLE, "70")
    assert manifests(root / source, settings, root / "tiny", PicklingWorkers(2)) == whole
    assert not list(root.glob("tiny/processed/*/*/.scratch"))


@pytest.mark.parametrize("text", ["0", "-5", "2e6"])
def test_a_partition_size_that_is_no_positive_number_is_refused(tmp_path, monkeypatch, text):
    monkeypatch.setenv(PARTITION_ROWS_VARIABLE, text)
    with pytest.raises(RecmillError, match="RECMILL_PARTITION_ROWS must be a whole number of at least 1"):
        prepare_own(tmp_path, {"interactions.csv": shop_csv()})


def test_a_shuffle_keeps_each_users_rows_together_and_in_order(tmp_path):
    rows = pl.DataFrame({"user_idx": [3, 0, 1, 1, 2, 1, 1, 0, 1, 4, 1]}).with_row_index()
    chunks = Partitioned(list(rows.iter_slices(4)), workspace=Workspace(tmp_path, partition_rows=3))
    partitions = [own["index"].to_list() for own in shuffle_by_user(chunks, np.array([2, 6, 1, 1, 1]))]
    assert partitions == [[1, 2, 3, 5, 6, 7, 8, 10], [4], [0, 9]]


@pytest.mark.parametrize(
    ("users", "row_ids", "sizes"),
    [
        ([0, 0, 0, 1, 2, 2, 3], range(7), [3, 3, 1]),
        ([0, 0, 0, 1, 2, 2, 0], range(7), [7]),
        ([0, 0, 0, 1, 2, 2, None], range(7), [7]),
        ([0, 0, 0, 1, 2, 2, 3], [0, 1, 2, 3, 4, 5, 0], [7]),
    ],
)
def test_a_file_is_cut_between_users_unless_it_is_out_of_order(tmp_path, monkeypatch, users, row_ids, sizes):
    monkeypatch.setattr("pipeline.stages.parquet_partitions._ROWS_PER_BATCH", 2)
    rows = pl.DataFrame({"user_idx": users, "row_id": row_ids})
    rows.write_parquet(tmp_path / "rows", row_group_size=2)
    partitions = list(read_partitions(tmp_path / "rows", Workspace(partition_rows=2), increasing=["row_id"]))
    assert [own.height for own in partitions] == sizes
    assert pl.concat(partitions).equals(rows)
    assert read_users(tmp_path / "rows", pl.Series([2, 1]))["row_id"].to_list() == [3, 4, 5]


@pytest.mark.parametrize("keys", [[5, -2, 5, 9] * 3, [5, 2**40, None] * 4, list("abca" * 3)])
def test_counts_add_up_over_partitions(keys):
    rows = pl.DataFrame({"key": keys}).cast({pl.String: pl.Categorical})
    assert dict(count_by(Partitioned([rows[:5], rows[:0], rows[5:]]), "key").rows()) == Counter(keys)


def test_sorted_times_are_those_of_a_sort():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"timestamp": 1024 * rng.integers(-9, 9, 40), "nanosecond": rng.integers(3, size=40)})
    times, expected = SortedTimes(Partitioned([rows[:25], rows[25:]])), sorted(rows.rows())
    assert [times[rank] for rank in range(len(times))] == expected
    for seconds in (-(10**6), -4096, 0, 0.5, 4096, 10**6):
        assert times.count_before(seconds) == sum(time < seconds for time, _ in expected)
    assert times.quantile(0.8, 30) == rows.sort("timestamp")[:30]["timestamp"].quantile(0.8, "lower")
