"""python -m recmodels: train from a dataset folder on a machine with only torch, numpy and pyarrow."""

import argparse
import errno
import hashlib
import json
import logging
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from recmodels.data.dataset_folder import check_hashes, check_tables, read_manifest
from recmodels.data.model_folder import REPORTED, assemble_model_folder
from recmodels.errors import ModelError, explaining_out_of_memory
from recmodels.progress import log, reporting_progress
from recmodels.registry import MODELS, settings_for
from recmodels.spec import describe_model

SECONDS_BETWEEN_LINES = 10.0


class _WarningPrefix(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{'Warning: ' if record.levelno == logging.WARNING else ''}{super().format(record)}"


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser("python -m recmodels", description="Train a model on a recmill dataset folder.")
    parser.add_argument("dataset", type=Path, metavar="DATASET_FOLDER")
    parser.add_argument("--model", required=True, metavar="NAME", help=f"{', '.join(MODELS)}, or package.module:Class")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="seed or a train.* setting; may be repeated"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    arguments = parser.parse_args(argv)
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningPrefix())
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    try:
        with explaining_out_of_memory(), reporting_progress(_log_progress):
            result = _train(
                arguments.dataset, arguments.model, arguments.out.resolve(), arguments.set, arguments.device
            )
    except (ModelError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.errno == errno.EFBIG:
            message = (
                f"{arguments.out} cannot be written: a file is larger than this process or file system allows.\n"
                "Raise the limit with ulimit -f, or choose an --out on another file system."
            )
        print(f"Error: {message}", file=sys.stderr)
        return 2
    print(json.dumps(result))
    return 0


def _train(dataset: Path, model: str, out: Path, assignments: list[str], device: str) -> dict[str, object]:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ModelError(f"{out} exists and is not an empty folder.\nChoose another --out.")
    pairs = (text.partition("=") for text in assignments)
    values = {key.strip().removeprefix("train."): value.strip() for key, _, value in pairs}
    manifest = read_manifest(dataset)
    seed = _parse_seed(values.pop("seed", str(manifest["recipe"]["seed"])))
    spec = describe_model(model, values, manifest["files"], manifest["task"])
    spec.warn_of_unused_settings()
    check_tables(dataset, manifest, spec.tables)
    check_hashes(dataset, manifest, spec.tables)

    from recmodels.evaluation.evaluate import evaluate_folder
    from recmodels.training.fit import train_model

    # The same command finds the epochs that a killed one left, and no other command does.
    identity = json.dumps(
        [manifest["files"], manifest["task"], model, spec.version, spec.source_hashes, spec.settings, seed]
    )
    scratch = out.with_name(f".{out.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}")
    trained, evaluated, assembled = folders = [scratch / name for name in ("train", "evaluate", "model")]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    settings = settings_for(model, spec.settings, task=manifest["task"])
    try:
        train_model(dataset, trained, model, settings, seed, device, scratch)
        evaluation = evaluate_folder(trained, dataset, settings, device, trust_code=True)
    except ModelError:
        shutil.rmtree(scratch)
        raise
    for warning in (*manifest.get("audit", {}).get("warnings", ()), *evaluation.results["warnings"]):
        log.warning("%s", warning)
    evaluation.save(evaluated)
    assemble_model_folder(trained, evaluated, assembled, dataset, spec.settings)
    if out.exists():
        # Windows renames nothing onto a folder, even an empty one.
        out.rmdir()
    assembled.replace(out)
    shutil.rmtree(scratch)
    return {"path": str(out), **{name: evaluation.results[name] for name in REPORTED}}


def _parse_seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**63):
        raise ModelError(f"seed cannot be {text!r}.\nGive a whole number from 0.")
    return int(text)


def _log_progress(label: str, total: int, unit: str) -> Callable[[int], None]:
    done, last_line = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %d of %d %s", label, done, total, unit)

    return advance


if __name__ == "__main__":
    sys.exit(main())
