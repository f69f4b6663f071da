"""From an artifact back to the raw bytes."""

from pathlib import Path
from typing import Any

from flows.request import RAW, STORE
from pipeline.sources.receipts import Receipts
from pipeline.store.artifact import Artifact, read_manifest, read_record
from pipeline.store.inventory import behind
from pipeline.store.slot import Slot


def trace(artifact: Artifact, data_dir: Path) -> dict[str, Any]:
    """`stages` has the hash of every file that each one read, or None if the stage is not in this store."""
    own = Slot(data_dir / STORE, artifact.manifest["stage"], artifact.key)
    manifests = {own: artifact.manifest}
    manifests |= {slot: read_manifest(slot.folder) or {} for slot in behind(own.root, artifact.manifest)}
    receipts = {
        receipt.sha256: {"address": receipt.address, "downloaded": receipt.downloaded}
        for receipt in Receipts(data_dir / RAW).all()
    }
    order = read_record(own.order_file) or {}
    return {
        "path": str(artifact.path),
        "asked_for": {name: value for name, value in order.items() if name != "format_version"},
        "stages": [
            {"stage": slot.stage, "key": slot.key, "inputs": manifest.get("inputs")}
            for slot, manifest in manifests.items()
        ],
        "sources": {
            name: {"hash": digest, **receipts.get(digest, {})}
            for manifest in manifests.values()
            for name, digest in manifest.get("sources", {}).items()
        },
    }
