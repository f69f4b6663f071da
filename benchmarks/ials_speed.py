"""Fitting iALS beside irspack and implicit, and everyone's top 20 beside implicit.

From the repository's root:  python -m benchmarks.ials_speed DATASET_FOLDER PEERS_PYTHON [--rounds N]

All fit 128 dimensions to the training rows. Each line gives the NDCG@20 of every fourth user with validation rows.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy import sparse

from benchmarks.measure import PEERS, ROUNDS, cost_of, seconds_of
from recmodels.data.dataset import load_dataset
from recmodels.data.histories import Histories
from recmodels.models.factorization.ials import Ials, IalsSettings
from recmodels.nn.device import choose_precision
from recmodels.nn.interaction_matrix import interaction_matrix
from recmodels.serving.dot_products import DotProducts, ItemsByLength
from recmodels.serving.ranking import blocks_to_rank, score_blocks, top_k

TOP, CPU = 20, torch.device("cpu")
# On Gowalla, four iterations are the fewest that bring any of the libraries within 1% of its NDCG after ten.
ITERATIONS = (4, 10)
# The library, its iterations, and its steps of conjugate gradients in each. Both take three steps by default.
PEER_RUNS = [("irspack", 10, 3), ("irspack", 4, 3), ("irspack", 4, 2), ("implicit", 4, 3)]


def ndcg(users: torch.Tensor, items: torch.Tensor, seen: Histories, wanted: Histories) -> float:
    """Return the mean NDCG of the lists that these vectors give."""
    lists = top_k(DotProducts(users, items, ItemsByLength.from_vectors(items)), TOP, seen)
    is_hit = torch.isin(lists.row * len(items) + lists.item, wanted.rows * len(items) + wanted.items)
    gains = 1 / torch.arange(2, TOP + 2).log2()
    ideal = gains.cumsum(0)[wanted.lengths.clamp(max=TOP) - 1]
    return float((torch.bincount(lists.row, is_hit * gains[lists.rank], len(users)) / ideal).mean())


def listed_items(model: Ials, histories: Histories, users: torch.Tensor, blocks=blocks_to_rank) -> torch.Tensor:
    """Return the users' lists end to end, by the calls that `recommend --all` makes."""
    scored = blocks(model, histories, users, "recommending")
    return torch.cat([top_k(scores, TOP, histories.select(block)).item for block, scores in scored])


def operations_per_second(width: int) -> float:
    """Measure the best rate of float32 matrix products with this inner width."""
    factor, product = torch.randn(2048, width), torch.empty(2048, 2048)
    seconds = min(seconds_of(lambda: torch.mm(factor, factor.T, out=product)) for _ in range(30))
    return 2 * width * product.numel() / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("peers_python", type=Path)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "2"
    torch.set_num_threads(2)
    dataset = load_dataset(arguments.dataset, IalsSettings())
    train, valid = (dataset.splits[split].histories(dataset.features) for split in ("train", "valid"))
    sample = valid.lengths.nonzero().flatten()[::4]
    seen, wanted, everyone = train.select(sample), valid.select(sample), torch.arange(len(train))
    matrix, width = interaction_matrix(train, dataset.features.n_items, CPU), IalsSettings().dimension
    seconds, accuracy = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        stored = sparse.csr_matrix((matrix.value.numpy(), (matrix.row.numpy(), matrix.column.numpy())), matrix.shape)
        sparse.save_npz(Path(folder, "train.npz"), stored, compressed=False)
        for _ in range(arguments.rounds):
            for iterations in ITERATIONS:
                torch.manual_seed(0)
                name, model = (
                    f"fit recmill, {iterations} iterations",
                    Ials(dataset.features, IalsSettings(iterations=iterations)),
                )
                seconds[name].append(seconds_of(lambda model=model: model.learn(train, CPU)))
                if name not in accuracy:
                    accuracy[name] = ndcg(*model.user_item_vectors(seen), seen, wanted)
            for precision in sorted({"float32", choose_precision("auto", CPU)}):
                with mock.patch("recmodels.serving.dot_products.choose_precision", return_value=precision):
                    taken = seconds_of(lambda model=model: listed_items(model, train, everyone))
                seconds[f"top 20 recmill, searching in {precision}"].append(taken)
            options = [
                f"--{key.replace('_', '-')}={float(model.weights[key])}"
                for key in ("unobserved_weight", "regularization")
            ]
            for library, iterations, steps in PEER_RUNS:
                name = f"fit {library}, {iterations} iterations of {steps} steps"
                sizes = [f"--dimension={width}", f"--iterations={iterations}", f"--steps={steps}", f"--top={TOP}"]
                output = cost_of(
                    arguments.peers_python, PEERS / "ials_run.py", folder, library, *options, *sizes
                ).output
                # irspack prints a progress bar before it.
                taken = json.loads(output[output.rindex("{") :])
                seconds[name].append(taken["fit"])
                if "top" in taken:
                    seconds[f"top 20 {library}"].append(taken["top"])
                if name not in accuracy:
                    with np.load(Path(folder, "vectors.npz")) as vectors:
                        users, items = torch.tensor(vectors["users"]), torch.tensor(vectors["items"])
                    accuracy[name] = ndcg(users[sample], items, seen, wanted)
    median = {name: statistics.median(times) for name, times in sorted(seconds.items())}
    for name, taken in median.items():
        print(f"{name:42}{taken:6.2f} s", f"  NDCG@20 {accuracy[name]:.4f}" if name in accuracy else "")
    is_same = listed_items(model, train, sample[::4]) == listed_items(model, train, sample[::4], score_blocks)
    print(f"{int(is_same.sum()):,} of {len(is_same):,} listed items are those that ranking all scores gives")
    rate = operations_per_second(width)
    # An iteration has three dense products for each row, and four passes over the pairs.
    fit_limit = ITERATIONS[-1] * 2 * width * (3 * width * sum(matrix.shape) + 4 * len(matrix.value)) / rate
    all_scores = 2 * width * matrix.shape[0] * matrix.shape[1] / rate
    print(f"Matrix products reach {rate / 1e9:.0f} GFLOP/s. At that rate,")
    print(f"  the arithmetic of {ITERATIONS[-1]} iterations takes {fit_limit:.2f} s, and all scores {all_scores:.2f} s")


if __name__ == "__main__":
    main()
