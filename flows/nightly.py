"""The flow `recmill.nightly_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.nightly import NightlyJob
from flows.outputs.tracking import tracked
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.item_filters import Items, ListOptions
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.promotion import require_not_rejected
from flows.runtime.request import ModelName, StrPath, make_request
from flows.runtime.results import Trained
from flows.runtime.table_argument import Source, accepts_tables


@recmill_flow("recmill-nightly")
@public
@accepts_tables
def nightly(
    recipe: StrPath,
    *,
    model: ModelName,
    recommend: StrPath | None = None,
    table: str | None = None,
    top: int = 10,
    where: str | None = None,
    items: StrPath | None = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    exclude_seen: bool = False,
    max_per: Mapping[str, int] | None = None,
    bestsellers: bool = False,
    source: Source = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Trained:
    """Train a model, promote it if it passes the gate, and write the lists of the model in service.

    The arguments are those of `recmill.nightly`. With `refresh=False`, no host is asked for changes.
    """
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
    job = NightlyJob(request, recommend, top, table, items, **vars(options))
    with tracked(job) as record, prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        trained = job.build_and_serve(runner)
        assert isinstance(trained, Trained)
        record(trained)
        publish_summary(job, trained)
        return require_not_rejected(trained)
