"""Where training runs, and in which precision."""

import torch
from torch import Tensor

from recmodels.errors import ModelError


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise ModelError("torch finds no CUDA device.\nUse --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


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
