"""The state of training after an epoch, from which a killed run resumes."""

import io
import os
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from recmodels.progress import log


def save_checkpoint(file: Path, state: dict[str, Any], device: torch.device) -> None:
    """Save `state` with that of the random generators. A crash leaves the previous epoch's file."""
    generators = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        generators["cuda"] = torch.cuda.get_rng_state(device)
    # torch's own writer would report a full disk as an internal error.
    content = io.BytesIO()
    torch.save({**state, "generators": generators}, content)
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary = file.with_suffix(".draft")
    with temporary.open("wb") as stream:
        stream.write(content.getbuffer())
        stream.flush()
        os.fsync(stream.fileno())
    temporary.replace(file)


def load_checkpoint(file: Path, device: torch.device) -> dict[str, Any] | None:
    """Restore the random generators and return the saved state, or return None if there is no usable checkpoint."""
    if not file.exists():
        return None
    try:
        # torch writes a CRC for each tensor, and does not check it.
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile, zlib.error):
        log.warning("%s is damaged, so training starts again.", file)
        return None
    generators = state.pop("generators")
    torch.set_rng_state(generators["cpu"])
    if device.type == "cuda" and "cuda" in generators:
        torch.cuda.set_rng_state(generators["cuda"], device)
    return state
