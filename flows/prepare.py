"""The flow `recmill.prepare_flow`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from flows.jobs.prepare import PrepareJob, prepare_dataset
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Prepared
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-prepare")
@public
@accepts_tables
def prepare(
    recipe: StrPath | Sequence[StrPath],
    *,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Prepared | list[Prepared]:
    """Build a recipe's dataset and make it the latest, or do so for each of several recipes.

    The arguments are those of `recmill.prepare`. With `refresh=False`, no host is asked for changes.
    """
    recipes = [recipe] if isinstance(recipe, str | os.PathLike) else recipe
    job = PrepareJob(recipes, make_request("", None, source, imdb, settings, data_dir, device))
    with prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        datasets = runner.map(lambda plan: prepare_dataset(plan, runner), job.plans)
    publish_summary(job, datasets)
    return datasets[0] if isinstance(recipe, str | os.PathLike) else datasets
