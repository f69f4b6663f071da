"""Keep what this version offers and what it stores, for every later one to be tested against.

From the repository's root:  python -m tests.released.record VERSION
"""

import argparse
import json
import random
import shutil
import tarfile
import tempfile
from pathlib import Path

import recmill
from flows.cli.app import app
from tests.file_server import serve
from tests.made_up import write_folder, write_zip
from tests.recmodels.planted import models_for
from tests.released.outputs import outputs
from tests.released.surface import surface
from tests.tiny_bert import WORDS, save_tiny_bert

RELEASES = Path(__file__).parent
N_USERS, N_ITEMS = 24, 30
FILES = {
    "ratings.toml": """extends = "custom"
source.path = "shop.zip"
word2vec = { enabled = true, vectors = "train", dimension = 4, epochs = 2 }
bert = { enabled = true, precision = "float32" }
""",
    "labels.toml": """extends = "ratings.toml"
labels.enabled = true
""",
    "ranking.toml": """extends = "custom"
task = "ranking"
source.path = "log.zip"
split.kind = "time"
events.repeats = false
tfidf = { enabled = true, dimension = 4 }
""",
    "next-item.toml": """extends = "ranking.toml"
task = "next-item"
split.kind = "leave-last-out"
train.holdout = "next"
""",
    "benchmark.toml": """recipes = ["ratings.toml"]

[[rows]]
model = "popularity"
baseline = true

[[rows]]
model = "mf"
""",
}
# The networks on pairs store the same under every task, so one of them stands for all under the list tasks.
LIST_MODELS = {
    "ranking": [
        *(name for name in models_for("ranking") if name not in models_for("labels")),
        "hybrid",
        "popularity",
        "mf",
    ],
    "next-item": ["hybrid", "sasrec", "linear-next"],
}
SMALL = {"epochs": 3, "dimension": 8, "hidden": 8, "batch_size": 32, "shrinkage": 0.1, "averaging": 0}


def synthetic_shop():
    rng = random.Random(0)
    pairs = [(user, item) for user in range(N_USERS) for item in rng.sample(range(N_ITEMS), 15)]
    tables = {
        "interactions.csv": ["user_id,item_id,rating", *(f"u{u},i{i},{rng.randint(1, 5)}" for u, i in pairs)],
        "users.csv": ["user_id,region", *(f"u{user},{'NESW'[user % 4]}" for user in range(N_USERS))],
        "items.csv": ["item_id,title,price", *(f"i{item},Item {item},{item}.5" for item in range(N_ITEMS))],
        "tags.csv": ["user_id,item_id,tag", *(f"u{u},i{i},{rng.choice(WORDS[:8])}" for u, i in pairs[::3])],
    }
    return {name: "\n".join(lines) + "\n" for name, lines in tables.items()}


def synthetic_log():
    """Events with times and repeats, of enough users for the hybrid's rankers. The last two items have none."""
    rng = random.Random(0)
    events = [
        f"u{user},i{2 * rng.randrange(14) + user % 2},{1_700_000_000 + 86_400 * day + user}"
        for day in range(12)
        for user in range(120)
    ]
    items = [f"i{item},{WORDS[item % 2]} {WORDS[2 + item % 5]}" for item in range(N_ITEMS)]
    tables = {"interactions.csv": ["user_id,item_id,timestamp", *events], "items.csv": ["item_id,title", *items]}
    return {name: "\n".join(lines) + "\n" for name, lines in tables.items()}


def fill(folder, encoder):
    """Recipes and their tables, a data directory with every model, and the answers that it gave."""
    write_folder(folder, FILES)
    write_zip(folder / "shop.zip", synthetic_shop())
    write_zip(folder / "log.zip", synthetic_log())
    data_dir, answers = folder / "data", {"datasets": {}, "models": {}}
    users, items = [f"u{number}" for number in range(12)], [f"i{2 * number}" for number in range(12)]

    def run(*arguments):
        assert not app([*map(str, arguments), "--data-dir", str(data_dir)], standalone_mode=False)

    with serve() as host:
        host.files["/shop.zip"] = (folder / "shop.zip").read_bytes()
        settings = {"bert.model": str(encoder), "source.path": f"{host.url}/shop.zip", "train.precision": "float32"}
        settings |= {f"train.{name}": value for name, value in SMALL.items()}
        for recipe in ("ratings", "labels", *LIST_MODELS):
            own = {key: value for key, value in settings.items() if recipe not in LIST_MODELS or "train." in key}
            for name in LIST_MODELS.get(recipe) or models_for(recipe):
                trained = recmill.train(folder / f"{recipe}.toml", model=name, settings=own, data_dir=data_dir)
                model = recmill.load_model(trained)
                answers["models"][f"{recipe}:{name}"] = {
                    "pairs": [users, items],
                    "scores": model.score(users, items).tolist(),
                    "top_scores": model.recommend(users[0], top=3)["score"].to_list(),
                    "metrics": model.metrics,
                }
            answers["datasets"][recipe] = recmill.open_dataset(trained.dataset).manifest
        run("benchmark", folder / "benchmark.toml", "--no-prefect", *(f"--set={k}={v}" for k, v in settings.items()))
    run("pin", "labels:gmcf")
    (folder / "answers.json").write_text(json.dumps(answers))


def forget_this_machine(scratch, folder):
    for passing in [*folder.rglob(".locks"), *folder.rglob(".hashes"), *folder.rglob(".models")]:
        shutil.rmtree(passing)
    for file in [*folder.rglob(".orders/*.json"), *folder.rglob("model-folder.txt")]:
        file.write_text(file.read_text().replace(str(scratch), "/elsewhere"))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version")
    release = RELEASES / parser.parse_args().version
    if release.exists():
        parser.error(f"{release} is recorded already, and a release does not change.")
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(name, "stored")
        fill(folder, save_tiny_bert(scratch / "encoder"))
        forget_this_machine(scratch, folder)
        lists = {"surface.txt": sorted(surface()), "outputs.txt": outputs(synthetic_shop())}
        write_folder(release, {file: "".join(f"{line}\n" for line in lines) for file, lines in lists.items()})
        with tarfile.open(release / "stored.tar.xz", "w:xz") as archive:
            archive.add(folder, ".", filter=without_owner)


if __name__ == "__main__":
    main()
