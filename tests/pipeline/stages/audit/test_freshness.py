from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import recmill
from pipeline.partitioned import Partitioned
from pipeline.stages.audit.freshness import check_freshness
from pipeline.stages.audit.stage import AuditSettings
from pipeline.stages.audit.statistics import count_days
from recmill import RecmillError
from tests.command import recmill_command
from tests.made_up import prepare_own

MONDAY = date(2024, 1, 1)
# The shop is closed on Saturdays, and Sundays are quiet.
WEEK = [100, 100, 100, 100, 100, 0, 20]
BOUNDS = {"max_age_hours": 24, "min_daily_ratio": 0.5}


def log(last_day, changes=None, clock="T17:00", week=WEEK):
    """Return the days from 1 January 2024 until `last_day`, as the audit records them."""
    days = (MONDAY + timedelta(number) for number in range((date.fromisoformat(last_day) - MONDAY).days + 1))
    rows = {str(day): week[day.weekday()] for day in days} | (changes or {})
    return {day if "T" in day else day + clock: count for day, count in rows.items() if count}


def judge(days, now, **settings):
    moment = datetime.fromisoformat(now).replace(tzinfo=UTC)
    return check_freshness(days, AuditSettings(**BOUNDS | settings), moment)


def test_no_night_of_a_weekly_pattern_fails_once_two_weeks_are_known():
    for night in (MONDAY + timedelta(number) for number in range(14, 45)):
        assert judge(log(str(night - timedelta(1))), f"{night}T03:00").failures == [], night


@pytest.mark.parametrize(
    ("last_day", "now", "hours"),
    [
        ("2024-02-05", "2024-02-07T03:00", "34.0"),
        # From Friday to Monday 58 hours pass, of which Saturday's do not count.
        ("2024-02-02", "2024-02-05T03:00", "34.0"),
    ],
)
def test_a_day_that_has_not_arrived_fails(last_day, now, hours):
    assert judge(log(last_day), now).failures == [
        f"the newest event, of {last_day} 17:00, is {hours} hours old without the closed days, "
        "which breaks audit.max_age_hours=24"
    ]


def test_a_weekly_log_ages_on_every_day():
    days = log("2024-02-05", week=[100, 0, 0, 0, 0, 0, 0])
    assert judge(days, "2024-02-12T17:00", max_age_hours=168).failures == []
    assert len(judge(days, "2024-02-12T18:00", max_age_hours=168).failures) == 1


def test_a_short_day_is_measured_against_its_own_weekday():
    assert judge(log("2024-02-06", {"2024-02-06": 50}), "2024-02-07T03:00").failures == []
    assert judge(log("2024-02-06", {"2024-02-06": 49}), "2024-02-07T03:00").failures == [
        "Tuesday 2024-02-06 has 49 rows where 100 are usual, which breaks audit.min_daily_ratio=0.5"
    ]


def test_in_the_first_week_the_days_before_are_the_measure():
    [failure] = judge(log("2024-01-03", {"2024-01-03": 5}), "2024-01-04T03:00").failures
    assert "has 5 rows where 100 are usual" in failure
    assert judge(log("2024-01-01"), "2024-01-02T03:00").failures == []


def test_a_day_of_a_tiny_log_may_be_short_by_chance():
    assert judge(log("2024-02-06", {"2024-02-06": 1}, week=[6] * 7), "2024-02-07T03:00").failures == []


def test_today_is_not_judged_and_does_not_hide_that_yesterday_is_missing():
    today = {"2024-02-07T02:00": 3}
    assert judge(log("2024-02-06", today), "2024-02-07T03:00").failures == []
    [failure] = judge(log("2024-02-05", today), "2024-02-07T03:00").failures
    assert "Tuesday 2024-02-06 has 0 rows" in failure


def test_a_gap_fails_until_two_open_days_have_followed_it():
    gap = {"2024-02-02": 0}
    [failure] = judge(log("2024-02-04", gap), "2024-02-05T03:00").failures
    assert "Friday 2024-02-02 has 0 rows" in failure
    assert judge(log("2024-02-05", gap), "2024-02-06T03:00").failures == []


def test_a_listed_holiday_is_neither_judged_nor_counted_as_age():
    holiday = {"2024-02-06": 0}
    assert judge(log("2024-02-05"), "2024-02-07T03:00", closed_days="2024-02-06").failures == []
    assert judge(log("2024-02-07", holiday), "2024-02-08T03:00", closed_days=[date(2024, 2, 6)]).failures == []


def test_wrong_dates_in_the_future_do_not_make_a_log_fresh():
    wrong = {"2042-02-06": 2, "8999-01-01": 1}
    fresh, stale = (judge(log(last, wrong), "2024-02-07T03:00") for last in ("2024-02-06", "2024-02-05"))
    assert (fresh.failures, "up to 8999-01-01" in fresh.warnings[0]) == ([], True)
    assert "of 2024-02-05 17:00, is 34.0 hours old" in stale.failures[0]
    assert judge(log("2024-02-06"), "2020-01-01").failures == [
        "no event is dated before now, which is 2020-01-01 00:00"
    ]


def test_local_times_are_judged_by_the_local_clock():
    # In Tokyo it is 03:00 on the 7th, so the short day is over. In Los Angeles it is 10:00 on the 6th.
    days, now = log("2024-02-05", {"2024-02-06T09:00": 4}), "2024-02-06T18:00"
    assert len(judge(days, now, timezone="Asia/Tokyo").failures) == 1
    assert judge(days, now, timezone="America/Los_Angeles", max_age_hours=2).failures == []


def test_a_date_without_a_time_of_day_is_as_old_as_its_end():
    assert judge(log("2024-02-06", clock="T00:00"), "2024-02-07T03:00", max_age_hours=3).failures == []
    assert "is 27.0 hours old" in judge(log("2024-02-05", clock="T00:00"), "2024-02-07T03:00").failures[0]


def test_days_end_at_midnight_and_rows_without_a_time_are_in_none():
    rows = pl.DataFrame({"timestamp": [-1, 0, 86_399, None, 86_400, 2**62]})
    assert count_days(Partitioned([rows[:2], rows[2:]])) == {
        "1969-12-31T23:59:59": 1,
        "1970-01-01T23:59:59": 2,
        "1970-01-02T00:00:00": 1,
        "9000-01-01T00:00:00": 1,
    }


def events(rows_by_day):
    lines = (
        f"u{row % 10},i{day}-{row},2024-01-{day:02} 17:00\n"
        for day, count in enumerate(rows_by_day, 1)
        for row in range(count)
    )
    return {"interactions.csv": "user,item,time\n" + "".join(lines)}


def test_a_bad_night_fails_before_its_name_moves_even_if_all_is_cached(tmp_path, monkeypatch):
    settings = {"task": "ranking"} | {f"audit.{name}": bound for name, bound in BOUNDS.items()}
    monkeypatch.setenv("RECMILL_NOW", "2024-01-04T04:00+01:00")
    good = prepare_own(tmp_path, events([30, 30, 30]), settings)
    assert recmill.audit(good)["checks"]["freshness"] == []

    monkeypatch.setenv("RECMILL_NOW", "2024-01-05T03:00")
    arguments = ["prepare", "custom", "--source", tmp_path / "source", "--data-dir", tmp_path / "data", "--offline"]
    run = recmill_command(*arguments, settings=settings, python=["-X", "importtime"])
    assert (run.returncode, "of 2024-01-03 17:00, is 34.0 hours old" in run.stderr) == (2, True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert imported & {"typer", "polars", "pyarrow", "numpy", "torch", "prefect"} == {"typer"}
    assert not recmill.audit(good)["passed"]

    with pytest.raises(RecmillError, match="Thursday 2024-01-04 has 2 rows where 30 are usual"):
        prepare_own(tmp_path, events([30, 30, 30, 2]), settings)
    assert recmill.Store(tmp_path / "data").path("custom") == good.path


def test_a_bound_can_be_tried_on_a_dataset_that_was_prepared_without_it(tmp_path):
    prepared = prepare_own(tmp_path, events([30, 30, 2]), {"task": "ranking"})
    [failure] = recmill.audit(prepared, settings={"audit.min_daily_ratio": 0.5})["checks"]["freshness"]
    assert "2024-01-03 has 2 rows" in failure


@pytest.mark.parametrize(
    ("settings", "now", "message"),
    [
        ({}, "", "need the events' times"),
        ({"audit.timezone": "Europe"}, "", "name a time zone"),
        ({"audit.closed_days": "Christmas"}, "", "audit.closed_days cannot be 'Christmas'"),
        ({}, "tonight", "RECMILL_NOW cannot be 'tonight'"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, settings, now, message):
    monkeypatch.setenv("RECMILL_NOW", now)
    files = events([30]) if now else {"interactions.csv": "user,item\na,x\na,y\nb,x\n"}
    with pytest.raises(RecmillError, match=message):
        prepare_own(tmp_path, files, {"task": "ranking", "audit.max_age_hours": 24} | settings)
