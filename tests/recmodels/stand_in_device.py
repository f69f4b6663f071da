"""Counting what a training step asks of its device, with torch's meta device standing in for a GPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class CountOperations(TorchDispatchMode):
    """Counts the copies from the host to the meta device, and the other operators there, without views.

    `largest` is the number of elements of the largest result on that device.
    """

    operations = copies = largest = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        outputs = [leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf) and leaf.is_meta]
        if outputs and not operator.is_view:
            self.largest = max(self.largest, *(output.numel() for output in outputs))
            if any(leaf.is_cpu and leaf.dim() for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)):
                self.copies += 1
            else:
                self.operations += 1
        return result
