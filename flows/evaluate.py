"""The flow `recmill.evaluate_flow`."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.evaluate import EvaluateJob
from flows.runtime.errors import public
from flows.runtime.flow_class import recmill_flow
from flows.runtime.prefect_runner import prefect_runner, publish_summary
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Evaluated


@recmill_flow("recmill-evaluate")
@public
def evaluate(
    model: StrPath,
    *,
    dataset: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    data_dir: StrPath | None = None,
    device: str = "auto",
    dask: str | None = None,
) -> Evaluated:
    """Measure a stored model on held-out rows, beside the popularity baseline.

    The arguments are those of `recmill.evaluate`.
    """
    job = EvaluateJob(make_request(model, settings=settings, data_dir=data_dir, device=device), dataset, trust_code)
    with prefect_runner(job, dask) as runner:
        evaluated = job.run(runner)
    publish_summary(job, evaluated)
    return evaluated
