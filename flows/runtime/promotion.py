"""When a run's dataset and model become their recipe's latest."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from flows.runtime.results import NotPromotedError, Trained
from pipeline.config.recipe import Recipe
from pipeline.progress import log
from pipeline.store.hashing import hash_value
from pipeline.store.history import served_in_turn
from pipeline.store.latest import LatestName, Move, move_latest, read_history, read_pointer, record_rejection
from pipeline.store.location import ArtifactLocation
from recmodels.spec import ModelSpec


@dataclass(frozen=True)
class Promotion:
    """Moves the names of one recipe."""

    recipe: Recipe
    is_scheduled: bool

    @property
    def name(self) -> str:
        """The recipe's name in the store."""
        assert self.recipe.latest.name
        return self.recipe.latest.name

    def promote_dataset(self, folder: Path) -> None:
        """Make a dataset the latest. It exists only if its audit has passed, so nothing is left to check."""
        self._record(LatestName(self.name), folder, None, [])

    def promote_model(self, folder: Path, spec: ModelSpec, reasons: list[str]) -> Move | Literal["rejected"]:
        """Make a model the latest, or if there are `reasons` against it, note them in the name's history."""
        move = self._record(LatestName(self.name, spec.name), folder, spec, reasons)
        return "rejected" if reasons else move

    def uses_gate(self, root: Path, spec: ModelSpec) -> bool:
        """Tell whether a model has to pass the gate."""
        if self.recipe.latest.gate is not None:
            return self.recipe.latest.gate
        # A run by hand with a schedule's settings moves its name, and must not promote what the schedule rejected.
        is_for_schedule = self.is_scheduled or self._owner(root, spec) == self._settings_hash(spec)
        return self.recipe.is_fresh and is_for_schedule

    def _record(self, name: LatestName, folder: Path, spec: ModelSpec | None, reasons: list[str]) -> Move:
        location, settings_hash = ArtifactLocation.of(folder), self._settings_hash(spec)
        try:
            if not reasons:
                return move_latest(name, location, settings_hash, self.is_scheduled)
            # An experiment is no part of a schedule's history.
            if self.is_scheduled or self._owner(location.root, spec) in (None, settings_hash):
                record_rejection(name, location, " ".join(reasons))
        except OSError as error:
            if self.is_scheduled:
                raise
            # Someone who may only read the store still gets what it holds.
            log.warning("The name %s could not be moved (%s).", name, error.strerror)
        return "reserved"

    def _owner(self, root: Path, spec: ModelSpec | None) -> str | None:
        """Return the hash of the settings of the schedule that a name belongs to, if it belongs to one."""
        pointer = read_pointer(root, LatestName(self.name, spec.name if spec else None))
        return pointer.held_for if pointer else None

    def _settings_hash(self, spec: ModelSpec | None) -> str:
        return hash_value([self.recipe.model_dump(exclude={"train", "download"}), spec.settings if spec else None])


def describe_service(root: Path, name: LatestName) -> str:
    """Say in a sentence which model a name is left with, and since when, so that a stale one is noticed."""
    history = read_history(root, name)
    if not (pointer := read_pointer(root, name)):
        return f"{name} has no model in service."
    since = served_in_turn(history)[-1]
    later = takewhile(lambda entry: entry != since, reversed(history))
    count = len({entry.key for entry in later if entry.event in ("rejected", "held")})
    kept_back = f", and {count} newer models have been kept back" if count > 1 else ""
    return f"{name} is {pointer.key}, which was {since.event} on {since.time[:10]}{kept_back}."


def require_not_rejected(trained: Trained) -> Trained:
    """Return a run's result, or raise NotPromotedError if the gate or a floor has rejected its model."""
    if not (promotion := trained.promotion) or promotion.status != "rejected":
        return trained
    lines = [
        *promotion.reasons,
        f"So the model is kept but not promoted. {promotion.summary}",
        f"Look into the data or the model, which is in {trained.path}. To serve it all the same: "
        f"recmill rollback {promotion.name} --to {trained.path.name} --lift",
    ]
    raise NotPromotedError("\n".join(lines), trained)
