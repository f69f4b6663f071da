"""The functions on a dataset's item vectors. Each has a Prefect flow with the same arguments."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.probe import ProbeJob
from flows.jobs.tune_vectors import TuneVectorsJob
from flows.runtime.errors import public
from flows.runtime.launch import launch
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Prepared, Probed
from flows.runtime.table_argument import Source, accepts_tables


@public
@accepts_tables
def probe(
    recipe: StrPath,
    *,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Probed:
    """Compare a dataset's item vectors on cold items, using no test row. The other arguments are those of `prepare`.

    Args:
        recipe: A recipe, or a dataset that is already prepared.

    Example:
        >>> probed = recmill.probe("shop/recipe.toml")
        >>> sorted(row["name"] for row in probed.vectors)
        ['all together', 'attributes', 'random', 'tfidf', 'tfidf terms']
    """
    return launch(ProbeJob(make_request(recipe, None, source, imdb, settings, data_dir, device)), prefect, dask)


@public
@accepts_tables
def tune_vectors(
    recipe: StrPath,
    *,
    out: StrPath | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Prepared:
    """Write a vector for every item, learned from its content and the training rows.

    The other arguments are those of `prepare`.

    Args:
        recipe: A recipe, or a dataset that is already prepared.
        out: A Parquet file that gets a copy of the vectors. It is replaced in one step.
        settings: Overrides of the recipe. Those of the model `content`, such as "train.dimension", shape the vectors.

    Example:
        >>> import polars as pl
        >>> pl.DataFrame({"item_id": [1, 2, 3], "vector": [[1, 0], [0, 1], [1, 1]]}).write_parquet("images.parquet")
        >>> tuned = recmill.tune_vectors("shop/recipe.toml", settings={"own_vectors.path": "images.parquet"})
        >>> pl.read_parquet(tuned.path).columns
        ['item_idx', 'item_id', 'vector', 'n_training_rows']
    """
    request = make_request(recipe, None, source, imdb, settings, data_dir, device)
    return launch(TuneVectorsJob(request, out), prefect, dask)
