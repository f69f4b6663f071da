"""Compare sentence encoders by the cold-item probe on validation rows, and by their processor time.

    python -m benchmarks.text_encoders DATASET...

The datasets come from one recipe, each with another model of the hub as its text.model, or another text.precision.
"""

import argparse
import time
from pathlib import Path

import torch
from torch.nn.functional import normalize

import recmill
from pipeline.stages.embeddings.encoder_source import download_encoder
from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
from recmodels.data.dataset import load_dataset
from recmodels.evaluation.probe import probe_vectors
from recmodels.evaluation.probe_folds import make_folds
from recmodels.evaluation.probe_names import NDCG
from recmodels.settings import ItemVectorSettings

TIMED_TEXTS = 200


def print_quality(paths: list[Path]) -> None:
    """Print each encoder's NDCG, and its paired difference from the first one's with a 95% interval."""
    vectors = {}
    for path in paths:
        dataset = load_dataset(path, ItemVectorSettings())
        text = recmill.open_dataset(path).manifest["recipe"]["text"]
        vectors[f"{text['model']} in {text['precision']}"] = dataset.features.item_vectors["text"]
    first = next(iter(vectors))
    vectors["tfidf"] = dataset.features.item_vectors["tfidf"]
    tuning, folds = make_folds(dataset.splits["train"], dataset.splits["valid"], dataset.features, seed=0)
    centred = {name: normalize(matrix - matrix.mean(dim=0)) for name, matrix in vectors.items()}
    result = probe_vectors(centred, tuning, folds, combined=[first])
    for name in vectors:
        gain = "{mean:+.4f} ({low:+.4f} to {high:+.4f})".format(**result.estimate(name, NDCG, first))
        print(f"{name:56} {NDCG} {result.estimate(name, NDCG)['mean']:.4f} {gain}")


def print_cost(path: Path) -> None:
    """Print the processor time that encoding all of a dataset's texts takes, estimated from an even sample."""
    dataset = recmill.open_dataset(path)
    record, texts = dataset.manifest["encoders"]["text"], dataset.polars("item_texts")["text"].drop_nulls()
    folder = download_encoder("text", record["model"], record["fingerprint"], offline=True)
    sample = texts.gather_every(max(1, len(texts) // TIMED_TEXTS)).to_list()
    for precision in ("float32", "int8"):
        encoder = SentenceEncoder(folder, "cpu", precision)
        # The first batch also pays for reading the weights.
        encoder.encode(encoder.tokenize(sample[:1]))
        started = time.process_time()
        encoder.encode(encoder.tokenize(sample))
        seconds = (time.process_time() - started) * len(texts) / len(sample)
        print(f"{record['model']:48} {precision:8} {seconds:6.0f} core-seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", type=Path, help="The others are compared with the first.")
    paths = parser.parse_args().datasets
    # With one thread, no processor time goes into waiting for another.
    torch.set_num_threads(1)
    print_quality(paths)
    for path in paths:
        print_cost(path)


if __name__ == "__main__":
    main()
