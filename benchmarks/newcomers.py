"""How good `recmill recommend` is for new users: a tenth of a MovieLens release's users, kept out of the dataset.

python -m benchmarks.newcomers RECIPE ZIP [--model NAME]... [--digits 0]
"""

import argparse
import re
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch

import recmill
from flows.runtime.references import find_artifact
from pipeline.inspection.similarity import MIN_SIMILAR_USERS, similar_users, tagged_items
from recmodels.data.serialization import load_recommender
from recmodels.evaluation import metrics
from recmodels.serving.model import ServingModel

TOP, TAGS_GIVEN, LIKED_ABOVE = 10, 3, 3
# Only the tags' own vectors are used here, and they do not depend on the pooling.
SETTINGS = {"imdb.enabled": False, "word2vec.enabled": False, "bert.pooling": "mean", "train.catalogue_users": 0}


def without_newcomers(archive: Path, digit: str, copy: Path) -> Path:
    their_line = re.compile(rf"^\d*{digit}(::|,).*\n".encode(), re.MULTILINE)
    with zipfile.ZipFile(archive) as whole, zipfile.ZipFile(copy, "w") as rest:
        for name in whole.namelist():
            is_by_user = Path(name).stem in ("ratings", "tags", "users")
            rest.writestr(name, their_line.sub(b"", whole.read(name)) if is_by_user else whole.read(name))
    return copy


def likes(dataset: recmill.Dataset) -> pl.DataFrame:
    rows = dataset.polars().filter(pl.col("label") == 1 if dataset.task == "labels" else pl.col("rating") > LIKED_ABOVE)
    return rows.join(dataset.polars("users"), on="user_idx").join(dataset.polars("items"), on="item_idx")


def descriptions(whole: recmill.Dataset, rest: recmill.Dataset, digit: str) -> dict[str, tuple[list, list[str]]]:
    """Each newcomer's attributes, and the tags that they use most, as far as the dataset knows these."""
    known = rest.polars("user_attributes").select("field", "value").unique()
    attributes = whole.polars("user_attributes").join(known, on=["field", "value"], how="semi")
    tags = pl.DataFrame(schema={"user_id": pl.String, "tag": pl.String})
    if "bert" in rest.manifest:
        tags = whole.polars("profile_tags").join(rest.polars("embeddings/bert/tags"), on="tag", how="semi").sort("tag")
    found = {}
    for index, user in whole.polars("users").filter(pl.col("user_id").str.ends_with(digit)).iter_rows():
        own = attributes.filter(user_idx=index).select("field", "value").rows()
        commonest = [tag for tag, _ in Counter(tags.filter(user_id=user)["tag"]).most_common(TAGS_GIVEN)]
        if own or commonest:
            found[user] = (own, commonest)
    return found


def ndcg(ranked: list[str], liked: set[str]) -> float:
    # The likes that the list missed follow it, so that the ideal ranking has them too.
    gains = [item in liked for item in [*ranked, *liked.difference(ranked)]]
    return metrics.ndcg(np.zeros(len(gains)), gains, -np.arange(len(gains)), TOP).mean


def measure(recipe: str, archive: Path, digit: str, models: list[str], scratch: Path) -> Iterator[tuple[str, float]]:
    """For each way to recommend, and each newcomer whose id ends in `digit`."""
    options, rng = {"settings": SETTINGS, "data_dir": scratch}, np.random.default_rng(0)
    sources = (archive, without_newcomers(archive, digit, scratch / f"without-{digit}.zip"))
    whole, rest = (recmill.open_dataset(recmill.prepare(recipe, source=source, **options)) for source in sources)
    liked = {user: set(items) for user, items in likes(whole).group_by("user_id").agg("item_id").iter_rows()}
    newcomers = {user: given for user, given in descriptions(whole, rest, digit).items() if user in liked}
    most_liked = [item for item, _ in Counter(likes(rest).filter(split="train")["item_id"].sort()).most_common(TOP)]
    yield from (("The most liked items", ndcg(most_liked, liked[user])) for user in newcomers)
    dataset = find_artifact(str(rest.path), scratch)
    for name in models:
        trained = recmill.train(rest, model=name, settings={"train.catalogue_users": 0}, data_dir=scratch)
        model = ServingModel(load_recommender(trained.path, torch.device("cpu")), trained.path)
        for user, (attributes, tags) in newcomers.items():
            ways = {
                "as described": (similar_users(dataset, attributes, tags), tagged_items(dataset, tags)),
                "for anyone": (rng.choice(rest.n_users, MIN_SIMILAR_USERS, replace=False), tagged_items(dataset, [])),
            }
            for way, chosen in ways.items():
                best = model.recommend_for_new_user(*map(torch.from_numpy, chosen), TOP)
                yield f"{name}, {way}", ndcg(best["item_id"].to_pylist(), liked[user])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("archive", type=Path)
    parser.add_argument("--model", action="append", help="default: hybrid and mf")
    parser.add_argument("--digits", default="0", help="the users whose ids end in each are the newcomers in turn")
    arguments, figures = parser.parse_args(), defaultdict(list)
    models = arguments.model or ["hybrid", "mf"]
    with tempfile.TemporaryDirectory() as scratch:
        for digit in arguments.digits:
            for way, figure in measure(arguments.recipe, arguments.archive, digit, models, Path(scratch)):
                figures[way].append(figure)
    for way, values in figures.items():
        error = np.std(values, ddof=1) / np.sqrt(len(values))
        print(f"{way}: NDCG@{TOP} {np.mean(values):.3f} ± {error:.3f} over {len(values)} users")


if __name__ == "__main__":
    main()
