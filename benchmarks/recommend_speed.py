"""`recmill recommend --all` with deepfm on ML-1M, beside an earlier release.

From the repository's root:

    mkdir RELEASE && git archive c00dbcf | tar -x -C RELEASE
    python -m benchmarks.recommend_speed ML_1M_ZIP RELEASE
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import polars as pl
import torch

from benchmarks.measure import Cost, cost_of, seconds_of
from recmodels.data.histories import Histories
from recmodels.data.serialization import load_recommender
from recmodels.models.ctr.sides import CPU_TILE_ELEMENTS


def run(code: Path, data_dir: Path, *arguments: object) -> Cost:
    """Run the command line of the source tree in `code`."""
    program = [sys.executable, "-c", "from flows.cli.app import main; main()"]
    return cost_of(*program, *arguments, "--data-dir", data_dir, "--no-prefect", "--json", cwd=code)


def compare_commands(model: Path, release: Path, work: Path) -> None:
    """Time the release once, between two runs of this tree, and compare their lists."""
    ours, theirs, again = (
        run(code, work / name, "recommend", model, "--all", "--out", work / f"{name}.parquet")
        for name, code in (("ours", Path.cwd()), ("theirs", release), ("again", Path.cwd()))
    )
    ratio = theirs.seconds / ((ours.seconds + again.seconds) / 2)
    print(f"The release {theirs}; this tree {ours} and {again}: {ratio:.1f} times")
    our_lists, their_lists = (pl.read_parquet(work / f"{name}.parquet") for name in ("ours", "theirs"))
    both = their_lists.join(our_lists, on=["user_id", "rank"], how="left")
    same, difference = (both["item_id"] == both["item_id_right"]).sum(), (both["score"] - both["score_right"]).abs()
    print(f"{same:,} of {len(both):,} places hold the same item. Scores differ by at most {difference.max():.1e}.")


def compare_with_the_cache(folder: Path) -> None:
    """Time the scoring alone, beside writing and reading each pair's hidden units once in the cache."""
    model = load_recommender(folder, torch.device("cpu"))
    n_users, n_items = model.features.n_users, model.features.n_items
    users = Histories.from_pairs(torch.arange(0), torch.arange(0), n_users)
    blocks = torch.arange(n_users).split(model.task.users_per_block(n_items))
    seconds = seconds_of(lambda: [model.score_items(users.select(block)).shape for block in blocks])
    tile = torch.empty(CPU_TILE_ELEMENTS * torch.get_num_threads())
    passes = min(seconds_of(lambda: [tile.fill_(1).sum() for _ in range(100)]) for _ in range(10)) / 100
    limit = passes * n_users * n_items * model.settings.hidden / len(tile)
    print(f"Scoring {n_users * n_items:,} pairs takes {seconds:.2f} s. The cache's limit is {limit:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path)
    parser.add_argument("release", type=Path, help="a folder with the source of the earlier release")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        # The release trains the model, so that both can read it. The number of epochs does not change the time.
        options = ["--source", arguments.archive.absolute(), "--set", "imdb.enabled=false", "--set", "train.epochs=1"]
        trained = run(arguments.release, Path(work), "train", "ml-1m-gmcf", "--model", "deepfm", "--offline", *options)
        model = Path(json.loads(trained.output)["path"])
        compare_commands(model, arguments.release, Path(work))
        compare_with_the_cache(model)


if __name__ == "__main__":
    main()
