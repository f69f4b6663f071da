"""Run BERT without padding. This module needs only torch."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pipeline.stages.embeddings.linear_layers import Linear

# Each run of consecutive texts of equal length is given as (count, length).
Runs = list[tuple[int, int]]

# cuDNN's attention is left out, because it makes a slow plan for each new shape, and texts have hundreds of shapes.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def can_pack(config: Any) -> bool:
    """Return whether a transformers config describes a plain BERT encoder, which is what PackedBert implements."""
    positions = getattr(config, "position_embedding_type", None) or "absolute"
    return (
        config.model_type == "bert"
        and config.hidden_act == "gelu"
        and positions == "absolute"
        and not getattr(config, "is_decoder", False)
    )


class PackedBert:
    """This network concatenates the texts instead of padding them.

    It is fastest if texts of equal length are adjacent.

    Args:
        model: A transformers BertModel, on its device.
        linear: The kind of its linear layers.
    """

    def __init__(self, model: Any, linear: type[Linear] = Linear) -> None:
        self._embeddings, self._device = model.embeddings, model.device
        self._layers = [_Layer(layer, model.config.num_attention_heads, linear) for layer in model.encoder.layer]

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """Return the (texts, hidden) [CLS] vectors, for which alone the last layer is computed."""
        return self._layers[-1](*self._last_layer_input(texts))

    def token_states(self, texts: Sequence[Sequence[int]]) -> list[Tensor]:
        """Return the last layer's (count, length, hidden) states for each run of texts of equal length."""
        states, runs, _ = self._last_layer_input(texts)
        parts = self._layers[-1](states, runs).split([count * length for count, length in runs])
        return [part.view(*run, -1) for part, run in zip(parts, runs, strict=True)]

    def _last_layer_input(self, texts: Sequence[Sequence[int]]) -> tuple[Tensor, Runs, Tensor]:
        """Return the (tokens, hidden) states before the last layer, the runs, and each text's first position."""
        runs = [(len(list(run)), length) for length, run in groupby(map(len, texts))]
        tokens = torch.tensor([*chain.from_iterable(texts)], device=self._device)[None]
        positions = torch.cat([torch.arange(length).repeat(count) for count, length in runs])
        cls_positions = (positions == 0).nonzero().flatten().to(self._device)
        states = self._embeddings(
            input_ids=tokens, token_type_ids=torch.zeros_like(tokens), position_ids=positions.to(self._device)[None]
        )[0]
        for layer in self._layers[:-1]:
            states = layer(states, runs)
        return states, runs, cls_positions


class _Layer:
    """This is one transformer layer, with the weights of a transformers BertLayer."""

    def __init__(self, layer: Any, heads: int, linear: type[Linear]) -> None:
        attention, attention_output = layer.attention.self, layer.attention.output
        self._heads = heads
        # The three projections share their input, and so run as one product.
        projections = (attention.query, attention.key, attention.value)
        self._query_key_value = linear(
            torch.cat([projection.weight for projection in projections]),
            torch.cat([projection.bias for projection in projections]),
        )
        self._attention_output, self._intermediate, self._output = (
            linear(part.dense.weight, part.dense.bias) for part in (attention_output, layer.intermediate, layer.output)
        )
        self._attention_norm, self._output_norm = attention_output.LayerNorm, layer.output.LayerNorm

    def __call__(self, states: Tensor, runs: Runs, cls_positions: Tensor | None = None) -> Tensor:
        """Map (tokens, hidden) states to the next layer's, or to (texts, hidden) if `cls_positions` is given."""
        residual = states if cls_positions is None else states[cls_positions]
        states = self._attention_output(self._attend(states, runs, cls_only=cls_positions is not None))
        states = self._attention_norm(states.add_(residual))
        # These are the widest states, and a second copy of them would push the first out of the cache.
        activations = torch.ops.aten.gelu_(self._intermediate(states))
        output: Tensor = self._output_norm(self._output(activations).add_(states))
        return output

    def _attend(self, states: Tensor, runs: Runs, cls_only: bool) -> Tensor:
        """Return the heads' outputs side by side, as (tokens, hidden), or (texts, hidden) with `cls_only`."""
        projected = self._query_key_value(states).split([count * length for count, length in runs])
        attended = []
        with sdpa_kernel(ATTENTION_BACKENDS):
            for run_states, (count, length) in zip(projected, runs, strict=True):
                query, key, value = run_states.view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
                heads = scaled_dot_product_attention(query[:, :, :1] if cls_only else query, key, value)
                attended.append(heads.transpose(1, 2).reshape(-1, states.shape[1]))
        return torch.cat(attended)
