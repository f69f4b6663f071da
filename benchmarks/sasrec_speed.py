"""The time that SASRec takes to reach a validation NDCG@10, beside RecTools.

From the repository's root:  python -m benchmarks.sasrec_speed DATASET_FOLDER RECTOOLS_PYTHON [--threads 1]

Both train on the same rows. After each epoch, with the clock stopped, one function ranks the whole catalogue by the
library's vectors for every user, without the user's training items. The clock starts after the imports. It counts
wall seconds, or CPU seconds on one thread, which other jobs disturb less.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Generator
from contextlib import closing
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import PEERS
from recmodels.data.dataset import Dataset, load_dataset
from recmodels.models.sequential.sasrec import SasRec, SasRecSettings
from recmodels.nn.device import choose_precision
from recmodels.training.trainer import Trainer

TOP, PATIENCE = 10, 5
# RecTools' defaults are meant for a GPU. These learned fastest on the validation rows, of those that we tried.
PEER_SETTINGS = {
    "n_factors": 64,
    "n_heads": 2,
    "session_max_len": 12,
    "dropout_rate": 0.4,
    "lr": 0.005,
    "batch_size": 256,
    "loss": "sampled_softmax",
    "n_negatives": 32,
    "similarity_module_kwargs": {"distance": "cosine"},
    "lightning_module_kwargs": {"logits_t": 0.1},
}
# Each epoch gives the seconds of training so far, the (users, width) vectors and the (items, width) vectors.
Epochs = Generator[tuple[float, torch.Tensor, torch.Tensor], None, None]


def recmill_epochs(dataset: Dataset, seed: int) -> Epochs:
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    train, spent = dataset.splits["train"], 0.0
    histories = train.histories(dataset.features)
    # The first optimizer imports a part of torch, which RecTools' imports include.
    torch.optim.Adam([torch.zeros(1)])
    torch.manual_seed(seed)
    started = clock()
    model = SasRec(dataset.features, SasRecSettings())
    model.precompute(train)
    trainer = Trainer(model, choose_precision(model.settings.precision, torch.device("cpu")), len(train))
    while True:
        trainer.train_epoch(train)
        spent += clock() - started
        yield spent, *trainer.update_averaged_model().user_item_vectors(histories)
        started = clock()


def rectools_epochs(dataset: Dataset, settings: dict, seed: int, python: Path) -> Epochs:
    histories, threads = dataset.splits["train"].histories(dataset.features), torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        rows = {"users": histories.rows.numpy(), "items": histories.items.numpy()}
        np.savez(Path(folder, "train.npz"), **rows, n_items=dataset.features.n_items)
        command = [python, PEERS / "sasrec_run.py", folder, json.dumps(settings), f"--seed={seed}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        ) as peer:
            for line in peer.stdout:
                with np.load(Path(folder, "vectors.npz")) as vectors:
                    users, items = torch.tensor(vectors["users"]), torch.tensor(vectors["items"])
                yield json.loads(line)["cpu" if threads == 1 else "wall"], users, items
                print(file=peer.stdin, flush=True)
    raise SystemExit("RecTools stopped by itself. Its error is above.")


def validation_ndcg(dataset: Dataset, users: torch.Tensor, items: torch.Tensor) -> float:
    """Return the mean NDCG@10 of the validation rows, of which each user has one. Ties count against the model."""
    train, valid, gains = dataset.splits["train"], dataset.splits["valid"], []
    for user, target in zip(valid.user.split(2048), valid.item.split(2048), strict=True):
        scores = users[user] @ items.T
        own = scores.gather(1, target[:, None])
        is_in_block = torch.isin(train.user, user)
        scores[torch.searchsorted(user, train.user[is_in_block]), train.item[is_in_block]] = -torch.inf
        ranks = (scores >= own).sum(dim=1).clamp(min=1)
        gains.append((ranks <= TOP) / torch.log2(ranks + 1))
    return float(torch.cat(gains).mean())


def learning_curve(label: str, dataset: Dataset, epochs: Epochs, limit: float) -> list[tuple[float, float]]:
    """Return the seconds and the NDCG after each epoch, until the NDCG stops rising or the seconds pass the limit."""
    curve: list[tuple[float, float]] = []
    with closing(epochs):
        for seconds, users, items in epochs:
            curve.append((seconds, validation_ndcg(dataset, users, items)))
            print(f"{label}, epoch {len(curve)}: {seconds:.1f} s, NDCG@10 {curve[-1][1]:.4f}", flush=True)
            if seconds > limit or max(curve, key=itemgetter(1)) not in curve[-PATIENCE:]:
                break
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, help="the folder of `beauty`, prepared with --set source.items=''")
    parser.add_argument("python", type=Path, help="of an environment with rectools[torch]")
    parser.add_argument("--peer", type=json.loads, default={}, help="JSON that overrides RecTools' settings")
    parser.add_argument("--seconds", type=float, default=300, help="after which each library's training ends")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    dataset, seed = load_dataset(arguments.dataset, SasRecSettings()), arguments.seed
    peer = rectools_epochs(dataset, PEER_SETTINGS | arguments.peer, seed, arguments.python)
    theirs = learning_curve("RecTools", dataset, peer, arguments.seconds)
    ours = learning_curve("recmill", dataset, recmill_epochs(dataset, seed), arguments.seconds)
    shared_best = min(max(ndcg for _, ndcg in curve) for curve in (ours, theirs))
    for level in (0.8 * shared_best, 0.9 * shared_best, shared_best):
        own, other = (next(seconds for seconds, ndcg in curve if ndcg >= level) for curve in (ours, theirs))
        print(f"To an NDCG@10 of {level:.4f}: recmill {own:.1f} s, RecTools {other:.1f} s, {other / own:.1f} times")


if __name__ == "__main__":
    main()
