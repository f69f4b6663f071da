"""Capturing a function of tensors in a CUDA graph, which then launches all its kernels with one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

TensorFunction = Callable[..., Sequence[Tensor | None]]

# Libraries set themselves up in the first calls, which they cannot do during a capture.
WARM_UP_CALLS = 3


def capture(function: TensorFunction, example: Sequence[Tensor]) -> TensorFunction:
    """Return a function that replays `function` on inputs like those in `example`. Off CUDA, it is `function` itself.

    Every call returns the same tensors with new values. Other tensors that `function` reads may change only in place.
    """
    if not example[0].is_cuda:
        return function
    inputs = [tensor.clone() for tensor in example]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    state = generator.clone_state()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                function(*inputs)
            # Another stage may use the GPU from its own thread meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = function(*inputs)
    except Exception:
        # A capture that breaks off can leave the generator in its capturing mode, in which it refuses to draw.
        generator.graphsafe_set_state(state)
        raise
    finally:
        torch.cuda.current_stream().wait_stream(stream)

    def replay(*values: Tensor) -> Sequence[Tensor | None]:
        for tensor, value in zip(inputs, values, strict=True):
            tensor.copy_(value)
        graph.replay()
        return outputs

    return replay
