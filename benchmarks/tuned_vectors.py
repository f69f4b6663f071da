"""What tuning gains: cold validation items ranked by their cosine to the sum of a user's items, raw and tuned.

python -m benchmarks.tuned_vectors DATASET [--data-dir DIR]
"""

import argparse

import torch
from torch.nn.functional import normalize

import recmill
from recmodels.data.dataset import load_dataset
from recmodels.data.tables import read_table, vector_tensor
from recmodels.evaluation.probe import ProbeResult, metrics_by_pair
from recmodels.evaluation.probe_folds import make_folds
from recmodels.evaluation.probe_names import METRICS, NDCG
from recmodels.settings import ItemVectorSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a dataset with item vectors that is split by cold items")
    parser.add_argument("--data-dir")
    arguments = parser.parse_args()
    folder = recmill.open_dataset(arguments.dataset, data_dir=arguments.data_dir).path
    dataset = load_dataset(folder, ItemVectorSettings())
    fold, *others = make_folds(dataset.splits["train"], dataset.splits["valid"], dataset.features, seed=0)[1]
    if others:
        parser.error("the validation items have training rows, which the tuned vectors would have learned")

    vectors = {"tuned": vector_tensor(read_table(recmill.tune_vectors(folder, data_dir=arguments.data_dir).path))}
    centred = []
    for name, raw in dataset.features.item_vectors.items():
        centred.append(normalize(raw - raw.mean(dim=0)))
        vectors |= {name: normalize(raw), f"{name}, centred": centred[-1]}
    # The tuned vectors read every encoder, so this row tells the gain of learning from that of combining.
    vectors["all, centred and concatenated"] = normalize(torch.cat(centred, dim=1))
    chosen = fold.learned.to_dense(len(fold.learned_items)).float()
    values = {
        name: metrics_by_pair(chosen @ unit[fold.learned_items] @ unit[fold.cold_items].T, fold)
        for name, unit in vectors.items()
    }
    result = ProbeResult.of_folds([fold], {name: [by_metric] for name, by_metric in values.items()}, penalties={})
    print("vectors", *METRICS, f"{NDCG} minus the tuned vectors'", sep="\t")
    for name in vectors:
        estimates = [*(result.estimate(name, metric) for metric in METRICS), result.estimate(name, NDCG, "tuned")]
        print(name, *("{mean:.3f} ({low:.3f} to {high:.3f})".format(**estimate) for estimate in estimates), sep="\t")


if __name__ == "__main__":
    main()
