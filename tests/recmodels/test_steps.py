"""How a training step uses its device. Needs only torch, numpy and pyarrow."""

import contextlib
import functools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from recmodels.data.dataset import load_dataset
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.ragged import pad_to_bucket
from recmodels.training.trainer import Trainer
from tests.recmodels.planted import build_model, first_list_tasks, networks_for, quick_settings
from tests.recmodels.test_gmcf import STUDIES

LEARNERS = networks_for("labels")
LIST_TASK_OF = dict.fromkeys(networks_for("ranking"), "ranking") | first_list_tasks()
NETWORKS = [(name, "labels") for name in LEARNERS]
NETWORKS += [(name, task) for name, task in LIST_TASK_OF.items() if name in networks_for(task)]
VARIANTS = [*((*network, {}) for network in NETWORKS), *(("gmcf", "labels", study) for study in STUDIES)]


def untrained(planted, name, task="labels", **changes):
    settings = quick_settings(name, task, **changes)
    dataset = load_dataset(planted[task], settings)
    torch.manual_seed(0)
    model = build_model(name, dataset.features, settings)
    model.precompute(dataset.splits["train"])
    return model, dataset.splits["train"]


class ForbidBlockingCopies(TorchDispatchMode):
    """A meta tensor has no values, so reading one fails by itself. This refuses the other ways of waiting."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor) and leaf.dim()]
        devices = {tensor.device for tensor in tensors}
        if operator is torch.ops.aten._to_copy.default and not options.get("non_blocking"):
            devices.add(options.get("device") or arguments[0].device)
        assert len(devices) < 2, f"{operator} waits for a copy"
        return operator(*arguments, **options)


@pytest.mark.parametrize(("name", "task", "changes"), VARIANTS, ids=str)
def test_a_step_never_reads_from_its_device_or_waits_for_a_copy(planted, monkeypatch, name, task, changes):
    model, rows = untrained(planted, name, task, **changes)
    batch = model.training_batches(rows)[0]
    # The meta device has neither autocast nor a fused Adam.
    monkeypatch.setattr("torch.autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr("torch.optim.Adam", lambda weights, *_, **__: torch.optim.SGD(weights))
    trainer = Trainer(model.to("meta"), "float32", len(rows))
    with ForbidBlockingCopies():
        assert trainer.step(rows, batch).is_meta


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "task"), NETWORKS)
def test_a_step_on_cuda_never_synchronises(planted, name, task):
    model, rows = untrained(planted, name, task)
    batch = model.training_batches(rows)[0]
    step = functools.partial(Trainer(model.to("cuda"), "bfloat16", len(rows)).step, rows, batch)
    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("name", LEARNERS)
def test_padding_changes_no_score_or_gradient(planted, monkeypatch, name):
    model, rows = untrained(planted, name)

    def scores_and_gradients():
        scores = model.eval()(rows.user[::7], rows.item[::7])
        return scores, torch.autograd.grad(scores.square().mean(), list(model.parameters()), materialize_grads=True)

    plain = scores_and_gradients()
    monkeypatch.setattr("recmodels.nn.ragged.compiles_each_shape", lambda: True)
    torch.testing.assert_close(scores_and_gradients(), plain)


def test_in_bfloat16_a_cpu_sees_few_lengths():
    with torch.autocast("cpu", torch.bfloat16):
        assert {len(pad_to_bucket(torch.arange(length))) for length in range(1025, 2049)} == set(range(1152, 2049, 128))
    assert len(pad_to_bucket(torch.arange(1025))) == 1025


def test_a_bag_sum_and_its_gradient_equal_the_dense_product():
    generator = torch.Generator().manual_seed(0)
    dense = torch.randn(9, 12, generator=generator) * (torch.rand(9, 12, generator=generator) < 0.3)
    dense[3], dense[:, -1] = 0, 0
    table = torch.randn(12, 5, generator=generator, requires_grad=True)
    sums = BagSum(dense.nonzero()[:, 1], dense.count_nonzero(dim=1), dense[dense != 0])(table)
    torch.testing.assert_close(sums, dense @ table)
    torch.testing.assert_close(torch.autograd.grad(sums, table, sums)[0], dense.T @ sums)


def test_a_bag_sum_loses_no_term_in_bfloat16():
    table = torch.ones(1, 4, dtype=torch.bfloat16, requires_grad=True)
    total = BagSum.from_segments(torch.tensor([2048]))(BagSum.from_index(torch.zeros(2048, dtype=torch.int64))(table))
    total.sum().backward()
    assert total.unique().tolist() == table.grad.unique().tolist() == [2048]
