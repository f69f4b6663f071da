"""GPUs that torch cannot use, and what differs on those that it can. Needs only torch, numpy and pyarrow."""

import contextlib
import copy
import warnings

import pytest
import torch

from pipeline.errors import RecmillError
from pipeline.stages.embeddings.device import choose_device as choose_encoders_device
from recmodels.errors import ModelError
from recmodels.models.gmcf.neighbour_sum import neighbour_sum
from recmodels.nn.device import choose_device
from tests.recmodels.stand_in_device import CountOperations
from tests.recmodels.test_steps import untrained


def pretend_gpu(monkeypatch, starts, count, error="CUDA error: no kernel image is available for execution"):
    def launch(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: starts)
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr("torch.ones", launch)


@pytest.mark.parametrize(("starts", "cause"), [(False, "the driver is older"), (True, "a Tesla V100, is not among")])
@pytest.mark.parametrize(("choose", "error"), [(choose_device, ModelError), (choose_encoders_device, RecmillError)])
def test_an_old_driver_or_gpu_is_named_with_the_build_that_suits_it(monkeypatch, caplog, starts, cause, choose, error):
    pretend_gpu(monkeypatch, starts, count=1)
    assert choose("cpu").type == "cpu"
    assert not caplog.messages
    assert choose("auto").type == "cpu"
    assert all(part in caplog.messages[0] for part in (cause, "CUDA 13.0", "cu126"))
    with pytest.raises(error, match=f"{cause}.*\n.*cu126"):
        choose("cuda")


def test_a_machine_without_a_gpu_gets_no_warning(monkeypatch, caplog):
    pretend_gpu(monkeypatch, starts=False, count=0)
    assert choose_device("auto").type == "cpu"
    assert not caplog.messages
    with pytest.raises(ModelError, match="finds no CUDA device"):
        choose_device("cuda")


def test_another_fault_of_the_gpu_is_not_blamed_on_its_age(monkeypatch):
    pretend_gpu(monkeypatch, starts=True, count=1, error="CUDA error: out of memory")
    with pytest.raises(RuntimeError, match="out of memory"):
        choose_device("auto")


def test_gmcfs_edges_take_bounded_memory_on_any_device():
    # All at once, the edges of these 256 graphs would have 655 million elements.
    nodes = torch.empty(256 * 100, 256, device="meta", requires_grad=True)
    with CountOperations() as counts:
        neighbour_sum(nodes, nodes, torch.full((256,), 100)).sum().backward()
    assert nodes.numel() < counts.largest <= 1 << 26


def test_trsdl_trains_with_cudnn_and_scores_without(planted, monkeypatch):
    model, rows = untrained(planted, "trsdl")
    monkeypatch.setattr("torch.autocast", lambda *_, **__: contextlib.nullcontext())
    enabled = []
    model.to("meta").lstm.register_forward_hook(lambda *_: enabled.append(torch.backends.cudnn.enabled))
    for is_training in (True, False):
        model.train(is_training)(rows.user[:4], rows.item[:4])
    assert [*enabled, torch.backends.cudnn.enabled] == [True, False, True]


@pytest.mark.gpu
def test_a_copy_of_trsdl_scores_on_cuda_in_float32_without_a_warning(planted):
    model, rows = untrained(planted, "trsdl")
    expected = model.score_pairs(rows.user, rows.item)
    with warnings.catch_warnings(action="error"):
        scores = copy.deepcopy(model.to("cuda")).score_pairs(rows.user, rows.item)
    torch.testing.assert_close(scores, expected, rtol=0, atol=1e-5)
