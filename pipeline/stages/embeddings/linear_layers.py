"""Replace an encoder's linear layers by ones that are faster on a CPU. This module needs only torch."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from pipeline.errors import RecmillError

# oneDNN rearranges the weights at every call, which fewer tokens than this do not repay.
MIN_ONEDNN_TOKENS = 64


class Linear(nn.Module):
    """This is torch's own linear layer, on an (outputs, inputs) weight and an optional bias that it does not copy."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()

    def forward(self, states: Tensor) -> Tensor:
        """Map (..., inputs) states to (..., outputs)."""
        return linear(states, self.weight, self.bias)


class OneDnnLinear(Linear):
    """This float32 layer runs as a 1x1 convolution, because torch gives those to oneDNN and matrix products to MKL."""

    def forward(self, states: Tensor) -> Tensor:
        if states.shape[:-1].numel() < MIN_ONEDNN_TOKENS:
            return super().forward(states)
        # With its channels last, an image of one column has the memory layout of the states, so nothing is copied.
        image = states.reshape(1, -1, 1, states.shape[-1]).permute(0, 3, 1, 2)
        # Dilation does not change a 1x1 kernel, but without it torch would use MKL on a single thread.
        outputs = conv2d(image, self.weight[:, :, None, None], self.bias, dilation=2)
        return outputs.permute(0, 2, 3, 1).reshape(*states.shape[:-1], -1)


class Int8Linear(Linear):
    """This layer rounds its weights to 8 bits with a scale for each output, and each token's state to its own range.

    torch's quantized layer has one range for a whole batch. A few tokens' outliers would then cost all others their
    precision, and a text's vector would depend on its batch. So each token is first scaled to span exactly 0 to 1.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        # torch has no other public int8 product, and a user can do nothing about this one's deprecation.
        warnings.filterwarnings("ignore", "torch.quantize_per_tensor, torch.quantize_per_channel and other quantized")
        scales = self.weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        try:
            rounded = torch.quantize_per_channel(self.weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
            self._product = torch.ao.nn.quantized.dynamic.Linear(weight.shape[1], len(weight), bias_=False)
            self._product.set_weight_bias(rounded, None)
        except (AttributeError, RuntimeError) as error:
            raise RecmillError(
                f"torch {torch.__version__} cannot run int8 layers here ({error!s:.200}).\n"
                "Choose another precision, or install torch 2.13."
            ) from None
        self._weight_sums = rounded.dequantize().sum(dim=1)
        self._bias_or_zeros = torch.zeros_like(scales) if self.bias is None else self.bias

    def forward(self, states: Tensor) -> Tensor:
        low = states.amin(dim=-1, keepdim=True)
        span = (states.amax(dim=-1, keepdim=True) - low).clamp_(min=1e-12)
        outputs: Tensor = self._product((states - low).div_(span))
        # states = low + span * scaled, so weight @ states = low * weight.sum(1) + span * (weight @ scaled).
        return torch.addcmul(self._bias_or_zeros, outputs, span, out=outputs).addcmul_(low, self._weight_sums)


def choose_linear(device: torch.device, precision: str) -> type[Linear]:
    """Return the fastest kind of linear layer for a device, and a precision other than "auto"."""
    if precision == "int8":
        return Int8Linear
    if device.type != "cpu" or precision != "float32" or not torch.backends.mkldnn.is_available():
        return Linear
    # MKL leaves the AVX-512 of AMD's processors unused, so there oneDNN is twice as fast.
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return OneDnnLinear if is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" else Linear


def replace_linear_layers(model: nn.Module, kind: type[Linear]) -> None:
    """Replace every plain `nn.Linear` within a model that is already on its device."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Linear:
            model.set_submodule(name, kind(module.weight, module.bias))
