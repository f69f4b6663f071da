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
from pipeline.store.locks import locked
from pipeline.store.slot import Slot, move_aside
from pipeline.store.verification import Damage


def repair(damage: Sequence[Damage], data_dir: Path) -> list[Path]:
    """Returns the artifacts that could not be had again. Nothing is deleted, and no name moves."""
    damaged = sorted({found.slot for found in damage if found.slot}, key=lambda slot: (slot.stage == RECOMMEND, slot))
    # All of it first, or a rebuild could read damage that keeps a file's size.
    for file in (found.path for found in damage if not found.slot):
        move_aside(file, data_dir / STORE)
    for slot in damaged:
        with locked(slot.lock_file, slot.stage):
            if slot.folder.exists():
                move_aside(slot.folder, slot.root)
    for slot in damaged:
        try:
            _get_again(slot, data_dir)
        except RecmillError as error:
            log.warning("%s/%s: %s", slot.stage, slot.key, error)
    return [slot.folder for slot in damaged if not open_artifact(slot.folder)]


def _get_again(slot: Slot, data_dir: Path) -> None:
    order = read_record(slot.order_file) or {}
    if "pulled_from" in order:
        from pipeline.shelf import Shelf

        Shelf(order["pulled_from"]).pull(slot)
    elif order.get("command") == RECOMMEND:
        in_this_process(recommendation_plan(slot.root, Path(order["folder"]), order["top"], "auto"))
    elif "recipe" in order:
        request = make_request(order["recipe"], order["model"], None, None, order["settings"], data_dir, "auto")
        plan = embedding_plan(request) if order.get("command") == EMBED else make_plan(request)
        names = [stage.name for stage in plan.stages]
        if slot.stage in names:
            in_this_process(replace(plan, stages=plan.stages[: names.index(slot.stage) + 1]))
