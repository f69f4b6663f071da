"""Looking into the real archives."""

import zipfile

import polars as pl

from tests.made_up import stage_table


def member(archive, name):
    with zipfile.ZipFile(archive) as opened:
        return opened.read(name)


def judged(data, result, stage):
    """By ML-25M's links, whether each is rightly matched: of the movies in IMDb's slice, and of the matched."""
    links = pl.read_csv(member(data / "ml-25m-no-ratings.zip", "ml-25m/links.csv"), infer_schema=False)
    held = pl.read_csv(data / "imdb/title.basics.tsv.gz", separator="\t", quote_char=None, infer_schema=False)["tconst"]
    rows = (
        stage_table(result, "read", "raw_items")
        .select("item_id")
        .join(stage_table(result, stage, "matches"), on="item_id", how="left")
        .join(links.select(item_id="movieId", truth="tt" + pl.col("imdbId")), on="item_id")
        .with_columns(right=pl.col("imdb_id").eq_missing(pl.col("truth")))
    )
    findable, matched = (
        rows.filter(pl.col("truth").is_in(held.implode()))["right"],
        rows.drop_nulls("imdb_id")["right"],
    )
    print(f"Found {findable.sum()} of {len(findable)}. Right: {matched.sum()} of {len(matched)}.")
    return findable, matched
