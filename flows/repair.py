"""Getting damaged artifacts again, in the way that each was first had."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flows.embed import EMBED, embedding_plan
from flows.plan import make_plan
from flows.recommend import RECOMMEND, recommendation_plan
from flows.request import STORE, make_request
from flows.run import in_this_process
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import open_artifact, read_record
from pipeline.store.location import ArtifactLocation, move_aside
from pipeline.store.locks import locked
from pipeline.store.verification import Damage


def repair(damage: Sequence[Damage], data_dir: Path) -> list[Path]:
    """Returns the artifacts that could not be had again. Nothing is deleted, and no name moves."""
    damaged = sorted(
        {found.location for found in damage if found.location},
        key=lambda location: (location.stage == RECOMMEND, location),
    )
    # All of it first, or a rebuild could read damage that keeps a file's size.
    for file in (found.path for found in damage if not found.location):
        move_aside(file, data_dir / STORE)
    for location in damaged:
        with locked(location.lock_file, location.stage):
            if location.folder.exists():
                move_aside(location.folder, location.root)
    for location in damaged:
        try:
            _get_again(location, data_dir)
        except RecmillError as error:
            log.warning("%s/%s: %s", location.stage, location.key, error)
    return [location.folder for location in damaged if not open_artifact(location.folder)]


def _get_again(location: ArtifactLocation, data_dir: Path) -> None:
    order = read_record(location.provenance_file) or {}
    if "pulled_from" in order:
        from pipeline.store.remote import RemoteStore

        RemoteStore(order["pulled_from"]).pull(location)
    elif order.get("command") == RECOMMEND:
        in_this_process(recommendation_plan(location.root, Path(order["folder"]), order["top"], "auto"))
    elif "recipe" in order:
        request = make_request(order["recipe"], order["model"], None, None, order["settings"], data_dir, "auto")
        plan = embedding_plan(request) if order.get("command") == EMBED else make_plan(request)
        names = [stage.name for stage in plan.stages]
        if location.stage in names:
            in_this_process(replace(plan, stages=plan.stages[: names.index(location.stage) + 1]))
