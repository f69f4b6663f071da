"""Tell the time by which the age of data is judged. It never goes into a key."""

import os
from datetime import UTC, datetime

from pipeline.errors import RecmillError

NOW_VARIABLE = "RECMILL_NOW"


def now() -> datetime:
    """Return the current time in UTC, or the one in $RECMILL_NOW, with which past nights can be replayed."""
    if not (text := os.environ.get(NOW_VARIABLE, "").strip()):
        return datetime.now(UTC)
    try:
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise RecmillError(
            f"{NOW_VARIABLE} cannot be {text!r}.\nGive a time such as 2024-03-05T03:00, or unset it."
        ) from None
