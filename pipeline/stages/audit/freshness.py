"""Check that a log is up to date, and that its last days have about as many rows as usual.

The verdict depends on the clock, so it cannot be cached. The audit stage only records the rows of each day, and every
run judges that record again. This module imports nothing heavy, since a night on which nothing arrived builds nothing.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import islice
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo

from pipeline import clock
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.audit.stage import AuditSettings

# The audit's report has the days under this key. It maps the time of each day's last event to the day's rows.
DAYS = "days"
DAY = timedelta(days=1)
# With one day only, a partition that never came would pass as soon as the next one did.
CHECKED_DAYS = 2
USUAL_WEEKS = 4
# A log that is empty on more days of the week is not a daily one, and its age is taken as it is.
MAX_CLOSED_WEEKDAYS = 3
# No time zone is further ahead of UTC, so an event that is dated later than this has a wrong date.
MAX_AHEAD = timedelta(hours=14)
# A day with a handful of rows can fall short by chance, which this many standard deviations of a Poisson count allow.
CHANCE_DEVIATIONS = 3


@dataclass
class Freshness:
    """Holds the failures of the freshness checks, and their warnings."""

    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def require_fresh(manifest: Mapping[str, Any]) -> None:
    """Raise RecmillError if a dataset breaks its recipe's bounds on freshness at this moment."""
    settings = AuditSettings(**manifest["recipe"]["audit"])
    if not settings.checks_freshness:
        return
    freshness = check_freshness(manifest["audit"][DAYS], settings, clock.now())
    for warning in freshness.warnings:
        log.warning("%s", warning)
    if freshness.failures:
        raise RecmillError(
            f"The audit failed on freshness: {'; '.join(freshness.failures)}.\n"
            "The dataset and the model in service stay as they were. Run again once the rows have arrived. If a day "
            "really had so few, as on a holiday, list it in audit.closed_days."
        )


def check_freshness(days: Mapping[str, int], settings: AuditSettings, now: datetime) -> Freshness:
    """Judge a log's age and its last days.

    Args:
        days: The rows of each day, by the time of its last event, as the audit stage records them.
        settings: The bounds.
        now: The current time, with its zone.
    """
    now = (now.astimezone(ZoneInfo(settings.timezone)) if settings.timezone else now).replace(tzinfo=None)
    rows = {datetime.fromisoformat(last): count for last, count in days.items()}
    past = {last: count for last, count in rows.items() if last <= now + MAX_AHEAD}
    result = Freshness()
    if future := rows.keys() - past.keys():
        result.warnings.append(
            f"The log has rows that are dated in the future, up to {max(future):%Y-%m-%d}. They do not count as new.\n"
            "Correct their times, since a split by time takes them for the latest."
        )
    if not past:
        result.failures.append(f"no event is dated before now, which is {now:%Y-%m-%d %H:%M}")
        return result
    daily_rows = _DailyRows(past, settings.closed_days)
    if settings.max_age_hours is not None and (age := daily_rows.age_hours(now)) > settings.max_age_hours:
        result.failures.append(
            f"the newest event, of {max(past):%Y-%m-%d %H:%M}, is {age:,.1f} hours old without the closed days, "
            f"which breaks audit.max_age_hours={settings.max_age_hours:g}"
        )
    if settings.min_daily_ratio is not None:
        for day in islice(daily_rows.open_days_before(now.date()), CHECKED_DAYS):
            count, usual = daily_rows.on(day), daily_rows.usual(day)
            if count < min(settings.min_daily_ratio * usual, usual - CHANCE_DEVIATIONS * math.sqrt(usual)):
                result.failures.append(
                    f"{day:%A} {day} has {count:,} rows where {usual:,.0f} are usual, "
                    f"which breaks audit.min_daily_ratio={settings.min_daily_ratio:g}"
                )
    return result


class _DailyRows:
    """Holds the rows of each day of a log, and knows its weekly pattern."""

    def __init__(self, rows: Mapping[datetime, int], closed_days: Collection[date]) -> None:
        self._rows = {last.date(): count for last, count in rows.items()}
        self._first, self._last, self._closed_days = min(self._rows), max(self._rows), set(closed_days)
        # In a log of dates without a time of day, an event may be from any time until its day is over.
        has_only_dates = all(last.time() == time() for last in rows)
        self._newest = max(rows) + DAY if has_only_dates else max(rows)
        weekdays = {day.weekday(): self._earlier(day, 7, USUAL_WEEKS) for day in _days_after(self._last, 7)}
        closed = {weekday for weekday, counts in weekdays.items() if len(counts) > 1 and not median(counts)}
        self._closed_weekdays = closed if len(closed) <= MAX_CLOSED_WEEKDAYS else set()

    def on(self, day: date) -> int:
        """Return a day's rows."""
        return self._rows.get(day, 0)

    def usual(self, day: date) -> float:
        """Return the median rows of this weekday in the weeks before, or in a log's first week of the days before."""
        return median(self._earlier(day, 7, USUAL_WEEKS) or self._earlier(day, 1, 6) or [0])

    def open_days_before(self, today: date) -> Iterator[date]:
        """Yield the log's finished days on which rows are expected, the latest first."""
        for ordinal in range(min(self._last, today - DAY).toordinal(), self._first.toordinal(), -1):
            if not self._is_closed(day := date.fromordinal(ordinal)):
                yield day

    def age_hours(self, now: datetime) -> float:
        """Return the hours since the newest event, without those of the days on which no rows are expected."""
        age = now - self._newest
        for day in filter(self._is_closed, _days_after(self._last, (now.date() - self._last).days)):
            age -= min(DAY, now - datetime.combine(day, time()))
        return age / timedelta(hours=1)

    def _is_closed(self, day: date) -> bool:
        return day in self._closed_days or day.weekday() in self._closed_weekdays

    def _earlier(self, day: date, step: int, count: int) -> list[int]:
        """Return the rows of `count` earlier days that are `step` days apart, as far as the log reaches back."""
        days = (day - number * step * DAY for number in range(1, count + 1))
        return [self.on(earlier) for earlier in days if earlier >= self._first and earlier not in self._closed_days]


def _days_after(day: date, count: int) -> Iterator[date]:
    return (day + number * DAY for number in range(1, count + 1))
