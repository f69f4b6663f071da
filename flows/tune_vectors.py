"""The flow `recmill.tune_vectors_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.tune_vectors import TuneVectorsJob
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Prepared
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-tune-vectors")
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
    dask: str | None = None,
    refresh: bool = True,
) -> Prepared:
    """Write item vectors that are tuned to what users choose, preparing whatever is missing.

    The arguments are those of `recmill.tune_vectors`. With `refresh=False`, no host is asked for changes.
    """
    job = TuneVectorsJob(make_request(recipe, None, source, imdb, settings, data_dir, device), out)
    with prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        vectors = job.run(runner)
    publish_summary(job, vectors)
    return vectors
