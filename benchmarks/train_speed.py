"""A whole `recmill train` of gmcf on ML-1M, beside an earlier release.

From the repository's root:

    mkdir RELEASE && git archive c00dbcf | tar -x -C RELEASE
    python -m benchmarks.train_speed ML_1M_ZIP IMDB_FOLDER RELEASE

Each tree first prepares its own dataset, which is not timed. The times include the imports and the evaluation.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.recommend_speed import run


def time_training(label: str, code: Path, recipe: list[object], *options: str) -> float:
    """Print the cost and the accuracy of training with the source tree in `code`, and return the seconds."""
    with tempfile.TemporaryDirectory() as data_dir:
        run(code, Path(data_dir), "prepare", *recipe)
        cost = run(code, Path(data_dir), "train", *recipe, "--model", "gmcf", *options)
    result = json.loads(cost.output)
    aucs = ", ".join(f"{split} AUC {result['metrics'][split]['auc']:.4f}" for split in ("valid", "test"))
    built = ", ".join(f"{stage['name']} {stage['seconds']:.0f} s" for stage in result["stages"] if stage["seconds"] > 1)
    print(f"{label:12} {cost}  {aucs}  ({built})", flush=True)
    return cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path)
    parser.add_argument("imdb", type=Path)
    parser.add_argument("release", type=Path, help="a folder with the source of the earlier release")
    arguments = parser.parse_args()
    recipe = ["ml-1m-gmcf", "--source", arguments.archive.absolute(), "--imdb", arguments.imdb.absolute(), "--offline"]
    theirs = time_training("The release", arguments.release, recipe)
    # The release ranks the catalogue for 1,000 users, and this tree by default for all.
    for label, options in (("1,000 users", ["--set=train.catalogue_users=1000"]), ("All users", [])):
        print(f"  {theirs / time_training(label, Path.cwd(), recipe, *options):.1f} times")


if __name__ == "__main__":
    main()
