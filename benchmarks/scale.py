"""Time and memory at the size of the largest real files, on synthetic ones.

From the repository's root:  python -m benchmarks.scale FOLDER [PART]...
The files are written to FOLDER once, and take some 7 GB.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks import generated
from benchmarks.measure import RECMILL, Cost, cost_of, seconds_of
from recmodels.data.dataset import load_dataset
from recmodels.nn.device import choose_precision
from recmodels.registry import find_class, settings_for
from recmodels.training.trainer import Trainer

SHARES = (0.1, 1)
TIMED_STEPS = 200
ROWS_ONLY: dict[str, object] = {"bert.enabled": "false", "word2vec.enabled": "false", "imdb.enabled": "false"}


def prepare(recipe: str, source: Path, data_dir: Path, settings: dict[str, object]) -> Cost:
    assignments = [f"--set={key}={value}" for key, value in settings.items()]
    options = ["--source", source, "--data-dir", data_dir, "--no-prefect", "--json", *assignments]
    return cost_of(RECMILL, "prepare", recipe, *options)


def report(label: str, cost: Cost) -> None:
    stages = [stage for stage in json.loads(cost.output)["stages"] if stage["status"] == "built"]
    slow = ", ".join(f"{stage['name']} {stage['seconds']:.0f}" for stage in stages if stage["seconds"] >= 1)
    print(f"{label:44} {cost}  ({slow})", flush=True)


def ratings(folder: Path, share: float) -> Path:
    return generated.once(folder / f"movielens-{share}", partial(generated.movielens, share=share))


def vectors(folder: Path, count: int) -> dict[str, object]:
    made = generated.once(folder / f"words-{count}", partial(generated.word_vectors, count=count))
    return {"word2vec.enabled": "true", "word2vec.vectors": made / "vectors.bin"}


def credits(folder: Path, share: float) -> dict[str, object]:
    made = generated.once(folder / f"imdb-{share}", partial(generated.imdb, share=share))
    return {"imdb.enabled": "true", "imdb.path": made}


def every_user(folder: Path, data_dir: Path, share: float) -> Cost:
    """The recipe's own filter would leave a tenth of the rows for the later stages."""
    settings = ROWS_ONLY | vectors(folder, 30_000) | credits(folder, 0.01) | {"filter.min_tagged": 0}
    return prepare("ml-25m-tags", ratings(folder, share), data_dir, settings)


def movielens(folder: Path, data_dir: Path) -> None:
    small, large = (every_user(folder, data_dir / str(share), share) for share in SHARES)
    report("2.5 million ratings", small)
    report("25 million ratings", large)
    print(f"Ten times the rows take {large.seconds / small.seconds:.1f} times the time.")


def epochs(folder: Path, data_dir: Path) -> None:
    paths = [Path(json.loads(every_user(folder, data_dir / str(share), share).output)["path"]) for share in SHARES]
    for model in ("tag-gcn", "tag-autoencoder"):
        small, large = (epoch_seconds(path, model) for path in paths)
        print(f"An epoch of {model:16} {small:5.0f} s and {large:5.0f} s: {large / small:.1f} times", flush=True)


def epoch_seconds(path: Path, name: str) -> float:
    """Estimate the seconds of an epoch from `TIMED_STEPS` steps."""
    settings = settings_for(name, {"embedding": "word2vec", "preset": "tag-paper"})
    dataset = load_dataset(path, settings)
    rows, model = dataset.splits["train"], find_class(name)(dataset.features, settings)
    model.precompute(rows)
    step = Trainer(model, choose_precision("auto", torch.device("cpu")), len(rows)).step

    def steps(count: int) -> None:
        for batch in torch.randint(len(rows), (count, settings.batch_size)):
            step(rows, batch)

    steps(TIMED_STEPS // 10)
    return seconds_of(partial(steps, TIMED_STEPS)) * len(rows) / (TIMED_STEPS * settings.batch_size)


def taobao(folder: Path, data_dir: Path) -> None:
    source = generated.once(folder / "taobao", generated.taobao)
    report("Taobao's 26.6 million rows", prepare("taobao-gmcf", source, data_dir, {}))


def imdb(folder: Path, data_dir: Path) -> None:
    run = partial(prepare, "ml-25m-tags", ratings(folder, SHARES[0]), data_dir)
    run(ROWS_ONLY)
    report("Adding IMDb, with 100 million principals", run(ROWS_ONLY | credits(folder, 1)))


def words(folder: Path, data_dir: Path) -> None:
    run = partial(prepare, "ml-25m-tags", ratings(folder, SHARES[0]), data_dir)
    settings = ROWS_ONLY | vectors(folder, generated.WORDS)
    report("With 3 million word vectors, at first", run(settings))
    report("The same under another seed", run(settings | {"seed": 1}))


def main() -> None:
    parts = {part.__name__: part for part in (movielens, epochs, taobao, imdb, words)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for part in [parts[name] for name in arguments.parts or parts]:
        with tempfile.TemporaryDirectory(dir=folder) as data_dir:
            part(folder, Path(data_dir))


if __name__ == "__main__":
    main()
