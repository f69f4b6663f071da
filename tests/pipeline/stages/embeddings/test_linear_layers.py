"""These tests need only torch."""

import pytest
import torch
from torch.testing import assert_close

from pipeline.errors import RecmillError
from pipeline.stages.embeddings.linear_layers import Int8Linear, Linear, OneDnnLinear, choose_linear


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("bias", [None, random(24)])
@pytest.mark.parametrize("states", [random(3, 16), random(70, 16), random(5, 20, 16), random(16, 70).T])
def test_the_convolution_is_the_matrix_product(states, bias):
    weight = random(24, 16)
    assert_close(OneDnnLinear(weight, bias)(states), states @ weight.T + (0 if bias is None else bias))


@pytest.mark.parametrize("bias", [None, random(24)])
def test_int8_is_exact_where_nothing_needs_rounding(bias):
    steps = (40 * random(24, 16)).round().clamp(-127, 127)
    steps[:, 0] = 127
    weight = steps * torch.linspace(0, 0.01, 24)[:, None]
    # Each token has two values of its own, which are the ends of its range. The first token's are equal.
    states = torch.where(random(2, 5, 16) > 0, torch.arange(1.0, 11).view(2, 5, 1) ** 2, 1.0)
    expected = states @ weight.T + (0 if bias is None else bias)
    assert_close(Int8Linear(weight, bias)(states), expected, atol=1e-3, rtol=1e-5)


def test_in_int8_another_tokens_outlier_changes_nothing():
    weight, states = random(24, 16), random(9, 16)
    states[0, 0] = 1000
    layer = Int8Linear(weight, None)
    assert_close(layer(states)[1:], layer(states[1:]))
    assert 0 < (layer(states) - states @ weight.T)[1:].abs().max() < 0.2


def test_a_torch_without_quantized_tensors_is_explained(monkeypatch):
    monkeypatch.delattr(torch, "quantize_per_channel")
    with pytest.raises(RecmillError, match=r"(?s)cannot run int8 layers here.*Choose another precision"):
        Int8Linear(random(2, 2), None)


@pytest.mark.parametrize(
    ("cpu", "instructions", "device", "precision", "expected"),
    [
        ("AMD EPYC", "AVX512", "cpu", "float32", OneDnnLinear),
        ("AMD EPYC", "AVX2", "cpu", "float32", Linear),
        ("Intel Xeon", "AVX512", "cpu", "float32", Linear),
        ("AMD EPYC", "AVX512", "cuda", "float32", Linear),
        ("AMD EPYC", "AVX512", "cpu", "bfloat16", Linear),
        ("Intel Xeon", "AVX2", "cpu", "int8", Int8Linear),
    ],
)
def test_onednn_is_chosen_only_where_it_is_faster(monkeypatch, cpu, instructions, device, precision, expected):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"cpu_name": cpu})
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: instructions)
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: True)
    assert choose_linear(torch.device(device), precision) is expected
