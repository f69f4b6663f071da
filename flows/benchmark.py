"""The flow `recmill.benchmark_flow`."""

from collections.abc import Mapping, Sequence
from typing import Any

from flows.jobs.benchmark.job import BenchmarkJob
from flows.outputs.tracking import tracked
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import ModelName, StrPath, make_request
from flows.runtime.results import Benchmarked
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-benchmark")
@public
@accepts_tables
def benchmark(
    definition: StrPath,
    *,
    recipes: Sequence[StrPath] = (),
    rows: Sequence[str] = (),
    models: Sequence[ModelName] = (),
    seeds: Sequence[int] = (),
    folds: int | None = None,
    trials: int | None = None,
    metric: str | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Benchmarked:
    """Train every cell of a benchmark, and write the tables that compare them.

    The arguments are those of `recmill.benchmark`. With `refresh=False`, no host is asked for changes.
    """
    request = make_request(definition, None, source, imdb, settings, data_dir, device)
    job = BenchmarkJob(request, recipes, rows, models, seeds, folds, trials, metric)
    with tracked(job) as record, prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        trained_cells = job.train_cells(runner)
        benchmarked = job.write_tables(runner, trained_cells)
        record(benchmarked)
    publish_summary(job, benchmarked)
    return benchmarked
