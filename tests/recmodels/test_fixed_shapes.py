"""The training steps with fixed shapes, against the ragged and literal ones. Needs only torch, numpy and pyarrow."""

import contextlib
from dataclasses import replace

import pytest
import torch

from recmodels.data.dataset import load_dataset
from recmodels.models.sequential.sasrec import SasRec, SasRecSettings
from recmodels.recommender import FitContext
from recmodels.tasks.list_losses import Negatives, NegativeSampler
from recmodels.training.fixed_shapes import FixedShapeSteps
from recmodels.training.trainer import Trainer
from tests.recmodels.literal_gmcf import LiteralGmcf
from tests.recmodels.planted import build_model, fit, quick_settings, write_planted
from tests.recmodels.stand_in_device import CountOperations
from tests.recmodels.test_sasrec import LISTS, N_ITEMS, features_of, random_model, rows_of
from tests.recmodels.test_steps import ForbidBlockingCopies, untrained

MODELS = [("gmcf", "labels"), ("deepfm", "ratings"), ("sasrec", "next-item")]
PAIR_MODELS = ["gmcf", "deepfm"]
STUDIES = [{}, {"inner": "bi", "cross": "mlp"}, {"inner": "none", "cross": "none"}, {"embedding": "bert"}]
STUDIES += [{"cross": "shared-mlp", "layers": 2, "fusing": "sum"}, {"layers": 0, "fusing": "mlp"}]
SMALL = {"dimension": 6, "hidden": 10, "batch_size": 300}


@pytest.fixture
def same_negatives(monkeypatch):
    """Give every step the same negatives, however many steps draw theirs together."""

    def sample(self, *shape):
        items = (torch.arange(shape[-1]) * 7 % 10).expand(shape)
        return Negatives(items, -(items + 2.0).log())

    monkeypatch.setattr(NegativeSampler, "sample", sample)


def assert_same_steps(model, rows, kind="fixed", oracle=None, tolerance=1e-6, epochs=1, batches=None):
    """Compare the loss and the gradients of every batch, and return the fixed-shape steps."""
    oracle, steps = oracle or model, FixedShapeSteps(model, rows, kind, uses_bfloat16=False)
    for _ in range(epochs):
        epoch = batches or model.training_batches(rows)
        for batch, loss in zip(epoch, steps.backward(epoch), strict=True):
            expected, _ = oracle.training_loss(rows, batch)
            gradients = torch.autograd.grad(expected, list(oracle.parameters()), materialize_grads=True)
            actual = (loss, *(0 * weight if weight.grad is None else weight.grad for weight in model.parameters()))
            torch.testing.assert_close(
                actual, (expected, *gradients), rtol=tolerance, atol=tolerance, check_dtype=False
            )
    assert len(epoch[-1]) < len(epoch[0])
    return steps


def warnings_in(caplog):
    return [record.message for record in caplog.records if (record.name, record.levelname) == ("recmill", "WARNING")]


def randomised(planted, name, task, **changes):
    model, rows = untrained(planted, name, task, **SMALL | changes)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model.double(), rows


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("recmodels.training.fixed_shapes.SAMPLED_STEPS", 10)
    monkeypatch.setattr("recmodels.training.fixed_shapes.STEPS_PER_BLOCK", 2)


@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_gmcfs_steps_are_those_of_the_literal_equations(planted, study):
    model, rows = randomised(planted, "gmcf", "labels", batch_size=50, **study)
    literal = LiteralGmcf(model.features, model.settings).double()
    literal.load_state_dict(model.state_dict())
    assert_same_steps(model, rows.select(torch.arange(0, len(rows), 9)), oracle=literal)


def test_gmcfs_edges_give_the_same_in_chunks(planted, monkeypatch):
    monkeypatch.setattr("recmodels.models.gmcf.fixed_shapes.CHUNK_ELEMENTS", 25_000)
    steps = assert_same_steps(*randomised(planted, "gmcf", "labels", cross="mlp"))
    assert min(steps.capacities[1:]) > 2 * 2500


@pytest.mark.parametrize("name", PAIR_MODELS)
@pytest.mark.parametrize(
    ("task", "loss"), [("labels", "auto"), ("ratings", "auto"), ("ranking", "auto"), ("ranking", "bpr")]
)
def test_a_pair_models_steps_are_the_ragged_ones(planted, same_negatives, name, task, loss):
    model, rows = randomised(planted, name, task, loss=loss)
    rows = replace(rows, target=1.0 + rows.item % 3).select(torch.arange(40)) if task == "ranking" else rows
    assert_same_steps(model, rows, tolerance=1e-5)


@pytest.mark.parametrize("loss", ["softmax", "sampled-softmax", "bpr"])
@pytest.mark.parametrize("changes", [{}, {"shuffle": True}, {"lists": [*LISTS[:3], [3, 3, 6, 3], [9, 10, 1]]}], ids=str)
def test_sasrecs_steps_are_the_ragged_ones(same_negatives, loss, changes):
    # test_sasrec.py holds the ragged step to the literal one.
    assert_same_steps(*random_model(loss=loss, batch_size=10, negatives=6, **changes), epochs=2)


def sasrec_with_content():
    owner = torch.arange(N_ITEMS).repeat_interleave(torch.arange(N_ITEMS) % 4)
    torch.manual_seed(0)
    tensors = {"item_vectors.tfidf": torch.randn(N_ITEMS, 5), "item_term_owner": owner}
    tensors |= {"item_term": torch.arange(len(owner)) % 5, "item_term_weight": torch.rand(len(owner))}
    rows, settings = rows_of(LISTS), {"dimension": 8, "layers": 1, "history": 5, "batch_size": 10, "negatives": 6}
    model = SasRec(features_of(len(LISTS), N_ITEMS, len(rows), tensors), SasRecSettings(loss="bpr", **settings))
    torch.nn.init.normal_(model.items.side_information["terms"].table, std=0.02)
    model.precompute(rows)
    return model, rows


def test_sasrec_reads_vectors_and_terms_and_drops_out_an_item_alike_wherever_it_occurs(same_negatives):
    model, rows = sasrec_with_content()
    assert_same_steps(model.eval(), rows, tolerance=1e-4)
    form, items = model.train().fixed_shape_loss(rows), torch.tensor([3, 7, 3, 7, 3])
    first, second = (form._embed(items, [15]) for _ in range(2))
    assert torch.equal(first, first[[0, 1, 0, 1, 0]])
    assert not torch.equal(first, second)


@pytest.mark.parametrize("name", PAIR_MODELS)
def test_a_rare_item_with_many_attributes_enlarges_only_its_own_batch(tmp_path, monkeypatch, name):
    def add_attributes(tables):
        table = tables["item_attributes.parquet"]
        extra = {"item_idx": [29] * 60, "field": ["tag"] * 60, "attribute_idx": range(200, 260), "weight": [0.1] * 60}
        tables["item_attributes.parquet"] = {column: [*table[column], *extra[column]] for column in table}

    model, rows = randomised(
        {"labels": write_planted(tmp_path, "labels", add_attributes)}, name, "labels", batch_size=4
    )
    rows = rows.select(torch.cat([(rows.item == 29).nonzero()[:1, 0], (rows.item < 29).nonzero()[:, 0]]))
    monkeypatch.setattr("recmodels.training.fixed_shapes.SAMPLED_STEPS", 100)
    steps = assert_same_steps(model, rows, batches=torch.tensor([1, 2, 3, 4, 5, 0, 6, 7, 8]).split(4), tolerance=1e-5)
    # The other users and items have at most five attributes.
    assert steps.capacities[0] <= 4 * 10 * 1.05


@pytest.fixture
def graphs(monkeypatch):
    """Let torch.compile run what it has traced as it is, and list the graphs."""
    traced, compile_function = [], torch.compile

    def backend(graph, _):
        traced.append(graph)
        return graph

    monkeypatch.setattr("torch.compile", lambda *given, **options: compile_function(*given, backend=backend, **options))
    return traced


@pytest.mark.parametrize("name", [*PAIR_MODELS, "sasrec"])
def test_a_step_is_traced_whole_and_once(planted, graphs, same_negatives, caplog, name):
    if name == "sasrec":
        model, rows = sasrec_with_content()
        model.settings = replace(model.settings, step="compiled")
        trainer = Trainer(model, "float32", len(rows))
        assert all(trainer.train_epoch(rows).isfinite() for _ in range(3))
    else:
        assert_same_steps(*randomised(planted, name, "labels"), "compiled")
    assert (len(graphs), warnings_in(caplog)) == (1, [])


@pytest.mark.parametrize(("name", "task"), MODELS)
def test_a_step_neither_copies_to_its_device_nor_reads_from_it(planted, monkeypatch, name, task):
    model, rows = untrained(planted, name, task, batch_size=64)
    monkeypatch.setattr("torch.autocast", lambda *_, **__: contextlib.nullcontext())
    steps = FixedShapeSteps(model.to("meta"), rows, "fixed", uses_bfloat16=False)
    losses = steps.backward(model.training_batches(rows))
    with CountOperations() as block:
        next(losses)
    with ForbidBlockingCopies(), CountOperations() as step:
        assert next(losses).is_meta
    assert block.copies > step.copies == 0


def weights_after(planted, name, task, checkpoint_dir=None, **changes):
    settings = quick_settings(name, task, **SMALL | {"epochs": 2} | changes)
    return fit(load_dataset(planted[task], settings), name, settings, 0, checkpoint_dir)[0].state_dict()


@pytest.mark.parametrize("failing", ["torch.compile", "recmodels.training.fixed_shapes.capture"])
def test_a_failure_to_compile_or_capture_warns_and_changes_no_weight(planted, monkeypatch, caplog, failing):
    def fail(*_, **__):
        torch.rand(1)
        raise RuntimeError("No luck\nat length")

    monkeypatch.setattr(failing, fail)
    kind = "compiled" if failing == "torch.compile" else "captured"
    weights = [weights_after(planted, "sasrec", "next-item", step=step) for step in (kind, "fixed")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    (warning,) = warnings_in(caplog)
    assert f"cannot be {kind}" in warning
    assert warning.endswith("(RuntimeError: No luck).")


@pytest.mark.parametrize(
    ("name", "task", "changes", "reason"),
    [
        ("gmcf", "labels", {"variant": "authors-code"}, "authors-code"),
        ("deepfm", "ranking", {"loss": "softmax"}, "full softmax"),
        ("deepfm", "labels", {}, "attributes or fields"),
        ("gmcf", "labels", {}, "edges"),
    ],
)
def test_a_model_that_cannot_have_fixed_shapes_says_why_and_is_ragged(
    planted, monkeypatch, caplog, name, task, changes, reason
):
    monkeypatch.setattr("recmodels.models.gmcf.fixed_shapes.CHUNK_ELEMENTS", 100)
    monkeypatch.setattr("recmodels.models.ctr.fixed_shapes.MAX_ELEMENTS", 100)
    weights = [weights_after(planted, name, task, step=step, epochs=1, **changes) for step in ("fixed", "ragged")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert sum(reason in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("name", "task"), MODELS)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(planted, tmp_path, name, task):
    changes = {"step": "fixed", "precision": "bfloat16", "dropout": 0.2}
    first = weights_after(planted, name, task, tmp_path, epochs=1, **changes)
    resumed, unbroken = (weights_after(planted, name, task, folder, **changes) for folder in (tmp_path, None))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert not all(map(torch.equal, first.values(), resumed.values()))


@pytest.mark.parametrize("name", PAIR_MODELS)
def test_training_ends_with_the_weights_of_ragged_steps(planted, name):
    weights = [weights_after(planted, name, "ratings", step=step) for step in ("fixed", "ragged")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["fixed", "captured", "compiled"])
@pytest.mark.parametrize(("name", "task"), [*MODELS, ("gmcf", "ranking")])
def test_steps_on_cuda_are_the_ragged_ones(planted, same_negatives, caplog, name, task, kind):
    model, rows = untrained(planted, name, task, dropout=0, batch_size=26 if task == "ranking" else 64)
    assert_same_steps(model.to("cuda"), rows, kind, tolerance=1e-3)
    assert not warnings_in(caplog)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["captured", "compiled"])
@pytest.mark.parametrize(("name", "task"), MODELS)
def test_training_on_cuda_learns_as_with_ragged_steps_and_resumes(planted, tmp_path, caplog, name, task, kind):
    def last_loss(step, epochs, folder):
        settings = quick_settings(name, task, step=step, epochs=epochs, precision="bfloat16")
        dataset = load_dataset(planted[task], settings)
        torch.manual_seed(0)
        model, context = build_model(name, dataset.features, settings), FitContext(0, torch.device("cuda"), folder)
        return model.fit(dataset.splits["train"], None, context)["epochs"][-1]["train_loss"]

    early = last_loss(kind, 2, tmp_path)
    assert early > last_loss(kind, 20, tmp_path) == pytest.approx(last_loss("ragged", 20, None), abs=0.15)
    assert not warnings_in(caplog)


@pytest.mark.gpu
def test_a_captured_step_draws_new_dropout_and_never_synchronises(planted, same_negatives):
    model, rows = untrained(planted, "sasrec", "next-item", dropout=0.5)
    steps = FixedShapeSteps(model.to("cuda"), rows, "captured", uses_bfloat16=True)
    losses = steps.backward(model.training_batches(rows)[:1] * 4)
    next(losses)
    torch.cuda.set_sync_debug_mode("error")
    try:
        later = [loss.clone() for loss in losses]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len({loss.item() for loss in later}) == 3


@pytest.mark.gpu
def test_training_goes_on_after_a_capture_has_broken_off(planted, monkeypatch, caplog):
    model, rows = untrained(planted, "sasrec", "next-item", dropout=0.5, step="captured")
    popularity = SasRec.log_popularity
    # Reading a value is not allowed during a capture.
    monkeypatch.setattr(SasRec, "log_popularity", lambda self, items: popularity(self, items) + 0 * items[0].item())
    assert Trainer(model.to("cuda"), "float32", len(rows)).train_epoch(rows).isfinite()
    assert "cannot be captured" in caplog.text
