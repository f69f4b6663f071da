"""The flow `recmill.recommend_flow`."""

from prefect import flow

from flows.jobs.recommend import RecommendJob
from flows.runtime.errors import public
from flows.runtime.item_filters import Items
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Prepared


@flow(name="recmill-recommend", validate_parameters=False, persist_result=False)
@public
def recommend(
    model: StrPath,
    *,
    top: int = 10,
    out: StrPath | None = None,
    table: str | None = None,
    only: Items | None = None,
    exclude: Items | None = None,
    include_seen: bool = False,
    new_items: StrPath | None = None,
    dataset: StrPath | None = None,
    text_model: StrPath | None = None,
    trust_code: bool = False,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
) -> Prepared:
    """Write the top items of every user that a model knows.

    The arguments are those of `recmill.recommend_all`.
    """
    request = make_request(model, data_dir=data_dir, device=device)
    job = RecommendJob(
        request, top, out, trust_code, only, exclude, include_seen, new_items, dataset, text_model, table
    )
    with prefect_runner(job, dask) as runner:
        lists = job.rank_for_all_users(runner)
    copied = job.copy_to_out(lists)
    publish_summary(job, copied)
    return copied
