"""Preparing ML-1M, and an epoch of DeepFM on it, beside RecBole.

From the repository's root:  python -m benchmarks.recbole_speed ML_1M_ZIP PEERS_PYTHON
"""

import argparse
import json
import statistics
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import polars as pl
import torch

from benchmarks.measure import PEERS, RECMILL, ROUNDS, Cost, cost_of, medians, seconds_of
from recmodels.data.dataset import SIDES, SPLITS, load_dataset
from recmodels.evaluation.held_out import measure_rows
from recmodels.models.ctr.deepfm import DeepFm
from recmodels.nn.device import choose_precision
from recmodels.training.trainer import Trainer


def write_atomic(folder: Path, suffix: str, columns: dict[str, pl.Series]) -> None:
    folder.mkdir(exist_ok=True)
    pl.DataFrame(columns).write_csv(folder / f"{folder.name}.{suffix}", separator="\t", quote_style="never")


def convert_archive(archive: Path, folder: Path) -> None:
    """RecBole reads only its own format. The conversion is not counted against it."""

    def columns(name: str) -> list[pl.Series]:
        lines = zipfile.Path(archive, f"ml-1m/{name}.dat").read_text(encoding="latin-1").splitlines()
        return pl.DataFrame([line.split("::") for line in lines], orient="row").get_columns()

    names = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    write_atomic(folder, "inter", dict(zip(names, columns("ratings"), strict=True)))
    names = [f"{name}:token" for name in ("user_id", "gender", "age", "occupation", "zip")]
    write_atomic(folder, "user", dict(zip(names, columns("users"), strict=True)))
    item, title, genres = columns("movies")
    year, genres = title.str.slice(-5, 4), genres.str.replace_all("|", " ", literal=True)
    write_atomic(folder, "item", {"item_id:token": item, "year:token": year, "genre:token_seq": genres})


def convert_dataset(dataset: Path, folder: Path) -> None:
    """The same rows and fields as our DeepFM reads."""
    interactions = pl.read_parquet(dataset / "interactions.parquet")
    for split in SPLITS:
        rows = interactions.filter(split=split)
        ids = {f"{side}_id:token": rows[f"{side}_idx"] for side in SIDES}
        write_atomic(folder, f"{split}.inter", ids | {"label:float": rows["label"]})
    for side in SIDES:
        pairs = pl.read_parquet(dataset / f"{side}_attributes.parquet").filter(pl.col("field") != "id")
        values = pairs.group_by(f"{side}_idx", "field").agg(pl.col("attribute_idx").cast(pl.String).str.join(" "))
        owner, *fields = values.pivot("field", index=f"{side}_idx").get_columns()
        kinds = {f"{field.name}:token{'_seq' * field.str.contains(' ').any()}": field for field in fields}
        write_atomic(folder, side, {f"{side}_id:token": owner} | kinds)


def our_epoch(path: Path, precision: str) -> tuple[float, float]:
    """Train for an epoch, and return the validation AUC and the seconds."""
    settings = DeepFm.settings_class()
    dataset = load_dataset(path, settings)
    rows, model = dataset.splits["train"], DeepFm(dataset.features, settings)
    seconds = seconds_of(partial(Trainer(model, precision, len(rows)).train, rows, None, 1, None))
    return measure_rows(model, dataset.splits["valid"])["auc"], seconds


def seconds_of_products(path: Path, precision: str) -> float:
    """Return what an epoch's products in the first layer would take at the speed of a large square product."""
    settings = DeepFm.settings_class()
    dataset = load_dataset(path, settings)
    rows, model = dataset.splits["train"], DeepFm(dataset.features, settings)
    batch = model.training_batches(rows)[0]
    values = model.values(model.fields, model.fields.owners(rows.user[batch], rows.item[batch]))
    # There is one product in the forward pass, and there are two in the backward pass.
    multiplications = (
        3 * sum(values.per_field) * model.settings.dimension * model.settings.hidden * len(rows) / len(batch)
    )
    square = torch.randn(1024, 1024, dtype=getattr(torch, precision))
    return multiplications / 1024**3 * min(seconds_of(lambda: square @ square) for _ in range(10))


def compare(archive: Path, python: Path, work: Path) -> None:
    def recbole(task: str) -> Cost:
        # In a new folder, where it finds no dataset that it has saved.
        with tempfile.TemporaryDirectory() as folder:
            for name in ("raw", "prepared"):
                Path(folder, name).symlink_to(work / name)
            return cost_of(python, PEERS / "recbole_run.py", task, cwd=Path(folder))

    def recmill(number: int) -> Cost:
        options = ["--source", archive, "--set", "imdb.enabled=false", "--data-dir", work / str(number)]
        return cost_of(RECMILL, "prepare", "ml-1m-gmcf", *options, "--no-prefect", "--json")

    convert_archive(archive, work / "raw")
    ours, theirs = zip(*((recmill(number), recbole("prepare")) for number in range(ROUNDS)), strict=True)
    stages = statistics.median(sum(s["seconds"] for s in json.loads(cost.output)["stages"]) for cost in ours)
    working = statistics.median(float(cost.output.split()[-1]) for cost in theirs)
    our, their = (sorted(costs, key=lambda cost: cost.seconds)[ROUNDS // 2] for costs in (ours, theirs))
    print(f"Preparing, as a process: recmill {our}, RecBole {their}: {their.seconds / our.seconds:.1f} times")
    print(f"Our stages {stages:.1f} s, RecBole after its imports {working:.1f} s: {working / stages:.1f} times")
    print(f"Ours again, cached: {medians({0: lambda: recmill(0).seconds})[0]:.2f} s", flush=True)

    dataset = Path(json.loads(our.output)["path"])
    convert_dataset(dataset, work / "prepared")
    precisions = sorted({choose_precision("auto", torch.device("cpu")), "float32"})
    for precision in precisions:
        rounds = [
            [our_epoch(dataset, precision), [*map(float, recbole(precision).output.split()[-2:])]]
            for _ in range(ROUNDS)
        ]
        (our_auc, our_time), (their_auc, their_time) = torch.tensor(rounds).median(dim=0).values.tolist()
        print(f"An epoch of DeepFM in {precision}: {their_time / our_time:.1f} times")
        print(f"  recmill {our_time:.2f} s, AUC {our_auc:.4f}; RecBole {their_time:.2f} s, AUC {their_auc:.4f}")
        print(f"  recmill's matrix products at the machine's limit: {seconds_of_products(dataset, precision):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("python", type=Path, help="of an environment with benchmarks/peers/requirements.txt")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        compare(arguments.archive.absolute(), arguments.python.absolute(), Path(work))


if __name__ == "__main__":
    main()
