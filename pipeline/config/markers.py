"""Parse the setting source.missing, which lists the markers of a missing value."""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator


def _as_texts(markers: Any) -> Any:
    """Take a list, one marker, or what was typed after --set. An empty marker counts, and a number becomes text."""
    if isinstance(markers, str) and markers.startswith("["):
        with suppress(ValueError):
            markers = json.loads(markers)
    if isinstance(markers, str):
        markers = [marker.strip().strip("\"'") for marker in markers.strip("[]").split(",")]
    if not isinstance(markers, list | tuple):
        markers = [markers]
    return [str(marker).strip() if isinstance(marker, str | int | float) else marker for marker in markers]


Markers = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
