"""Each kind of training step on synthetic rows of ML-1M's shape, and a randomly initialised BERT beside its plain form.

It needs only torch, numpy, pyarrow and transformers. From the repository's root:  python -m benchmarks.gpu
"""

import argparse
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from unittest import mock

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertModel

from benchmarks.measure import medians, seconds_of
from pipeline.stages.embeddings.packed_bert import PackedBert
from pipeline.stages.embeddings.transformer import BATCH_TOKENS, Tokens, batches_by_length
from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import choose_device, choose_precision
from recmodels.nn.ragged import concat_ranges
from recmodels.registry import find_class, settings_for
from recmodels.tasks import TASKS
from recmodels.training.fixed_shapes import FixedShapeSteps
from recmodels.training.trainer import Trainer
from tests.recmodels.literal_gmcf import LiteralGmcf
from tests.recmodels.stand_in_device import CountOperations

USERS, ITEMS, TRAINING_ROWS, ATTRIBUTES = 5950, 3532, 689_542, 10_000
MODELS = {"gmcf": "labels", "deepfm": "labels", "sasrec": "next-item"}
STEP_KINDS = ["ragged", "fixed", "captured", "compiled"]
TAGS, PROFILES = 16_000, 11_000


def synthetic_rows(task: str, count: int) -> tuple[Features, Interactions]:
    """Users have five attributes and items three to eleven, in up to five fields."""
    tensors = {}
    for side, sizes in {"user": torch.full((USERS,), 5), "item": torch.randint(3, 12, (ITEMS,))}.items():
        position, owner = concat_ranges(torch.zeros_like(sizes), sizes)
        tensors[f"{side}_attribute_owner"] = owner
        tensors[f"{side}_attribute"] = torch.randint(ATTRIBUTES, owner.shape)
        tensors[f"{side}_attribute_weight"] = torch.ones(owner.shape)
        tensors[f"{side}_attribute_field"] = position.clamp(max=4)
    user, item = (torch.randn(size).exp().multinomial(count, replacement=True) for size in (USERS, ITEMS))
    if TASKS[task].has_only_positives:
        # As in ML-1M, nobody has an item twice.
        pairs = (user * ITEMS + item).unique()
        pairs = pairs[torch.randperm(len(pairs))]
        user, item, target = pairs // ITEMS, pairs % ITEMS, torch.ones(len(pairs))
    else:
        target = torch.randint(2, (count,)).float()
    rows = Interactions(torch.arange(len(user)), user, item, target, torch.ones_like(user), target == 0)
    return Features(TASKS[task], USERS, ITEMS, len(rows), 0.5, 0.0, 1.0, tensors), rows


def build(name: str, features: Features, rows: Interactions, device: object, **changes: object) -> NeuralRecommender:
    task = features.task.name
    model_class = LiteralGmcf if name == "literal" else find_class(name, task)
    model = model_class(features, settings_for("gmcf" if name == "literal" else name, changes, task=task))
    model.precompute(rows)
    return model.to(device)


def time_training(device: torch.device, precision: str, share: float, kinds: list[str]) -> None:
    for name, task in MODELS.items():
        features, rows = synthetic_rows(task, round(share * TRAINING_ROWS))
        for batch_size in (2048, 16_384) if device.type == "cuda" else (2048,):
            forms = [(name, kind) for kind in kinds] + [("literal", "ragged")] * (name == "gmcf")
            epochs, first = {}, {}
            for form, kind in forms:
                torch.manual_seed(0)
                model = build(form, features, rows, device, batch_size=batch_size, step=kind)
                epochs[form, kind] = partial(run_epoch, Trainer(model, precision, len(rows)), rows)
                # The first epoch also compiles and captures.
                started, loss = time.perf_counter(), epochs[form, kind]()
                first[form, kind] = f"the first took {time.perf_counter() - started:6.1f} s, with a loss of {loss:.4f}"
            for (form, kind), seconds in medians({run: partial(seconds_of, epochs[run]) for run in forms}).items():
                line = f"An epoch of {form:7} {kind:8} at batch {batch_size:5}: {seconds / share:7.2f} s"
                print(f"{line}; {first[form, kind]}", flush=True)


def run_epoch(trainer: Trainer, rows: Interactions) -> float:
    # Reading the loss waits for the device.
    return trainer.train_epoch(rows).item()


def count_operations() -> None:
    """Count what the forward and backward passes of one step ask of a stand-in device, which has no autocast."""
    for name, task in MODELS.items():
        features, rows = synthetic_rows(task, TRAINING_ROWS)
        model = build(name, features, rows, "meta", batch_size=2048)
        with mock.patch("torch.autocast", return_value=nullcontext()):
            steps = FixedShapeSteps(model, rows, "fixed", uses_bfloat16=False)
            batches = model.training_batches(rows)
            with CountOperations() as ragged:
                model.training_loss(rows, batches[0])[0].backward()
            losses = steps.backward(batches)
            with CountOperations() as first:
                next(losses)
            with CountOperations() as fixed:
                next(losses)
        print(
            f"{name:7} ragged: {ragged.operations} operations and {ragged.copies} copies; fixed: {fixed.operations} "
            f"operations and {fixed.copies} copies, and {first.copies} copies before an epoch's first step"
        )


def time_bert(device: torch.device, precision: str, share: float) -> None:
    model = BertModel(BertConfig(), add_pooling_layer=False).eval().to(device, getattr(torch, precision))
    network = PackedBert(model)

    def packed(texts: list[Tokens]) -> list[Tensor]:
        batches = batches_by_length([*map(len, texts)], BATCH_TOKENS[device.type], padded=False)
        return [network([texts[at] for at in batch]).cpu() for batch in batches]

    def padded(size: int, texts: list[Tokens]) -> list[Tensor]:
        """As sentence-transformers does it, less its tokenizing: equal batches, in order of length."""
        rows = sorted(map(torch.tensor, texts), key=len, reverse=True)
        batches = (pad_sequence(rows[at : at + size], batch_first=True).to(device) for at in range(0, len(rows), size))
        return [model(tokens, attention_mask=tokens > 0).last_hidden_state[:, 0].cpu() for tokens in batches]

    forms: dict[str, Callable[[list[Tokens]], object]] = {"packed": packed}
    forms |= {f"padded, batch {size}": partial(padded, size) for size in (32, 512)}
    for kind, count, median, spread in (("tags", TAGS, 4, 0.5), ("profiles", PROFILES, 16, 1.2)):
        lengths = (2 + median * (spread * torch.randn(round(share * count))).exp()).clamp(3, 512).int().tolist()
        texts = [tuple(torch.randint(1, 30_000, (length,)).tolist()) for length in lengths]
        with torch.inference_mode():
            times = medians({name: partial(seconds_of, partial(form, texts)) for name, form in forms.items()})
        for name, seconds in times.items():
            print(f"BERT on {kind:9} {name:18} {len(texts) / seconds:9,.0f} texts/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--share", type=float, default=1.0, help="of the rows and texts; 0.01 suits a CPU")
    parser.add_argument("--steps", nargs="+", choices=STEP_KINDS, default=STEP_KINDS, help="the kinds of step to time")
    parser.add_argument("--count", action="store_true", help="only count a step's operations, which needs no GPU")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.count:
        count_operations()
        return
    device = choose_device(arguments.device)
    precision = choose_precision("auto", device)
    print(f"On {torch.cuda.get_device_name() if device.type == 'cuda' else 'the CPU'}, in {precision}")
    time_training(device, precision, arguments.share, arguments.steps)
    time_bert(device, precision, arguments.share)


if __name__ == "__main__":
    main()
