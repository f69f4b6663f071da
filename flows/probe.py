"""The flow `recmill.probe_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.probe import ProbeJob
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Probed
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-probe")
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
    dask: str | None = None,
    refresh: bool = True,
) -> Probed:
    """Compare all of a dataset's item vectors on cold items, preparing whatever is missing.

    The arguments are those of `recmill.probe`. With `refresh=False`, no host is asked for changes.
    """
    job = ProbeJob(make_request(recipe, None, source, imdb, settings, data_dir, device))
    with prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        probed = job.run(runner)
    publish_summary(job, probed)
    return probed
