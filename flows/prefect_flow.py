"""The Prefect flows: one task for each stage, which starts when the stages that it reads have finished."""

import re
from pathlib import Path

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.futures import PrefectFuture, wait
from prefect.settings import get_current_settings

from flows.interruption import Interruption, call_deaf_to_ctrl_c
from flows.plan import Plan
from flows.request import Request
from flows.result import Prepared, Trained, metric_rows, result_of
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.stage import Stage
from pipeline.store.store import Outcome, walk


def run_as_flow(request: Request, plan: Plan) -> Prepared | Trained:
    _require_server()
    command = "prepare" if request.model is None else "train"
    # Only letters, digits and dashes may stand in an artifact's key, and braces in a run's name are a template.
    name = re.sub(r"[^a-z0-9]+", "-", f"{command} {Path(request.recipe).stem} {request.model or ''}".lower()).strip("-")
    interruption = Interruption()

    def submit(stage: Stage, upstream: dict[str, PrefectFuture[Outcome]]) -> PrefectFuture[Outcome]:
        # Prefect's own cache would miss an edited input and a deleted output.
        @task(name=stage.name, task_run_name=stage.name, cache_policy=NO_CACHE, persist_result=False)
        def ensure() -> Outcome:
            earlier = {name: future.result() for name, future in upstream.items()}
            try:
                with interruption.reaches_this_thread():
                    return plan.store.ensure(stage, earlier)
            except Exception:
                log.info("%s: failed. Stages that do not need it will finish first, and be kept.", stage.name)
                raise

        return ensure.submit(wait_for=list(upstream.values()), return_state=False)

    @flow(name=f"recmill-{command}", flow_run_name=name, persist_result=False)
    def stages_as_tasks() -> Prepared | Trained:
        try:
            futures = walk(plan.stages, submit)
            wait(list(futures.values()))
        except BaseException:
            # Otherwise Ctrl-C or a cancellation would wait for a training run to end.
            interruption.send()
            raise
        # In the stages' order, the first failure is a cause and not a consequence.
        result = result_of(plan, {name: future.result() for name, future in futures.items()})
        create_markdown_artifact(summary(result, request.model), key=name, description="What the run made")
        return result

    return stages_as_tasks()


def summary(result: Prepared | Trained, model: str | None) -> str:
    stages = [[stage.name, stage.status, f"{stage.seconds:.1f}"] for stage in result.stages]
    # An indented block keeps the path as text, whatever is in it.
    parts = ["\n".join(f"    {line}" for line in str(result.path).splitlines())]
    parts.append(_table([["stage", "status", "seconds"], *stages]))
    if isinstance(result, Trained) and model:
        parts.append(_table(metric_rows(result, model)))
    return "\n\n".join(["## Result", *parts])


def _table(rows: list[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _require_server() -> None:
    url = get_current_settings().api.url
    if not url:
        log.info("Starting Prefect's embedded server (--no-prefect does without it)")
        # The server must outlive a Ctrl-C, or Prefect would go on trying to send it the run's last events.
        call_deaf_to_ctrl_c(lambda: get_client(sync_client=True))
        return
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise RecmillError(
                f"The Prefect server at PREFECT_API_URL does not answer ({error}).\n"
                "Start it, unset the variable to use an embedded one, or add --no-prefect."
            )
