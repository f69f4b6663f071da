"""What a user calls a dataset or a model: RECIPE or RECIPE:MODEL for the latest, a key, or a folder."""

import json
import re
from pathlib import Path

from flows.request import STORE
from pipeline.config.recipe import to_valid_name
from pipeline.config.recipe_file import built_in_recipes, load_recipe
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import MANIFEST, Artifact, open_artifact, read_record
from pipeline.store.inventory import list_locations
from pipeline.store.latest import LatestName, list_latest, read_latest
from pipeline.store.location import ArtifactLocation, mark_used
from recmodels.registry import MODELS

DESCRIPTION = "model.json"
KEY_START = re.compile("[0-9a-f]{6,20}")
KINDS = {
    "dataset": "a dataset",
    "train": "a model",
    "benchmark": "a benchmark",
    "embeddings": "a folder of embeddings",
    "recommend": "a file of recommendations",
}


def is_recipe(reference: str) -> bool:
    return reference in built_in_recipes() or Path(reference).expanduser().is_file()


def name_of(reference: str) -> LatestName | None:
    """None if it cannot be a name."""
    recipe, colon, model = reference.rpartition(":")
    if not colon or model not in MODELS:
        recipe, model = reference, ""
    if recipe.endswith(".toml") and is_recipe(recipe):
        recipe = load_recipe(recipe, {}).latest.name or recipe
    return LatestName(recipe, model or None) if recipe == to_valid_name(recipe) else None


def find(reference: str, data_dir: Path, *stages: str) -> Artifact:
    """It counts as a use. With `stages`, it must be of one of them."""
    root = data_dir / STORE
    folder = _folder(reference, root)
    if folder.is_relative_to(root):
        mark_used(folder)
    if not (artifact := open_artifact(folder)):
        raise RecmillError(
            f"{folder} has no manifest.json, or a file of it is missing or cut short.\n"
            "Give a folder that recmill printed, or run recmill verify --repair."
        )
    if stages and (stage := artifact.manifest.get("stage")) not in stages:
        raise RecmillError(
            f"{reference} is {KINDS.get(str(stage), 'a step on the way to a dataset')}.\n"
            f"Give {' or '.join(KINDS[stage] for stage in stages)}. RECIPE is a dataset, and RECIPE:MODEL a model."
        )
    return artifact


def is_model(reference: str, data_dir: Path) -> bool:
    return (_folder(reference, data_dir / STORE) / DESCRIPTION).is_file()


def find_model(reference: str, data_dir: Path) -> Path:
    """One from a bare GPU node has no manifest."""
    folder = _folder(reference, data_dir / STORE)
    if (folder / DESCRIPTION).is_file() and not (folder / MANIFEST).exists():
        return folder
    return find(reference, data_dir, "train").path


def dataset_of(model: Path, data_dir: Path, given: str | None) -> Artifact:
    """The one that it was trained on: as given, beside the model, in the store, or where it was then."""
    key = json.loads((model / DESCRIPTION).read_bytes())["dataset_key"]
    if given:
        if (dataset := find(given, data_dir, DATASET)).key != key:
            raise RecmillError(f"The model was not trained on {given}.\nGive the dataset whose key is {key}.")
        return dataset
    folders = [root / DATASET / key for root in (model.parent.parent, data_dir / STORE)]
    if order := read_record(ArtifactLocation(data_dir / STORE, "train", model.name).provenance_file):
        folders.append(Path(order.get("recipe", "")))
    for found in map(open_artifact, folders):
        if found and found.key == key:
            return found
    raise RecmillError(f"The model's dataset, {key}, is not in the store.\nGive its folder with --dataset.")


def slot_in_store(reference: str, data_dir: Path) -> ArtifactLocation:
    location = ArtifactLocation.of(find(reference, data_dir).path.resolve())
    if location.root != (data_dir / STORE).resolve():
        raise RecmillError(f"{location.folder} is not in the store of {data_dir}.\nGive the --data-dir that it is in.")
    return location


def _folder(reference: str, root: Path) -> Path:
    # A name comes first, as one's own tables often lie in a folder of the same name.
    if (name := name_of(reference)) and (location := read_latest(root, name)):
        return location.folder
    if KEY_START.fullmatch(reference) and (
        found := [location for location in list_locations(root) if location.key.startswith(reference)]
    ):
        if len(found) > 1:
            raise RecmillError(f"{len(found)} keys begin with {reference}.\nGive more of the key.")
        return found[0].folder
    folder = Path(reference).expanduser().absolute()
    if folder.is_dir():
        return folder
    names = ", ".join(map(str, list_latest(root))) or "none yet"
    raise RecmillError(
        f"{root.parent} has no latest, key or folder called {reference}.\n"
        f"Prepare or train it first, or give another --data-dir. Names here: {names}."
    )
