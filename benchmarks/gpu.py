"""GMCF and BERT beside their plain forms, on synthetic rows of ML-1M's shape and a randomly initialised BERT.

It needs only torch, numpy, pyarrow and transformers. From the repository's root:  python -m benchmarks.gpu
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BertConfig, BertModel

from benchmarks.measure import medians, seconds_of
from pipeline.stages.embeddings.packed_bert import PackedBert
from pipeline.stages.embeddings.transformer import BATCH_TOKENS, Tokens, batches_by_length
from recmodels.data.dataset import Features, Interactions
from recmodels.models.gmcf.model import Gmcf
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.nn.device import choose_device, choose_precision
from recmodels.tasks import TASKS
from recmodels.training.trainer import Trainer
from tests.recmodels.literal_gmcf import LiteralGmcf

USERS, ITEMS, TRAINING_ROWS, ATTRIBUTES = 5950, 3532, 689_542, 10_000
TAGS, PROFILES = 16_000, 11_000


def synthetic_rows(count: int) -> tuple[Features, Interactions]:
    tensors = {}
    for side, sizes in {"user": torch.full((USERS,), 5), "item": torch.randint(3, 12, (ITEMS,))}.items():
        owner = torch.repeat_interleave(sizes)
        tensors[f"{side}_attribute_owner"] = owner
        tensors[f"{side}_attribute"] = torch.randint(ATTRIBUTES, owner.shape)
        tensors[f"{side}_attribute_weight"] = torch.ones(owner.shape)
        tensors[f"{side}_attribute_field"] = torch.zeros_like(owner)
    user, item = (torch.randn(size).exp().multinomial(count, replacement=True) for size in (USERS, ITEMS))
    label = torch.randint(2, (count,))
    rows = Interactions(torch.arange(count), user, item, label.float(), torch.ones_like(label), label == 0)
    return Features(TASKS["labels"], USERS, ITEMS, count, 0.5, 0.0, 1.0, tensors), rows


def time_gmcf(device: torch.device, precision: str, share: float) -> None:
    features, rows = synthetic_rows(round(share * TRAINING_ROWS))

    def epoch(form: type[Gmcf], batch_size: int) -> float:
        settings = replace(GmcfSettings(), batch_size=batch_size)
        step = Trainer(form(features, settings).to(device), precision, len(rows)).step
        batches = torch.randperm(len(rows)).split(batch_size)
        # Reading a loss waits for the device.
        step(rows, batches[0]).item()
        return seconds_of(lambda: [step(rows, batch) for batch in batches][-1].item()) / share

    runs = [(form, size) for form in (Gmcf, LiteralGmcf) for size in (2048, 16_384 if device.type == "cuda" else 256)]
    for (form, size), seconds in medians({run: partial(epoch, *run) for run in runs}).items():
        print(f"An epoch of {form.__name__:12} at batch {size:6}: {seconds:8.2f} s", flush=True)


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
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    precision = choose_precision("auto", device)
    print(f"On {torch.cuda.get_device_name() if device.type == 'cuda' else 'the CPU'}, in {precision}")
    torch.manual_seed(0)
    time_gmcf(device, precision, arguments.share)
    time_bert(device, precision, arguments.share)


if __name__ == "__main__":
    main()
