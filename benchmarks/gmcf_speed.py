"""GMCF's training speed beside the literal padded form's, each at its best batch size.

From the repository's root:  python -m benchmarks.gmcf_speed DATASET_FOLDER
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.measure import ROUNDS, medians
from recmodels.data.dataset import Interactions, load_dataset
from recmodels.models.gmcf.model import Gmcf
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.nn.device import choose_device, choose_precision
from recmodels.training.trainer import Trainer
from tests.recmodels.literal_gmcf import LiteralGmcf

BATCH_SIZES = (32, 64, 128, 256, 512, 1024, 2048, 4096)


def samples_per_second(step: Callable[..., torch.Tensor], rows: Interactions, batch_size: int, seconds: float) -> float:
    def run() -> torch.Tensor:
        batch = torch.randint(len(rows), (batch_size,))
        return step(rows, batch)

    # Reading the loss waits for the device.
    loss = run()
    loss.item()
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        loss, steps = run(), steps + 1
    loss.item()
    return steps * batch_size / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each form, batch size and round")
    arguments = parser.parse_args()

    settings, device = GmcfSettings(), choose_device(arguments.device)
    dataset = load_dataset(arguments.dataset, settings)
    rows = dataset.splits["train"]
    automatic = choose_precision("auto", device)
    # The literal form gets both precisions, in case float32 suits it better.
    forms = [(Gmcf, automatic), *((LiteralGmcf, precision) for precision in sorted({automatic, "float32"}))]

    def measure(form: type[Gmcf], precision: str, size: int) -> float:
        torch.manual_seed(0)
        model = form(dataset.features, replace(settings, batch_size=size)).to(device)
        step = Trainer(model, precision, len(rows)).step
        return samples_per_second(step, rows, size, arguments.seconds)

    runs = [(form, precision, size) for size in BATCH_SIZES for form, precision in forms]
    rates = medians({run: partial(measure, *run) for run in runs})
    print(f"Samples a second on {device.type} with {torch.get_num_threads()} threads, median of {ROUNDS}")
    for (form, precision, size), rate in rates.items():
        print(f"{form.__name__:12} {precision:9} batch {size:5} {rate:10,.0f}")
    fast, literal = (max(rate for key, rate in rates.items() if key[0] is form) for form in (Gmcf, LiteralGmcf))
    default = rates[Gmcf, automatic, settings.batch_size]
    print(f"Best against best: {fast / literal:.1f} times. At the default batch size: {default / literal:.1f} times.")


if __name__ == "__main__":
    main()
