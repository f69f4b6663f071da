"""Measure title matching against ML-25M's links, on the movies that ML-1M lacks and the rules were not tuned on.

python -m benchmarks.title_matching REAL_DATA_FOLDER
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import polars as pl

import recmill
from tests import made_up

LAST_ID_OF_ML_1M = 3952


def main(data):
    """Print, for each matching method, how many movies it matched and how many of those are right."""
    with zipfile.ZipFile(data / "ml-25m-no-ratings.zip") as archive:
        movies, links = (
            pl.read_csv(archive.read(f"ml-25m/{name}.csv"), infer_schema=False) for name in ("movies", "links")
        )
    movies = movies.filter(pl.col("movieId").cast(int) > LAST_ID_OF_ML_1M)
    with tempfile.TemporaryDirectory() as folder:
        files = {"items.parquet": movies, "interactions.parquet": movies.select("movieId", user=1, rating=1)}
        source = made_up.write_folder(Path(folder), files)
        settings = {"imdb.enabled": True, "imdb.search": True}
        result = recmill.prepare(
            "custom", source=source, imdb=data / "imdb", settings=settings, data_dir=source / "data"
        )
        items = made_up.table(result, "items")
    known_ids = pl.read_csv(data / "imdb/title.basics.tsv.gz", separator="\t", quote_char=None, infer_schema=False)[
        "tconst"
    ]
    truth = "tt" + pl.col("imdbId")
    by_method = items.join(links, left_on="item_id", right_on="movieId").group_by("imdb_match")
    counts = {"in_imdb_files": truth.is_in(known_ids.implode()).sum(), "right": (truth == pl.col("imdb_id")).sum()}
    print(by_method.agg(movies=pl.len(), **counts).sort("imdb_match"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
