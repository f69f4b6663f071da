"""Ending the scheduled runs that were killed together with the process that should have reported it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from pipeline.progress import log
from pipeline.store.locks import locked, locked_if_free

# This folder of the store has a file for each scheduled run that has not ended, named by the run's id.
RUNNING = ".running"
MESSAGE = "The run's process was killed, or its host went down. What it had finished is kept."


@contextmanager
def recorded_as_running(root: Path, run_id: UUID) -> Iterator[None]:
    """Record a run in the store and hold its lock. A record whose lock is free is that of a run that was killed."""
    record = root / RUNNING / str(run_id)
    with locked(_lock_file(record), f"run {run_id}"):
        record.parent.mkdir(exist_ok=True)
        record.touch()
        try:
            yield
        # After a signal the record stays, since the server may have ended before it could save the run's last state.
        except Exception:
            record.unlink()
            raise
        record.unlink()
    _lock_file(record).unlink(missing_ok=True)


def end_killed_runs(root: Path) -> None:
    """Mark each killed run of this store as Crashed. One that another server knows is left for that server."""
    for record in root.glob(f"{RUNNING}/[0-9a-f]*"):
        with locked_if_free(_lock_file(record)) as is_dead, suppress(ObjectNotFound):
            if is_dead and record.exists():
                mark_crashed(UUID(record.name))
                record.unlink()
        if not record.exists():
            _lock_file(record).unlink(missing_ok=True)


def end_started_runs(flow: str, deployment: str) -> None:
    """Mark every started run of a deployment as Crashed, even one that was killed before it could record itself."""
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [flow]}}),
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [deployment]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}),
        )
    for run in runs:
        mark_crashed(run.id)


def mark_crashed(run_id: UUID) -> None:
    """Set a run's state to Crashed, unless it has ended."""
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(run_id)
        if not (run.state and run.state.is_final()):
            client.set_flow_run_state(run_id, Crashed(message=MESSAGE), force=True)
            log.warning("The run %s was killed, and is now marked as Crashed.", run.name)


def _lock_file(record: Path) -> Path:
    return record.parents[1] / ".locks" / f"run-{record.name}"
