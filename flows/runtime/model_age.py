"""How old the newest event is that a model has learned."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pipeline.clock import now


def newest_event(description: Mapping[str, Any]) -> datetime | None:
    """Return the time that a model.json records. It has none without times, or if an earlier release wrote it."""
    seconds = description.get("newest_event")
    return None if seconds is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def age_fields(newest: datetime | None) -> dict[str, Any]:
    """Return the time and its age, as a result and --json have them."""
    return {
        "newest_event": newest and f"{newest:%Y-%m-%dT%H:%M:%SZ}",
        "newest_event_age_days": newest and round((now() - newest) / timedelta(days=1), 3),
    }


def describe_age(newest: datetime) -> str:
    """Say in a sentence how old a model's newest event is."""
    hours = (now() - newest) / timedelta(hours=1)
    amount = f"{abs(hours):.1f} hours" if abs(hours) < 48 else f"{abs(hours) / 24:,.1f} days"
    age = f"is {amount} old" if hours >= 0 else f"lies {amount} in the future"
    return f"The model's newest event, of {newest:%Y-%m-%d %H:%M} UTC, {age}."
