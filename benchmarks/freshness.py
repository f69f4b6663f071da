"""Count the false alarms and the catches of the audit's freshness checks, on every night of Online Retail.

python -m benchmarks.freshness ONLINE_RETAIL.parquet
"""

import argparse
from datetime import UTC, date, datetime, time
from itertools import pairwise

import polars as pl

from pipeline.partitioned import Partitioned
from pipeline.stages.audit.freshness import DAY, check_freshness
from pipeline.stages.audit.stage import AuditSettings
from pipeline.stages.audit.statistics import count_days

SATURDAY = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    lines = pl.read_parquet(parser.parse_args().file).drop_nulls("CustomerID")
    recorded = count_days(Partitioned([lines.select(timestamp=pl.col("InvoiceDate").dt.epoch("s"))]))
    days = {date.fromisoformat(last[:10]): (last, rows) for last, rows in recorded.items()}
    calendar = pl.date_range(min(days), max(days), eager=True).to_list()
    holidays = [day for day in calendar if day not in days and day.weekday() != SATURDAY]
    print(f"{len(calendar)} nights, {len(days)} days with rows, {len(holidays)} holidays")

    def fails(settings: AuditSettings, last_day: date, kept: dict[date, float]) -> bool:
        """Judge the night after `last_day` at 03:00, with only a share of the rows of the days in `kept`."""
        log = {last: round(rows * kept.get(day, 1)) for day, (last, rows) in days.items() if day <= last_day}
        night = datetime.combine(last_day + DAY, time(3), UTC)
        return bool(check_freshness({last: rows for last, rows in log.items() if rows}, settings, night).failures)

    for ratio in (0.2, 0.3, 0.5):
        for closed_days in ([], holidays):
            settings = AuditSettings(max_age_hours=24, min_daily_ratio=ratio, closed_days=tuple(closed_days))
            alarms = [str(day) for day in calendar if fails(settings, day, {})]
            print(f"ratio {ratio}, {len(closed_days)} holidays listed: {len(alarms)} alarms", *alarms)
        # A night that fails anyway says nothing about what is caught.
        pairs = [pair for pair in pairwise(list(days)[1:]) if not any(fails(settings, day, {}) for day in pair)]
        caught = {
            "missing": sum(fails(settings, day, {day: 0}) for day, _ in pairs),
            "cut to a tenth": sum(fails(settings, day, {day: 0.1}) for day, _ in pairs),
            "still missing when the next has come": sum(fails(settings, later, {day: 0}) for day, later in pairs),
        }
        print(f"  of {len(pairs)} days, caught: {caught}")


if __name__ == "__main__":
    main()
