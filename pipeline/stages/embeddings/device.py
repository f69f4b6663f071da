"""Where an encoder runs. Models choose alike in recmodels/nn/device.py, which this package may not import."""

import torch

from pipeline.errors import RecmillError
from pipeline.progress import log


def choose_device(name: str) -> torch.device:
    """Resolve "auto", "cpu" or "cuda". `auto` warns if there is a GPU that this build of torch cannot use."""
    if name == "cpu":
        return torch.device("cpu")
    if problem := _gpu_problem():
        if name == "cuda":
            raise RecmillError(problem)
        log.warning("The encoder runs on the CPU. %s", problem.replace("\n", " "))
        return torch.device("cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise RecmillError("torch finds no CUDA device.\nUse --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _gpu_problem() -> str | None:
    """Say why torch cannot use the GPU that the machine has, and what to do."""
    build, remedy = f"torch's build for CUDA {torch.version.cuda}", "Install its cu126 build, or use --device cpu."
    if not torch.cuda.is_available():
        # The count comes from the driver's management library, which answers even if CUDA cannot start.
        if not torch.cuda.device_count():
            return None
        return f"There is a GPU, but {build} cannot start on it, most likely because the driver is older.\n{remedy}"
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        return f"The GPU, a {torch.cuda.get_device_name()}, is not among those that {build} supports.\n{remedy}"
    return None
