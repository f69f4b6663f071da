"""What the hybrid keeps in order to score items that it was not trained on. Its size does not follow the catalogue."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.data.serialization import load_tensors
from recmodels.models.hybrid.content import ItemEncoder, TermProjection
from recmodels.models.hybrid.item_maps import ItemMap, Lift, RbfFeatures
from recmodels.nn.whitening import Whitening


@dataclass(frozen=True)
class NewItemFactors:
    """A function from an item's side information to the factors that it would have had without training rows."""

    encoder: ItemEncoder
    maps: list[ItemMap]

    @classmethod
    def on_cpu(cls, encoder: ItemEncoder, maps: list[ItemMap]) -> Self:
        """Build the function on the CPU, where the features are, from maps on any device."""
        return cls._from_tensors({name: tensor.cpu() for name, tensor in _named_tensors(cls(encoder, maps))})

    def __call__(self, features: Features, first_item: int) -> Tensor:
        """Return the (items, width) factors of the items from `first_item` on."""
        content = self.encoder(features)[first_item:]
        return torch.cat([item_map(content) for item_map in self.maps], dim=1)

    def save(self, path: Path) -> None:
        """Write an .npz file. It is compressed, since most of the maps' weights are zero."""
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in _named_tensors(self)}
        np.savez_compressed(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        return cls._from_tensors(load_tensors(path))

    @classmethod
    def _from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        tree: dict[str, Any] = {}
        for path, tensor in tensors.items():
            *parents, name = path.split("/")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = tensor
        encoder = ItemEncoder(
            TermProjection(**tree["encoder"]["attributes"]),
            TermProjection(**tree["encoder"]["tags"]),
            {name: Whitening(**parts) for name, parts in tree["encoder"].get("embeddings", {}).items()},
        )
        maps = [
            ItemMap(
                parts["weights"],
                RbfFeatures(**parts["kernel"]) if "kernel" in parts else None,
                Lift(**parts["lift"]) if "lift" in parts else None,
            )
            for parts in tree["maps"].values()
        ]
        return cls(encoder, maps)


def _named_tensors(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested dataclasses, dictionaries and lists, in order and each with its path."""
    if isinstance(value, Tensor):
        yield "/".join(path), value
    elif value is not None:
        children = dict(enumerate(value)) if isinstance(value, list) else getattr(value, "__dict__", value)
        for name, child in children.items():
            yield from _named_tensors(child, (*path, str(name)))
