"""How good `recmill recommend` is for new users: a tenth of a source's users, kept out of the dataset.

python -m benchmarks.newcomers RECIPE ZIP [--model NAME] [--digits 0] [--set KEY=VALUE]... [--data-dir DIR]
"""

import argparse
import io
import re
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import recmill
from pipeline.sources.readers.fields import STOP_WORDS
from recmodels.evaluation import metrics
from recmodels.evaluation.significance import paired_test

TOP, TAGS_GIVEN, WORDS_GIVEN, LIKED_ABOVE = 10, 3, 3, 3
POPULAR = "The most liked items"
# Known tags need no vectors. A dataset has tags only with an encoder for them, and this one is the cheapest.
SETTINGS = {"imdb.enabled": False, "bert.enabled": False, "word2vec.vectors": "train", "word2vec.epochs": 1}


@dataclass(frozen=True)
class Newcomer:
    liked: set[str]
    # The arguments of `recommend_new_user`, by the name of the way to describe the user.
    descriptions: dict[str, dict[str, Any]]
    # The item from whose title the description is taken. It counts neither in the lists nor as a like.
    given: tuple[str, ...] = ()


def without_newcomers(archive: Path, digit: str, copy: Path) -> Path:
    their_line = re.compile(rf"^\d*{digit}(::|,).*\n".encode(), re.MULTILINE)
    with zipfile.ZipFile(archive) as whole, zipfile.ZipFile(copy, "w") as rest:
        for name in whole.namelist():
            content = whole.read(name)
            if Path(name).name == "interactions.parquet":
                rows, kept = pl.read_parquet(content), io.BytesIO()
                rows.filter(~pl.col("user_id").cast(pl.String).str.ends_with(digit)).write_parquet(kept)
                content = kept.getvalue()
            elif Path(name).stem in ("ratings", "tags", "users"):
                content = their_line.sub(b"", content)
            rest.writestr(name, content)
    return copy


def likes(dataset: recmill.Dataset) -> pl.DataFrame:
    rules = {"labels": pl.col("label") == 1, "ratings": pl.col("rating") > LIKED_ABOVE}
    rows = dataset.polars().filter(rules.get(dataset.task, True))
    return rows.join(dataset.polars("users"), on="user_idx").join(dataset.polars("items"), on="item_idx")


def find_newcomers(whole: recmill.Dataset, rest: recmill.Dataset, digit: str) -> Iterator[Newcomer]:
    """Describe each by their commonest known tags, or else their attributes, or else words of one of their titles."""
    known = rest.polars("user_attributes").filter(pl.col("field") != "id").select("field", "value").unique()
    attributes = whole.polars("user_attributes").join(known, on=["field", "value"], how="semi")
    has_tags, rng = "profile_tags.parquet" in rest.manifest["files"], np.random.default_rng(0)
    if has_tags:
        tags = whole.polars("profile_tags").join(rest.polars("profile_tags"), on="tag", how="semi").sort("tag")
    theirs = likes(whole).filter(pl.col("user_id").str.ends_with(digit)).sort("user_idx", "item_idx")
    for (index, user), rows in theirs.group_by("user_idx", "user_id", maintain_order=True):
        liked = set(rows["item_id"])
        if has_tags:
            if commonest := [tag for tag, _ in Counter(tags.filter(user_id=user)["tag"]).most_common(TAGS_GIVEN)]:
                ways: dict[str, dict[str, Any]] = {
                    "tags": {"tags": commonest},
                    "tags in a sentence": {"text": f"I like {' and '.join(commonest)}."},
                    "tags run together": {"text": " ".join(commonest)},
                    "the commonest tag alone": {"tags": commonest[:1]},
                }
                yield Newcomer(liked, ways)
        elif attributes.height:
            if own := attributes.filter(user_idx=index).group_by("field", maintain_order=True).agg("value").rows():
                yield Newcomer(liked, {"attributes": {"attributes": dict(own)}})
        elif len(liked) > 1:
            item, title = rows.select("item_id", "title").row(int(rng.integers(rows.height)))
            words = [word for word in re.findall(r"\w+", title or "") if word.lower() not in STOP_WORDS.split()]
            if text := " ".join(words[at] for at in sorted(rng.permutation(len(words))[:WORDS_GIVEN])):
                yield Newcomer(liked - {item}, {"words of a title": {"text": text}}, (item,))


def ndcg(ranked: list[str], liked: set[str]) -> float:
    # The likes that the list missed follow it, so that the ideal ranking has them too.
    gains = [item in liked for item in [*ranked, *liked.difference(ranked)]]
    return metrics.ndcg(np.zeros(len(gains)), gains, -np.arange(len(gains)), TOP).mean


def measure(arguments: argparse.Namespace, digit: str, scratch: Path) -> Iterator[tuple[str, float]]:
    """Yield the NDCG of each way to recommend, for each newcomer whose id ends in `digit`."""
    data_dir, settings = arguments.data_dir or scratch, SETTINGS | dict(text.split("=", 1) for text in arguments.set)

    def prepare(source: Path, settings: dict[str, Any]) -> recmill.Dataset:
        return recmill.open_dataset(
            recmill.prepare(arguments.recipe, source=source, settings=settings, data_dir=data_dir)
        )

    whole = prepare(arguments.archive, settings | {"text.enabled": False})
    rest = prepare(without_newcomers(arguments.archive, digit, scratch / f"without-{digit}.zip"), settings)
    newcomers, known_likes = list(find_newcomers(whole, rest, digit)), likes(rest)
    for way, rows in {
        POPULAR: known_likes,
        f"{POPULAR} of the training rows": known_likes.filter(split="train"),
    }.items():
        most_liked = [item for item, _ in Counter(rows["item_id"].sort()).most_common(TOP + 1)]
        for user in newcomers:
            yield way, ndcg([item for item in most_liked if item not in user.given][:TOP], user.liked)
    trained = recmill.train(rest, model=arguments.model, settings={"train.catalogue_users": 0}, data_dir=data_dir)
    model = recmill.load_model(trained, data_dir=data_dir)
    # Someone else's description shows how much of the gain comes from knowing this user.
    for user, other in zip(newcomers, [*newcomers[1:], *newcomers[:1]], strict=True):
        first = next(iter(other.descriptions))
        for way, given in (user.descriptions | {f"another newcomer's {first}": other.descriptions[first]}).items():
            best = model.recommend_new_user(**given, top=TOP, exclude=user.given)
            yield f"By {way}", ndcg(best["item_id"].to_list(), user.liked)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("archive", type=Path)
    parser.add_argument("--model", default="popularity", help="it shapes only the lists by attributes")
    parser.add_argument("--digits", default="0", help="the users whose ids end in each are the newcomers in turn")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the recipe")
    parser.add_argument("--data-dir", type=Path, help="default: a temporary one")
    arguments, figures = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for digit in arguments.digits:
            for way, figure in measure(arguments, digit, Path(scratch)):
                figures[way].append(figure)
    for way, values in figures.items():
        error = np.std(values, ddof=1) / np.sqrt(len(values))
        line = f"{way}: NDCG@{TOP} {np.mean(values):.3f} ± {error:.3f} over {len(values)} users"
        gain = "; {difference:+.3f} [{low:+.3f}, {high:+.3f}] on the first line, p {p:.2g}"
        print(line + gain.format(**paired_test(np.array(values), np.array(figures[POPULAR]))) * (way != POPULAR))


if __name__ == "__main__":
    main()
