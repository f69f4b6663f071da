"""BERT's [CLS] vector without the work that it does not need. Needs only torch."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention

# How many texts of one length stand side by side, and that length.
Runs = list[tuple[int, int]]

# oneDNN chooses the layout of its weights for inputs of about this many rows.
TYPICAL_TOKENS = 1024


def can_pack(config: Any) -> bool:
    positions = getattr(config, "position_embedding_type", None) or "absolute"
    return (
        config.model_type == "bert"
        and config.hidden_act == "gelu"
        and positions == "absolute"
        and not getattr(config, "is_decoder", False)
    )


class PackedBert:
    """Texts are laid end to end without padding, and the last layer is computed for their first tokens alone."""

    def __init__(self, model: Any) -> None:
        self._embeddings, self._device = model.embeddings, model.device
        self._layers = [_Layer(layer, model.config.num_attention_heads) for layer in model.encoder.layer]

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """It is fastest if texts of one length are neighbours."""
        runs = [(len(list(run)), length) for length, run in groupby(map(len, texts))]
        tokens = torch.tensor([*chain.from_iterable(texts)], device=self._device)[None]
        positions = torch.cat([torch.arange(length).repeat(count) for count, length in runs])
        firsts = (positions == 0).nonzero().flatten().to(self._device)
        states = self._embeddings(
            input_ids=tokens, token_type_ids=torch.zeros_like(tokens), position_ids=positions.to(self._device)[None]
        )[0]
        for layer in self._layers[:-1]:
            states = layer(states, runs)
        return self._layers[-1](states, runs, firsts)


class _Layer:
    def __init__(self, layer: Any, heads: int) -> None:
        attention, mixing = layer.attention.self, layer.attention.output
        self._heads = heads
        self._query_key_value = _Dense(attention.query, attention.key, attention.value)
        self._mix, self._mixed_norm = _Dense(mixing.dense), mixing.LayerNorm
        self._widen, self._narrow = _Dense(layer.intermediate.dense), _Dense(layer.output.dense)
        self._output_norm = layer.output.LayerNorm

    def __call__(self, states: Tensor, runs: Runs, firsts: Tensor | None = None) -> Tensor:
        """The next state of every token, or only of each text's first, which stand at `firsts`."""
        projected = self._query_key_value(states).split([count * length for count, length in runs])
        attended = []
        for of_run, (count, length) in zip(projected, runs, strict=True):
            query, key, value = of_run.view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            by_head = scaled_dot_product_attention(query if firsts is None else query[:, :, :1], key, value)
            attended.append(by_head.transpose(1, 2).reshape(-1, states.shape[1]))
        own = states if firsts is None else states[firsts]
        states = self._mixed_norm(self._mix(torch.cat(attended)).add_(own))
        following: Tensor = self._output_norm(self._narrow(self._widen(states, with_gelu=True)).add_(states))
        return following


class _Dense:
    """Linear layers on one input as a single product. On a CPU, oneDNN gets its weights laid out once."""

    def __init__(self, *layers: nn.Linear) -> None:
        self._weight = torch.cat([layer.weight.detach() for layer in layers])
        self._bias = torch.cat([layer.bias.detach() for layer in layers])
        if _suits_onednn(self._weight):
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, TYPICAL_TOKENS)

    def __call__(self, inputs: Tensor, with_gelu: bool = False) -> Tensor:
        if self._weight.is_mkldnn:
            fused: tuple[object, ...] = ("gelu", [], "none") if with_gelu else ("none", [], "")
            product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *fused)
            return product
        product = linear(inputs, self._weight, self._bias)
        return gelu(product) if with_gelu else product


def _suits_onednn(weight: Tensor) -> bool:
    # torch keeps these operators for its own compiler, and may rename them.
    operators = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if not all(hasattr(torch.ops.mkldnn, name) for name in operators):
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
