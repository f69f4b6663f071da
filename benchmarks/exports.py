"""Try a dataset and its exports in other tools, each given as the Python of an environment of its own.

python -m benchmarks.exports DATASET [--recbole PYTHON] [--lenskit PYTHON] [--readers PYTHON]
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import recmill
from tests.command import command_line

AUC_TOLERANCE = 0.01
READERS = """
import json, sys
import datasets, duckdb, pandas
for file in sys.argv[1:]:
    in_duckdb = len(duckdb.read_parquet(file).df())
    print(json.dumps([in_duckdb, len(pandas.read_parquet(file)), len(datasets.Dataset.from_parquet(file).to_list())]))
"""
PRELOADED = """
import json, sys
from recbole.config import Config
from recbole.data import create_dataset
encoder = sys.argv.pop()
dataset = create_dataset(Config("DeepFM", "recmill", ["config.yaml"]))
rows = dataset.token2id("item_id", [str(n) for n in range(dataset.item_num - 1)])
print(json.dumps(dataset.get_preload_weight(f"item_{encoder}_id")[rows].tolist()))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    for name in ("--recbole", "--lenskit", "--readers"):
        parser.add_argument(name, metavar="PYTHON")
    arguments = parser.parse_args()
    dataset = recmill.open_dataset(arguments.dataset)
    with tempfile.TemporaryDirectory() as scratch:

        def output(*command: object, folder: str = "") -> str:
            offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_CACHE": scratch}
            options = {"cwd": Path(scratch, folder), "env": os.environ | offline}
            done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stderr[-3000:]
            return done.stdout

        def exported_and_run(framework: str, python: str) -> str:
            output(*command_line("export", dataset.path, "--format", framework, "--out", framework))
            return output(python, "run.py", folder=framework)

        if arguments.readers:
            rows = {file: count for file, count in dataset.manifest["rows"].items() if file.endswith(".parquet")}
            lines = output(arguments.readers, "-c", READERS, *(dataset.path / file for file in rows)).splitlines()
            assert [*map(json.loads, lines)] == [[count] * 3 for count in rows.values()]
            print(f"DuckDB, pandas and Hugging Face datasets read all {len(rows)} tables")
        if arguments.lenskit:
            print(f"LensKit:\n{exported_and_run('lenskit', arguments.lenskit)}")
        if arguments.recbole:
            theirs = float(re.findall(r"'auc', ([\d.]+)", exported_and_run("recbole", arguments.recbole))[-1])
            print(f"RecBole's DeepFM: test AUC {theirs}")
            for encoder in sorted({"bert", "word2vec"} & dataset.manifest.keys()):
                preloaded = json.loads(output(arguments.recbole, "-c", PRELOADED, encoder, folder="recbole"))
                error = abs(dataset.embedding("items", encoder=encoder).weight.numpy() - preloaded).max()
                print(f"RecBole's preloaded {encoder} vectors differ by at most {error:.1g}")
                assert error < 1e-6
            if dataset.task == "labels":
                ours = recmill.train(dataset, model="deepfm", settings={"train.catalogue_users": 0})
                print(f"Our DeepFM: test AUC {ours.metrics['test']['auc']:.4f}")
                assert abs(theirs - ours.metrics["test"]["auc"]) <= AUC_TOLERANCE


if __name__ == "__main__":
    main()
