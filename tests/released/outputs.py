"""What a user's program can read from the commands, as lines of text. A compatible change only adds lines.

Only public entry points are used, so this module also runs against the code of an earlier release.
"""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq

import recmill
from flows.cli.app import main as recmill_main
from recmodels.__main__ import main as recmodels_main
from tests.file_server import serve

FILES = {
    "ratings.toml": """extends = "custom"
source.path = "HOST/ratings.zip"
word2vec = { enabled = true, vectors = "train", dimension = 4, epochs = 2 }
bert.enabled = false
train = { epochs = 2, dimension = 8, hidden = 8, precision = "float32" }
""",
    "labels.toml": """extends = "ratings.toml"
source.path = "HOST/labels.zip"
labels.enabled = true
""",
    "benchmark.toml": """recipes = ["ratings.toml", "labels.toml"]
seeds = [0, 1]
rows = [{ model = "popularity", baseline = true }, { model = "mf" }]
""",
}
TAKE_NO_PREFECT = {
    "prepare",
    "train",
    "nightly",
    "tune",
    "benchmark",
    "embed",
    "recommend",
    "evaluate",
    "probe",
    "tune-vectors",
}
# Objects whose keys are data, such as paths. Each of their keys is written as *.
DATA_KEYS = {
    "recmill diff --json": {"settings", "sources", "files"},
    "recmill show --json": {"sources", "stages[].inputs", "asked_for.settings"},
    "recmill verify --json": {"damage"},
}
# The values that programs filter on. Intermediate stages are left out, since they may be split or renamed.
STAGES = {"dataset", "train"}
FILTERED = {
    "stages[].name": STAGES.__contains__,
    "stages[].stage": STAGES.__contains__,
    "stages[].status": bool,
    "artifacts[].stage": bool,
}
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
DESCRIBE_SCHEDULED = """
import inspect
from flows.schedule import scheduled

parameters = inspect.signature(scheduled.fn).parameters.values()
print("is named", scheduled.name)
print("needs", [p.name for p in parameters if p.default is p.empty])
for place, p in enumerate(parameters):
    if p.kind is not p.KEYWORD_ONLY:
        print(f"takes {p.name} in place {place}")
    if p.default is not p.empty:
        print(f"takes {p.name}={p.default!r}")
"""


def outputs(shop):
    """Run every command that prints JSON, and describe what it prints and writes.

    Args:
        shop: The text of each CSV file of the synthetic shop, by file name.

    Returns:
        Sorted lines such as "recmill train --json has metrics.test.auc: number".
    """
    with tempfile.TemporaryDirectory() as name, serve() as host:
        folder = Path(name)
        # Only a downloaded source has an address to show, and can be due for a refresh.
        host.files["/ratings.zip"] = zipped(shop)
        # One more user, so that diff has a changed source to report.
        host.files["/labels.zip"] = zipped(shop | {"users.csv": shop["users.csv"] + "another,N\n"})
        for file, text in (FILES | {"tags.csv": shop["tags.csv"]}).items():
            (folder / file).write_text(text.replace("HOST", host.url), encoding="utf-8")
        lines = set()
        run = partial(run_recmill, lines, folder / "data")
        datasets = []
        for task in ("ratings", "labels"):
            dataset, models = build(run, folder / f"{task}.toml")
            datasets.append(dataset)
            for kind, model in models.items():
                lines.update(model_folder_lines(f"{kind} folder ({task})", model))
            lines.update(recmodels_lines(dataset, folder / f"{task}-model"))
        use_results(run, folder)
        inspect_store(run, folder, *datasets)
        lines.update(recmodels_flag_lines(), scheduled_lines(folder / "prefect"))
    return sorted(lines)


def build(run, recipe):
    """Prepare, train and tune; returns the dataset folder and the model folders by kind."""
    gmcf = (recipe, "--model", "gmcf")
    run("prepare --dry-run", recipe)
    dataset = Path(run("prepare", recipe)["path"])
    run("prepare", recipe)  # A second run reports its stages as cached.
    run("train --dry-run", *gmcf)
    run("audit", dataset)
    run("tune", recipe, "--model", "mf", "--trials", 2)
    models = {
        "model": Path(run("train", *gmcf)["path"]),
        "refitted model": Path(run("train", *gmcf, "--set", "train.refit=true")["path"]),
    }
    # A changed setting gives the stages causes, and an expired download is listed as due.
    for command in (["prepare --dry-run", recipe], ["train --dry-run", *gmcf]):
        run(*command, "--set", "seed=1", "--set", "download.max_age_hours=0")
    return dataset, models


def use_results(run, folder):
    run("benchmark", folder / "benchmark.toml")
    run("embed", folder / "tags.csv", "--set", "word2vec.vectors=train", "--set", "bert.enabled=false")
    run("evaluate", "labels:gmcf")
    run("probe", "labels")
    run("tune-vectors", "labels", "--set", "train.dimension=4")
    run("similar --tag", "good", "labels")
    run("similar --item", "i0", "labels")
    run("recommend --user", "u0", "labels:gmcf")
    run("recommend --explain", "labels:gmcf", "--user", "u0")
    run("recommend --attribute", "region=N", "labels:gmcf")
    run("recommend --all", "labels:gmcf")
    run("nightly", folder / "ratings.toml", "--model", "popularity")


def inspect_store(run, folder, ratings, labels):
    """Run the store's commands. The store is aged and damaged, since empty results would show no keys."""
    run("show", "labels:gmcf")
    run("diff", ratings, labels)
    run("rollback", "labels:gmcf")
    run("history", "labels:gmcf")
    run("audit", labels, "--set", "audit.min_rows=1000000", status=1)
    last_year = time.time() - 365 * 24 * 3600
    for artifact in run("ls")["artifacts"]:
        os.utime(artifact["path"], (last_year, last_year))
    run("forget", "nobody")
    run("gc --dry-run")
    run("gc")
    run("verify")
    (labels / "interactions.parquet").unlink()
    run("verify", status=1)


def run_recmill(lines, data_dir, command, *arguments, status=0):
    """Run `recmill COMMAND ARGUMENTS --json`, add its description to `lines`, and return what it printed."""
    name, *flags = command.split()
    argv = ["recmill", name, *flags, *map(str, arguments), "--json"]
    if name in TAKE_NO_PREFECT:
        argv += ["--no-prefect", "--device", "cpu"]
    if name != "audit":
        argv += ["--data-dir", str(data_dir)]
    with patch.object(sys, "argv", argv):
        printed = json.loads(capture(recmill_main, " ".join(argv), status))
    lines.update(json_lines(f"recmill {command} --json", printed))
    return printed


def capture(main, command, expected_status=0):
    """Call an entry point, check its exit status, and return its standard output."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
    assert (status or 0) == expected_status, f"{command} exited with status {status}:\n{err.getvalue()}"
    return out.getvalue()


def json_lines(subject, value, path=""):
    """Describe every key below `value`. A null has no type to keep, so only its key is recorded."""
    if path:
        yield f"{subject} has {path}"
        if value is not None:
            yield f"{subject} has {path}: {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, child in value.items():
            name = "*" if path in DATA_KEYS.get(subject, ()) else key
            yield from json_lines(subject, child, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for child in value:
            yield from json_lines(subject, child, f"{path}[]")
    elif path in FILTERED and FILTERED[path](value):
        yield f"{subject} has {path} = {value}"


def model_folder_lines(subject, folder):
    for file in folder.iterdir():
        yield f"{subject} has {file.name}"
        if file.name in ("model.json", "metrics.json"):
            yield from json_lines(f"{subject} {file.name}", json.loads(file.read_bytes()))
        elif file.suffix == ".parquet":
            for column in pq.read_schema(file):
                # The two differ only in Arrow's offsets, and are the same type in Parquet.
                yield f"{subject} {file.name} has {column.name}: {str(column.type).replace('large_', '')}"


def recmodels_lines(dataset, out):
    argv = [str(dataset), "--model", "mf", "--out", str(out), "--set", "train.epochs=1", "--set", "seed=1"]
    printed = capture(partial(recmodels_main, [*argv, "--device", "cpu"]), "python -m recmodels")
    return json_lines("python -m recmodels", json.loads(printed))


def recmodels_flag_lines():
    """Read the flags from the usage line of --help, where the optional ones are in brackets."""
    text = capture(partial(recmodels_main, ["--help"]), "python -m recmodels --help")
    usage = re.sub(r"\x1b\[[\d;]*m", "", text).split("\n\n")[0]
    required = re.findall(r"--[\w-]+", re.sub(r"\[.*?\]", "", usage, flags=re.DOTALL))
    yield f"python -m recmodels needs {sorted(required)}"
    for flag, choices in re.findall(r"(--[\w-]+)(?:\s+\{(.*?)\})?", usage):
        yield f"python -m recmodels takes {flag}"
        yield from (f"python -m recmodels takes {flag} {choice}" for choice in choices.split(",") if choice)


def scheduled_lines(prefect_home):
    """Describe the scheduled flow in a subprocess, because Prefect fixes its settings when it is first imported."""
    prefect_home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    described = subprocess.run(
        [sys.executable, "-c", DESCRIBE_SCHEDULED],
        cwd=Path(recmill.__file__).parent,
        env=environment | NO_TELEMETRY | {"PREFECT_HOME": str(prefect_home)},
        capture_output=True,
        text=True,
    )
    assert described.returncode == 0, described.stderr
    return [f"flows.schedule.scheduled {line}" for line in described.stdout.splitlines()]


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()
