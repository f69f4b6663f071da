"""Where training runs, and in which precision."""

import torch
from torch import Tensor

from recmodels.errors import ModelError
from recmodels.progress import log


def choose_device(name: str) -> torch.device:
    """Resolve "auto", "cpu" or "cuda". `auto` warns if there is a GPU that this build of torch cannot use."""
    if name == "cpu":
        return torch.device("cpu")
    if problem := _gpu_problem():
        if name == "cuda":
            raise ModelError(problem)
        log.warning("Models run on the CPU. %s", problem.replace("\n", " "))
        return torch.device("cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise ModelError("torch finds no CUDA device.\nUse --device cpu, or install a CUDA build of torch.")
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


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` is bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


def to_device(target: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `target`. The host does not wait for the copy."""
    if tensor.device == target.device:
        return tensor
    return (tensor.contiguous().pin_memory() if target.is_cuda else tensor).to(target.device, non_blocking=True)


def to_autocast_dtype(values: Tensor) -> Tensor:
    """As autocast would round it for a product, so that the work around the products is in that precision too."""
    kind = "cuda" if values.is_cuda else "cpu"
    return values.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else values


def compiles_each_shape() -> bool:
    """In bfloat16 on a CPU, oneDNN compiles a kernel for each new shape of a product, which outlasts the product."""
    return torch.is_autocast_enabled("cpu")
