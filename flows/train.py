"""The flow `recmill.train_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.train import TrainJob, train_and_evaluate
from flows.outputs.tracking import tracked
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.promotion import require_not_rejected
from flows.runtime.request import ModelName, StrPath, make_request
from flows.runtime.results import Trained
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-train")
@public
@accepts_tables
def train(
    recipe: StrPath,
    *,
    model: ModelName,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Trained:
    """Prepare a dataset, train and evaluate a model on it, and make both the recipe's latest.

    The arguments are those of `recmill.train`. With `refresh=False`, no host is asked for changes.
    """
    job = TrainJob(make_request(recipe, model, source, imdb, settings, data_dir, device))
    with tracked(job) as record, prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        # The dataset's name moves at once, whatever becomes of the model.
        prepared = job.prepare(runner)
        trained = train_and_evaluate(job.plan, runner, prepared)
        trained = job.promote(trained, runner)
        record(trained)
        publish_summary(job, trained)
        return require_not_rejected(trained)
