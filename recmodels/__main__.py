"""python -m recmodels: train from a dataset folder on a machine with only torch, numpy and pyarrow."""

import argparse
import hashlib
import json
import logging
import shutil
import sys
from pathlib import Path

from recmodels.data.dataset_folder import read_manifest
from recmodels.errors import ModelError
from recmodels.registry import MODELS, settings_for, warn_of_unused


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m recmodels", description="Train a model on a recmill dataset folder.")
    parser.add_argument("dataset", type=Path, metavar="DATASET_FOLDER")
    parser.add_argument("--model", required=True, metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="seed or a train.* setting; may be repeated"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    try:
        print(json.dumps(_train(parser.parse_args(argv))))
    except (ModelError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


def _train(arguments: argparse.Namespace) -> dict[str, object]:
    out: Path = arguments.out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ModelError(f"{out} exists and is not an empty folder.\nChoose another --out.")
    assignments = (text.partition("=") for text in arguments.set)
    values = {key.strip().removeprefix("train."): value.strip() for key, _, value in assignments}
    seed = values.pop("seed", None)
    settings = settings_for(arguments.model, values)
    warn_of_unused(arguments.model, values)
    manifest = read_manifest(arguments.dataset, settings)
    if seed is not None and not (seed.isdecimal() and int(seed) < 2**63):
        raise ModelError(f"seed cannot be {seed!r}.\nGive a whole number from 0.")

    from recmodels.training.fit import FIGURES, train_model

    chosen_seed = int(seed or manifest["recipe"]["seed"])
    # The same command finds the epochs that a killed one left, and no other command does.
    run = json.dumps([manifest["files"], arguments.model, MODELS[arguments.model].version, repr(settings), chosen_seed])
    work = out.with_name(f".{out.name}-{hashlib.sha256(run.encode()).hexdigest()[:12]}")
    draft = work / "model"
    draft.mkdir(parents=True, exist_ok=True)
    try:
        results = train_model(arguments.dataset, draft, arguments.model, settings, chosen_seed, arguments.device, work)
    except ModelError:
        shutil.rmtree(work)
        raise
    draft.replace(out)
    shutil.rmtree(work)
    return {"path": str(out), **{name: results[name] for name in FIGURES}}


if __name__ == "__main__":
    sys.exit(main())
