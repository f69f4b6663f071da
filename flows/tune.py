"""The flow `recmill.tune_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.tune import TuneJob
from flows.outputs.tracking import tracked
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import ModelName, StrPath, make_request
from flows.runtime.results import Tuned
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-tune")
@public
@accepts_tables
def tune(
    recipe: StrPath,
    *,
    model: ModelName,
    trials: int | None = None,
    grid: bool = False,
    metric: str | None = None,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Tuned:
    """Choose a model's settings on the validation rows, then train and evaluate it with them.

    The arguments are those of `recmill.tune`. With `refresh=False`, no host is asked for changes.
    """
    job = TuneJob(make_request(recipe, model, source, imdb, settings, data_dir, device), trials, grid, metric)
    with tracked(job) as record, prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        best_settings, finished_trials = job.run_trials(runner)
        tuned = job.train_best(runner, best_settings, finished_trials)
        record(tuned)
    publish_summary(job, tuned)
    return tuned
