"""Kill a run with SIGKILL at random moments, and check that the next one ends as an unbroken run does.

python -m benchmarks.faults ml-latest-small.zip IMDB_FOLDER WORD_VECTORS [--kills 50] [--prefect-every 3]
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import psutil

import recmill
from tests.command import command_line
from tests.file_server import serve
from tests.made_up import assert_same_tables, file_hashes

PHASES = {
    "Prefect's start": "Starting Prefect",
    "download": r"\S+: downloading",
    "prepare": "(read|filter|split|negatives|imdb-match|imdb-credits|attributes|profiles|audit|dataset): building",
    "embedding": "(word-vectors|word2vec): building|bert: encoding",
    "training": "fm: training|epoch",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("archive", "imdb", "vectors"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--prefect-every", type=int, default=3, help="the other runs use --no-prefect")
    arguments, rng = parser.parse_args(), random.Random(0)
    with serve() as host, tempfile.TemporaryDirectory() as scratch:
        host.seconds_per_file = 0.4
        host.files = {f"/imdb/{file.name}": file.read_bytes() for file in arguments.imdb.iterdir()}
        host.files["/ml.zip"] = arguments.archive.read_bytes()
        settings = {"source.path": f"{host.url}/ml.zip", "download.mirror": host.url, "bert.model": arguments.encoder}
        settings |= {"word2vec.vectors": arguments.vectors, "bert.precision": "float32", "train.epochs": 3}
        settings |= {"train.catalogue_users": 20}

        def command(data_dir: Path, with_prefect: bool) -> list[str]:
            options = ["--json", "--device", "cpu", "--data-dir", data_dir, *["--no-prefect"] * (not with_prefect)]
            return command_line("train", "ml-latest-small", "--model", "fm", *options, settings=settings)

        unbroken = {mode: timed(command(Path(scratch, f"unbroken-{mode}"), mode)) for mode in (False, True)}
        hit: Counter[str] = Counter()
        for number in range(arguments.kills):
            with_prefect, data_dir = number % arguments.prefect_every == 0, Path(scratch, "killed")
            gaps, expected = unbroken[with_prefect]
            moments = {phase: [line for line in gaps if re.match(start, line)] for phase, start in PHASES.items()}
            phase = rng.choice([phase for phase, lines in moments.items() if lines])
            [line] = rng.choices(moments[phase], [gaps[line] for line in moments[phase]])
            delay = rng.uniform(0, gaps[line])
            while (children := kill(command(data_dir, with_prefect), line, delay)) is None:
                shutil.rmtree(data_dir)
                delay /= 2
            _, found = timed(command(data_dir, with_prefect))
            results = [
                [recmill.Prepared(path=Path(r[part]), stages=[]) for r in (found, expected)]
                for part in ("dataset", "path")
            ]
            assert_same_tables(*results[0])
            assert file_hashes(results[1][0])["weights.npz"] == file_hashes(results[1][1])["weights.npz"]
            subprocess.run(command_line("verify", "--data-dir", data_dir), check=True, capture_output=True)
            shutil.rmtree(data_dir)
            hit[phase] += 1
            print(f"{number + 1}: {delay:.2f} s after {line!r}, with {children} child processes: the same", flush=True)
        print(dict(hit))


def timed(command: list[str]) -> tuple[dict[str, float], dict[str, str]]:
    """How long it was from each line of the log to the next, by the line's first words; and the result."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        lines = [(line, time.monotonic()) for line in process.stderr]
        output = process.stdout.read()
    assert process.returncode == 0, lines
    gaps = {" ".join(line.split()[:2]): end - start for (line, start), (_, end) in pairwise(lines)}
    return gaps, json.loads(output)


def kill(command: list[str], line: str, delay: float) -> int | None:
    """Only the command itself is killed. Returns how many children it had, which must all end, or None if too late."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert any(logged.startswith(line) for logged in process.stderr)
        time.sleep(delay)
        if process.poll() is not None:
            return None
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive), f"left behind: {alive}"
    return len(children)


if __name__ == "__main__":
    main()
