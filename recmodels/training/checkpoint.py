"""The state of training after an epoch, from which a run that was killed carries on."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch

from recmodels.progress import log


def save_state(file: Path, state: dict[str, Any], device: torch.device) -> None:
    """With the random generators' state. A crash leaves the file of the epoch before."""
    generators = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        generators["cuda"] = torch.cuda.get_rng_state(device)
    # torch's own writer would report a full disk as an internal error.
    content = io.BytesIO()
    torch.save({**state, "generators": generators}, content)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    with draft.open("wb") as stream:
        stream.write(content.getbuffer())
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)


def load_state(file: Path, device: torch.device) -> dict[str, Any] | None:
    """It also sets the random generators. None if there is nothing to carry on from."""
    if not file.exists():
        return None
    try:
        state: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, ValueError, pickle.UnpicklingError):
        log.warning("%s cannot be read, so training starts again.", file)
        return None
    generators = state.pop("generators")
    torch.set_rng_state(generators["cpu"])
    if device.type == "cuda" and "cuda" in generators:
        torch.cuda.set_rng_state(generators["cuda"], device)
    return state
