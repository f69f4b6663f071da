"""Fitting the models without gradients, and ranking their scores, on another device than the CPU."""

import contextlib
from dataclasses import astuple

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from recmodels.serving.ranking import GroupCaps, blocks_to_rank, top_k
from tests.recmodels.test_list_models import CPU, N_USERS, SEQUENCES, build, histories_of

META = torch.device("meta")
MODELS = [
    ("ials", {"dimension": 4}),
    ("ease", {}),
    ("ease", {"neighbours": 5}),
    ("item-knn", {}),
    ("item-knn", {"neighbours_of": "history"}),
    ("chebycf", {"low_pass_rank": 2}),
    ("linear-next", {}),
]


class DeviceWithValues(TorchFunctionMode):
    """Computes on the CPU what is sent to the meta device, and refuses to mix the two as CUDA would.

    These models' shapes depend on their values, which a real meta tensor lacks.
    """

    # The number of elements of the largest tensor that was brought to the host.
    largest_fetched = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        leaves = tree_leaves((arguments, options))
        tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
        is_there = any(map(is_on_device, tensors))
        if is_there and function in (torch.Tensor.device.__get__, torch.Tensor.is_cpu.__get__):
            return META if function == torch.Tensor.device.__get__ else False
        assert not (is_there and name in ("numpy", "__array__")), "numpy cannot read a device's memory"
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        arguments, options = tree_map(lambda leaf: CPU if leaf is META else leaf, (arguments, options))
        result = function(*arguments, **options)
        if name in ("to", "cpu"):
            is_there = devices[0] is META if devices else name == "to" and is_on_device(tensors[-1])
            if is_on_device(tensors[0]) != is_there:
                self.largest_fetched = max(self.largest_fetched, 0 if is_there else result.numel())
                result = result.clone()
        elif is_there and name != "copy_":
            # An index on the CPU may be used on a device, but not the other way round.
            operands = [arguments[0], *arguments[2:]] if name in ("__getitem__", "__setitem__") else tensors
            assert all(is_on_device(one) or not one.dim() for one in filter(torch.is_tensor, operands)), name
        if is_there or META in devices:
            for leaf in filter(torch.is_tensor, tree_leaves(result)):
                leaf.is_on_device = True
        return result


def is_on_device(tensor):
    return vars(tensor).get("is_on_device", False)


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device_and_mode(request):
    return (
        (META, DeviceWithValues()) if request.param == "stand-in" else (torch.device("cuda"), contextlib.nullcontext())
    )


def test_the_stand_in_refuses_to_mix_devices():
    with DeviceWithValues(), pytest.raises(AssertionError, match="add"):
        torch.ones(2, device=META).cumsum(0) + torch.ones(2)


@pytest.mark.parametrize(("name", "settings"), MODELS, ids=str)
def test_a_model_is_fitted_and_scores_on_the_device_as_on_the_cpu(device_and_mode, name, settings):
    def scores_on(device):
        torch.manual_seed(0)
        model, histories = build(name, **settings), histories_of(SEQUENCES)
        model.learn(histories, device)
        [(_, scores)] = blocks_to_rank(model, histories, torch.arange(N_USERS), "ranking")
        assert scores.device.type == device.type
        return torch.cat([scores, model.score_items(histories_of(SEQUENCES[:1]))]).cpu()

    device, mode = device_and_mode
    with mode:
        found = scores_on(device)
    torch.testing.assert_close(found, scores_on(CPU), rtol=0, atol=1e-3)


def test_scores_are_ranked_on_the_device_and_only_the_lists_leave_it(device_and_mode):
    rng, (device, mode) = np.random.default_rng(0), device_and_mode
    scores = torch.from_numpy(rng.integers(200, size=(6, 700))).float()
    seen, late = (histories_of([rng.choice(700, 5, False).tolist() for _ in scores]) for _ in range(2))
    candidates = torch.from_numpy(rng.random(700) < 0.8)

    def assert_same_lists(rows, **options):
        with mode:
            found = top_k(rows.to(device), 4, **options)
            assert all(part.is_cpu for part in vars(found).values())
        torch.testing.assert_close(astuple(found), astuple(top_k(rows, 4, **options)), rtol=0, atol=0)

    assert_same_lists(scores, excluded=seen, candidates=candidates, last_among_ties=late)
    assert_same_lists(scores, excluded=~candidates, with_ties=True)
    assert device.type == "cuda" or 0 < mode.largest_fetched < 100
    # These two are ranked on the host.
    assert_same_lists(scores, caps=GroupCaps([np.arange(0, 700, 2)], [1]))
    assert_same_lists(scores[:1])
