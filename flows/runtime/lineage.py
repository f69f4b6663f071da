"""Tracing an artifact back to the raw files that it was made from."""

from pathlib import Path
from typing import Any

from flows.runtime.request import RAW, STORE
from pipeline.sources.download.receipts import Receipts
from pipeline.store.artifact import Artifact, read_manifest, read_record
from pipeline.store.inventory import upstream_locations
from pipeline.store.location import ArtifactLocation


def trace_lineage(artifact: Artifact, data_dir: Path) -> dict[str, Any]:
    """List an artifact's stages and raw sources. A stage's `inputs` are None if it is not in this store."""
    own = ArtifactLocation(data_dir / STORE, artifact.manifest["stage"], artifact.key)
    manifests = {own: artifact.manifest}
    manifests |= {
        location: read_manifest(location.folder) or {} for location in upstream_locations(own.root, artifact.manifest)
    }
    receipts = {
        receipt.sha256: {"address": receipt.address, "downloaded": receipt.downloaded}
        for receipt in Receipts(data_dir / RAW).all()
    }
    provenance = read_record(own.provenance_file) or {}
    return {
        "path": str(artifact.path),
        "asked_for": {name: value for name, value in provenance.items() if name != "format_version"},
        "stages": [
            {"stage": location.stage, "key": location.key, "inputs": manifest.get("inputs")}
            for location, manifest in manifests.items()
        ],
        "sources": {
            name: {"hash": digest, **receipts.get(digest, {})}
            for manifest in manifests.values()
            for name, digest in manifest.get("sources", {}).items()
        },
    }
