"""The generate stage writes the demo's synthetic raw files."""

import pkgutil
from typing import Any


def __getattr__(name: str) -> Any:
    """Import `write_synthetic` on first use, because it needs numpy and planning must not."""
    if name != "write_synthetic":
        raise AttributeError(name)
    return pkgutil.resolve_name("pipeline.stages.generate.builder:write_synthetic")
