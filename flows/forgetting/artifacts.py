"""Choosing the artifacts and the unfinished builds to remove, and those to keep."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flows.forgetting.findings import Findings, delete
from flows.forgetting.lineage import Folder, Lineage
from pipeline.config.recipe import to_valid_name
from pipeline.config.recipe_file import built_in_recipes, load_recipe
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import read_record
from pipeline.store.gc import is_changed_by_hand, remove_artifact
from pipeline.store.latest import LatestName, list_latest
from pipeline.store.location import BUILDING, WORK, ArtifactLocation
from pipeline.store.locks import locked, locked_if_free

OF_ANOTHER_RECIPE = "has the same id, but belongs to another recipe"


@dataclass(frozen=True)
class Selection:
    """Says which of the artifacts that hold the users are to go. Without `recipes`, those of all recipes do."""

    recipes: Collection[str]
    include_pinned: bool
    include_latest: bool


def recipe_names(root: Path, folders: Collection[Folder]) -> dict[Folder, set[str]]:
    """Return the name of the recipe that built each folder, and those under which it is the latest."""
    latest, names_by_file = list_latest(root), dict[str, str]()
    names = {}
    for folder in folders:
        names[folder] = {name.recipe for name, location in latest.items() if location == folder.location}
        provenance = read_record(folder.location.provenance_file) or {}
        recipe = provenance.get("recipe", "")
        if names_recipe(recipe):
            if recipe not in names_by_file:
                names_by_file[recipe] = _name_of(recipe)
            names[folder].add(provenance.get("settings", {}).get("latest.name") or names_by_file[recipe])
    return names


def names_recipe(entry: str) -> bool:
    """Tell whether the `recipe` of a provenance record is one. It may also be a dataset's folder or a file of tags."""
    return entry in built_in_recipes() or entry.lower().endswith(".toml")


def _name_of(recipe: str) -> str:
    with suppress(RecmillError, OSError):
        return str(load_recipe(recipe).latest.name)
    return to_valid_name(Path(recipe).stem)


def find_unfinished(root: Path, lineage: Lineage, selected: Collection[Folder], findings: Findings) -> None:
    """Add what killed runs left: folders that were half written, and checkpoints that were trained on the users."""
    held = lineage.held & {digest for folder in selected for digest in (*folder.hashes.values(), *folder.fingerprints)}
    for path in sorted((*root.glob(f"{BUILDING}/*"), *root.glob(f"{WORK}/*/"))):
        location = ArtifactLocation.named(root, path.name)
        with locked_if_free(location.lock_file) as is_free:
            if not is_free:
                continue
        record = read_record(location.work_inputs_file)
        inputs = set(record["inputs"].values()) if record else set()
        if path == location.staging_folder:
            findings.remove_later(path, "was left half written by a killed run, and cannot be checked")
        # Another recipe's checkpoint may share a table of ids with these, but not its interactions.
        elif inputs & held and inputs & lineage.held <= held:
            findings.remove_later(path, "is a checkpoint that was trained on their rows")
        elif selected and not record:
            findings.remove_later(path, "is a checkpoint that does not say what it was trained on")


def find_artifacts(
    root: Path, lineage: Lineage, selected: Collection[Folder], selection: Selection, findings: Findings
) -> None:
    """Add the folders that hold the users, each before those that show that it does."""
    latest = list_latest(root)
    protected = _protected(lineage.folders, latest, selection)
    for folder, why in reversed(lineage.holding.items()):
        place = str(folder.path)
        if folder not in selected:
            findings.kept[place] = OF_ANOTHER_RECIPE
        elif not folder.is_published:
            findings.remove_later(folder.path.parent, why)
        elif folder.location in protected:
            findings.kept[place] = protected[folder.location]
        elif is_changed_by_hand(folder.location):
            findings.not_reached[place] = f"{why}, but was placed or added to by hand"
        else:
            names = [name for name, location in latest.items() if location == folder.location]
            findings.remove_later(folder.path, why, partial(_remove, folder.location, names))
    for folder in lineage.untraceable():
        findings.not_reached[str(folder.path)] = "has users by index, and what it was built from is not in the store"


def _protected(
    folders: Collection[Folder], latest: Mapping[LatestName, ArtifactLocation], selection: Selection
) -> dict[ArtifactLocation, str]:
    """Return why each artifact that is pinned or in service is kept, and the dataset of each too."""
    reasons: dict[ArtifactLocation, str] = {}
    if not selection.include_latest:
        reasons |= {location: f"is in service as {name}" for name, location in latest.items()}
    if not selection.include_pinned:
        reasons |= {folder.location: "is pinned" for folder in folders if folder.location.pin_file.exists()}
    datasets = {
        ArtifactLocation(folder.location.root, DATASET, key): f"is the dataset of a model that {reason}"
        for folder in folders
        if (key := folder.manifest.get("dataset_key")) and (reason := reasons.get(folder.location))
    }
    return datasets | reasons


def _remove(location: ArtifactLocation, names: Collection[LatestName]) -> None:
    # A pull does not count as a job, and holds only this lock.
    with locked(location.lock_file, location.stage):
        for file in (location.pin_file, *(location.root / name.file for name in names)):
            delete(file)
        if location.folder.exists():
            remove_artifact(location)
