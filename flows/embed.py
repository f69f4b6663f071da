"""The flow `recmill.embed_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.embed import EmbedJob
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Prepared


@recmill_flow("recmill-embed")
@public
def embed(
    file: StrPath,
    *,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
    refresh: bool = True,
) -> Prepared:
    """Embed a file of tags with Word2vec and BERT.

    The arguments are those of `recmill.embed`. With `refresh=False`, no host is asked for changes.
    """
    job = EmbedJob(make_request(file, settings=settings, data_dir=data_dir, device=device), out)
    with prefect_runner(job, dask) as runner:
        if refresh:
            job.refresh_sources()
        embedded = job.embed_tags(runner)
    copied = job.copy_to_out(embedded)
    publish_summary(job, copied)
    return copied
