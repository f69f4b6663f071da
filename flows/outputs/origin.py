"""Which model made an output, and when it was written."""

from pathlib import Path

from pipeline.clock import now
from pipeline.store.artifact import read_manifest
from recmodels.data.model_folder import read_description

WRITTEN_AT = "written_at"


def origin_of(model: Path) -> dict[str, str]:
    """Return a model folder's name and key, and the time now. A folder without a manifest has its path as its key."""
    manifest = read_manifest(model)
    return {
        "model": read_description(model)["model"],
        "model_key": manifest["key"] if manifest else str(model),
        WRITTEN_AT: now().strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
