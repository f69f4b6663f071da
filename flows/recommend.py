"""The flow `recmill.recommend_flow`."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from flows.jobs.recommend import RecommendJob
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.item_filters import Items, ListOptions
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Recommended
from flows.runtime.table_argument import as_file


@recmill_flow("recmill-recommend")
@public
def recommend(
    model: StrPath,
    *,
    top: int = 10,
    out: StrPath | None = None,
    table: str | None = None,
    where: str | None = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    exclude_seen: bool = False,
    max_per: Mapping[str, int] | None = None,
    bestsellers: bool = False,
    items: Any = None,
    new_items: StrPath | None = None,
    dataset: StrPath | None = None,
    text_model: StrPath | None = None,
    trust_code: bool = False,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
) -> Recommended:
    """Write the top items of every user that a model knows.

    The arguments are those of `recmill.recommend_all`.
    """
    request = make_request(model, data_dir=data_dir, device=device)
    options = ListOptions(where, only, exclude, include_seen, exclude_seen, max_per, bestsellers)
    updates = {"dataset": dataset, "new_items": new_items, "text_model": text_model}
    with nullcontext() if items is None else as_file(items) as file:
        job = RecommendJob(request, top, out, trust_code, table=table, items=file, **updates, **vars(options))
        with prefect_runner(job, dask) as runner:
            lists = job.rank_for_all_users(runner)
    copied = job.copy_to_out(lists)
    publish_summary(job, copied)
    return copied
