"""Title matching on the movies that ML-25M has and ML-1M lacks, judged by its links. The rules never saw them.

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
    held = pl.read_csv(data / "imdb/title.basics.tsv.gz", separator="\t", quote_char=None, infer_schema=False)["tconst"]
    truth = "tt" + pl.col("imdbId")
    judged = items.join(links, left_on="item_id", right_on="movieId").group_by("imdb_match")
    counts = {"in_imdb_files": truth.is_in(held.implode()).sum(), "right": (truth == pl.col("imdb_id")).sum()}
    print(judged.agg(movies=pl.len(), **counts).sort("imdb_match"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
