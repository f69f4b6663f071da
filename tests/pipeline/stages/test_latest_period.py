import polars as pl
import pytest

from pipeline.partitioned import Partitioned
from pipeline.stages.split.periods import SECONDS_PER_DAY, split_by_periods
from pipeline.stages.split.stage import SplitSettings
from tests.made_up import csv_text, manifest, prepare_own, table

LATEST = {"split.kind": "latest", "split.test": 0}


def held_out_days(days, rows_per_day, extra=()):
    times = [day * SECONDS_PER_DAY for day in range(1, days + 1) for _ in range(rows_per_day)]
    halves = [pl.DataFrame({"timestamp": [*times, *extra][half::2]}) for half in range(2)]
    rows = pl.concat(split_by_periods(Partitioned(halves), SplitSettings(kind="latest", test=0)))
    return rows.filter(split="valid")["timestamp"].n_unique()


@pytest.mark.parametrize(
    ("days", "rows_per_day", "expected"), [(3, 5, 1), (10, 5000, 2), (3650, 200, 7), (3650, 10, 100)]
)
def test_the_latest_period_suits_the_length_of_the_log(days, rows_per_day, expected):
    assert held_out_days(days, rows_per_day) == expected


def test_a_time_far_in_the_future_is_not_the_whole_period():
    assert held_out_days(100, 200, extra=[10**10]) == 5 + 1


def test_a_row_without_a_time_trains(tmp_path):
    rows = [(day % 3, day, f"2024-01-{day:02}") for day in range(1, 11)]
    text = csv_text("user,item,date", [*rows, (0, 11, "")])
    result = prepare_own(tmp_path, {"interactions.csv": text}, LATEST | {"task": "next-item"})
    assert table(result, "interactions").sort("timestamp")["split"].to_list() == ["train"] * 9 + ["valid"] * 2


@pytest.mark.parametrize("task", ["ranking", "labels"])
def test_without_times_the_task_takes_its_default_split_and_says_so(tmp_path, caplog, task):
    files = {"interactions.csv": csv_text("user,item", [(row % 3, row) for row in range(30)])}
    assert manifest(prepare_own(tmp_path, files, LATEST | {"task": task}))["split"]["kind"] == "user-ratio"
    assert "no times that tell the latest period, so they are split by user-ratio" in caplog.text
