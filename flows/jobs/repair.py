"""Getting damaged artifacts again, by repeating the command or the pull that first made each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flows.jobs.embed import EmbedJob
from flows.jobs.evaluate import EvaluateJob
from flows.jobs.probe import ProbeJob
from flows.jobs.recommend import RecommendJob
from flows.jobs.tune_vectors import TuneVectorsJob
from flows.runtime.errors import user_errors
from flows.runtime.gate_stage import GATE, gate_plan
from flows.runtime.model_stages import EVALUATE, RECOMMEND
from flows.runtime.plan import Plan, make_plan
from flows.runtime.references import find_artifact
from flows.runtime.request import STORE, make_request
from flows.runtime.runner import LocalRunner
from flows.runtime.vector_stages import PROBE, TUNED_VECTORS
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import open_artifact, read_record
from pipeline.store.location import ArtifactLocation, quarantine
from pipeline.store.locks import locked
from pipeline.store.verification import Damage


def repair(damage: Sequence[Damage], data_dir: Path) -> list[Path]:
    """Move the damage aside, get it again, and return what could not be had. Nothing is deleted, and no name moves."""
    locations = {found.location for found in damage if found.location}
    # These stages may read a model or dataset folder that has to be repaired first.
    later = (EVALUATE, GATE, RECOMMEND, PROBE, TUNED_VECTORS)
    damaged = sorted(locations, key=lambda location: (location.stage in later, location))
    # All damage is moved first, so that each rebuild starts from the stages that are intact.
    for file in (found.path for found in damage if not found.location):
        quarantine(file, data_dir / STORE)
    for location in damaged:
        with locked(location.lock_file, location.stage):
            if location.folder.exists():
                quarantine(location.folder, location.root)
    for location in damaged:
        try:
            with user_errors():
                _get_again(location, data_dir)
        except RecmillError as error:
            log.warning("%s/%s: %s", location.stage, location.key, error)
    return [location.folder for location in damaged if not open_artifact(location.folder)]


def _get_again(location: ArtifactLocation, data_dir: Path) -> None:
    provenance = read_record(location.provenance_file) or {}
    if "pulled_from" in provenance:
        from pipeline.store.remote import RemoteStore

        RemoteStore(provenance["pulled_from"]).pull(location)
    elif (plan := _plan_of(provenance, data_dir)) and location.stage in [stage.name for stage in plan.stages]:
        LocalRunner().run(plan.up_to(location.stage))


def _plan_of(provenance: Mapping[str, Any], data_dir: Path) -> Plan | None:
    command, settings = provenance.get("command"), provenance.get("settings")
    trust_code = provenance.get("trust_code", False)
    if command == RecommendJob.command:
        request = make_request(provenance["folder"], data_dir=data_dir)
        return RecommendJob(request, provenance["top"], None, trust_code, **provenance.get("filters", {})).plans[0]
    if command == EvaluateJob.command:
        request = make_request(provenance["model"], settings=settings, data_dir=data_dir)
        return EvaluateJob(request, provenance["dataset"], trust_code).plans[0]
    if command == GATE:
        folders = [find_artifact(folder, data_dir, check="quick") for folder in provenance["folders"]]
        return gate_plan(data_dir / STORE, folders, provenance["tolerance"])
    if "recipe" not in provenance:
        return None
    request = make_request(provenance["recipe"], provenance["model"], settings=settings, data_dir=data_dir)
    for job in (EmbedJob, ProbeJob, TuneVectorsJob):
        if command == job.command:
            return job(request).plans[0]
    return make_plan(request)
