"""Finding what a user names: RECIPE or RECIPE:MODEL for the latest, the start of a key, or a folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from flows.runtime.model_catalog import ModelCatalog
from flows.runtime.model_stages import EVALUATE, MODEL, RECOMMEND, TRAIN, Input
from flows.runtime.request import STORE
from flows.runtime.vector_stages import PROBE, TUNED_VECTORS
from pipeline.config.recipe import to_valid_name
from pipeline.config.recipe_file import built_in_recipes, load_recipe
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET, EMBEDDINGS
from pipeline.store.artifact import MANIFEST, Artifact, matches_checksum, open_artifact, read_manifest, read_record
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.integrity import ArtifactInput, damage_error, require_intact
from pipeline.store.inventory import files_in, list_locations
from pipeline.store.latest import LatestName, list_latest, read_latest
from pipeline.store.local_inputs import LocalFolder
from pipeline.store.location import ArtifactLocation, mark_used, store_of
from recmodels.data.model_folder import CUSTOM_MODULE, DESCRIPTION, read_description, require_trust
from recmodels.registry import IMPORT_PATH, MODELS

BENCHMARK = "benchmark"
KEY_PREFIX = re.compile("[0-9a-f]{6,20}")
# These are the artifacts that users ask for. All others are steps on the way to them.
KINDS = {
    DATASET: "a dataset",
    MODEL: "a model",
    EVALUATE: "an evaluation",
    BENCHMARK: "a benchmark",
    EMBEDDINGS: "a folder of embeddings",
    PROBE: "a probe of item vectors",
    TUNED_VECTORS: "a file of tuned vectors",
    RECOMMEND: "a file of recommendations",
}
# How a folder's files are checked against its manifest. "full" reads them all, and is for a caller that reads them too.
# "quick" reads those that have changed since they were last hashed. "sizes" reads none.
Check = Literal["full", "quick", "sizes"]
_RECIPE_AND_MODEL = re.compile(rf"(?P<recipe>.+?):(?P<model>{IMPORT_PATH.pattern}|[\w.-]+)")


@dataclass(frozen=True)
class ModelFolder:
    """A model that a user has named."""

    path: Path
    # The contents of its model.json.
    description: Mapping[str, Any]
    # Whether the code that the folder names may be imported.
    is_trusted: bool

    @property
    def name(self) -> str:
        """The model's name, such as "mf" or "package.module:Class"."""
        return str(self.description["model"])

    def as_input(self) -> Input:
        """Return the weights as a stage's input, under the fingerprint that they had when they were trained."""
        manifest = read_manifest(self.path)
        if manifest:
            # The folder of a model of release 0.1.0 is itself the output of training.
            weights = manifest["inputs"]["weights"] if manifest["stage"] == MODEL else None
            return ArtifactInput(Artifact(self.path, manifest), known_fingerprint=weights)
        return LocalFolder(self.path, sorted(files_in(self.path)))

    def source_hashes(self, catalog: ModelCatalog) -> list[str]:
        """Return the hashes of the source files that would score with these weights."""
        require_trust(self.path, self.name, self.is_trusted)
        return [] if self.name in (*MODELS, CUSTOM_MODULE) else catalog.describe(self.name, {}, ()).source_hashes

    def warn_if_source_changed(self, catalog: ModelCatalog) -> None:
        """Warn if a user's own class has been edited since training, as its code may no longer suit these weights."""
        trained_with = (read_manifest(self.path) or {}).get("settings", {}).get("source_hashes")
        if trained_with and trained_with != self.source_hashes(catalog):
            log.warning(
                "The source of %s has changed since this model was trained, and the new code now scores with the old "
                "weights. Train the model again.",
                self.name,
            )


def kind_of(manifest: Mapping[str, Any]) -> str:
    """Return an artifact's stage. Release 0.1.0 wrote whole model folders in the stage `train`."""
    return MODEL if manifest.get("stage") == TRAIN and "dataset_key" in manifest else str(manifest.get("stage"))


def is_recipe(reference: str) -> bool:
    """Tell whether a reference is a built-in recipe or a file."""
    return reference in built_in_recipes() or Path(reference).expanduser().is_file()


def parse_name(reference: str) -> LatestName | None:
    """Return the name that a reference stands for, or None if it cannot be one."""
    parts = _RECIPE_AND_MODEL.fullmatch(reference)
    recipe, model = (parts["recipe"], parts["model"]) if parts else (reference, None)
    if recipe.endswith(".toml") and is_recipe(recipe):
        recipe = load_recipe(recipe).latest.name or recipe
    return LatestName(recipe, model) if recipe == to_valid_name(recipe) else None


def find_artifact(reference: str, data_dir: Path, *kinds: str, check: Check = "full") -> Artifact:
    """Open and check an artifact, which counts as a use of it. If `kinds` are given, it must be one of them."""
    root = data_dir / STORE
    folder = find_folder(reference, root)
    if folder.is_relative_to(root):
        mark_used(folder)
    if not (artifact := open_artifact(folder)):
        raise RecmillError(
            f"{folder} has no manifest.json, or a file of it is missing or cut short.\n"
            "Give a folder that recmill printed, or run recmill verify --repair."
        )
    check_artifact(artifact, data_dir, check)
    if kinds and (kind := kind_of(artifact.manifest)) not in kinds:
        raise RecmillError(
            f"{reference} is {KINDS.get(kind, 'the output of an intermediate stage')}.\n"
            f"Give {' or '.join(KINDS[kind] for kind in kinds)}. RECIPE is a dataset, and RECIPE:MODEL a model."
        )
    return artifact


def check_artifact(artifact: Artifact, data_dir: Path, check: Check) -> None:
    """Raise RecmillError if an artifact's files differ from its manifest."""
    check_manifest(artifact)
    if check != "sizes":
        require_intact(artifact, _hashes_for(artifact, data_dir, rereads=check == "full"))


def check_manifest(artifact: Artifact) -> None:
    """Refuse a manifest that has changed in a store, and warn of one in a copy, which is its owner's to edit."""
    if matches_checksum(artifact.manifest):
        return
    if store_of(artifact.path):
        raise damage_error(artifact, artifact.path / MANIFEST)
    log.warning("%s has changed since it was written. Unless you edited it, copy it again.", artifact.path / MANIFEST)


def is_model(reference: str, data_dir: Path) -> bool:
    """Tell whether a reference leads to a folder with a model's description."""
    return (find_folder(reference, data_dir / STORE) / DESCRIPTION).is_file()


def find_model(reference: str, data_dir: Path, trust_code: bool = False, check: Check = "full") -> ModelFolder:
    """Find a model. A caller who writes out the model's class, as in RECIPE:package.module:Class, trusts it."""
    folder = find_folder(reference, data_dir / STORE)
    # A folder from a bare GPU node or from recmill.fit has no manifest.
    if (folder / MANIFEST).exists() or not (folder / DESCRIPTION).is_file():
        artifact = find_artifact(reference, data_dir, MODEL, check=check)
        # This file is read here, whatever the caller goes on to read.
        require_intact(artifact, _hashes_for(artifact, data_dir, rereads=True), [DESCRIPTION])
    description, name = read_description(folder), parse_name(reference)
    is_named = name is not None and name.model == description["model"] != CUSTOM_MODULE
    return ModelFolder(folder, description, trust_code or is_named)


def find_dataset_of(model: ModelFolder, data_dir: Path, given: str | None = None, check: Check = "full") -> Artifact:
    """Find a model's dataset: as given, beside the model, in the store, or where it was during training."""
    key = model.description["dataset_key"]
    if given:
        if (dataset := find_artifact(given, data_dir, DATASET, check=check)).key != key:
            raise RecmillError(f"The model was not trained on {given}.\nGive the dataset whose key is {key}.")
        return dataset
    folders = [root / DATASET / key for root in (model.path.parent.parent, data_dir / STORE)]
    location = ArtifactLocation(data_dir / STORE, model.path.parent.name, model.path.name)
    if provenance := read_record(location.provenance_file):
        folders.append(Path(provenance.get("recipe", "")))
    for found in map(open_artifact, folders):
        if found and found.key == key:
            check_artifact(found, data_dir, check)
            return found
    raise RecmillError(f"The model's dataset, {key}, is not in the store.\nGive its folder with --dataset.")


def find_later_dataset(model: ModelFolder, data_dir: Path, given: str | None) -> Artifact | None:
    """Find the dataset that was given for a model to serve, unless it is the one that the model was trained on."""
    if not given:
        return None
    dataset = find_artifact(given, data_dir, DATASET, check="sizes")
    if dataset.key == model.description["dataset_key"]:
        return None
    check_artifact(dataset, data_dir, "quick")
    return dataset


def find_location(reference: str, data_dir: Path) -> ArtifactLocation:
    """Find an artifact that must lie in this data directory's store."""
    location = ArtifactLocation.of(find_artifact(reference, data_dir, check="sizes").path.resolve())
    if location.root != (data_dir / STORE).resolve():
        raise RecmillError(f"{location.folder} is not in the store of {data_dir}.\nGive the --data-dir that it is in.")
    return location


def _hashes_for(artifact: Artifact, data_dir: Path, rereads: bool) -> FileHashes:
    # The store that holds the folder has to learn of damage, so that it builds the folder again.
    return FileHashes((store_of(artifact.path) or data_dir / STORE) / HASHES, rereads)


def find_folder(reference: str, root: Path) -> Path:
    """Return the folder that a name, a key or a path stands for in the store at `root`, without checking it."""
    # A name comes first, because a user's tables often lie in a folder of the same name.
    if (name := parse_name(reference)) and (location := read_latest(root, name)):
        return location.folder
    if KEY_PREFIX.fullmatch(reference):
        matches = [location for location in list_locations(root) if location.key.startswith(reference)]
        if len(matches) > 1:
            raise RecmillError(f"{len(matches)} keys begin with {reference}.\nGive more of the key.")
        if matches:
            return matches[0].folder
    folder = Path(reference).expanduser().absolute()
    if folder.is_dir():
        return folder
    names = ", ".join(map(str, list_latest(root))) or "none yet"
    raise RecmillError(
        f"{root.parent} has no dataset or model called {reference}.\n"
        f"Prepare or train it first, or give another --data-dir. Names here: {names}."
    )
