"""The stage that writes every user's list. Only its builder imports torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flows.runtime.item_filters import ListOptions
from flows.runtime.model_stages import RECOMMEND, RECOMMENDATIONS, Input
from flows.runtime.progress import showing_progress
from flows.runtime.references import ModelFolder
from pipeline.clock import now
from pipeline.store.artifact import Artifact
from pipeline.store.hashing import hash_value
from pipeline.store.integrity import ArtifactInput
from pipeline.store.local_inputs import LocalFile
from pipeline.store.stage import BuildContext, Stage, StageReport
from recmodels.data.dataset_folder import ITEM_COLUMNS, read_manifest


@dataclass(frozen=True)
class Updates:
    """Holds what has come since the model was trained.

    Attributes:
        later_dataset: The dataset whose users and histories are served, if it is not the model's own.
        items: The current table of items.
        new_items: A table of items to add.
        own_dataset: The model's dataset, which new items need.
        text_model: The folder of that dataset's sentence encoder, if it has moved.
    """

    later_dataset: Artifact | None = None
    items: Path | None = None
    new_items: Path | None = None
    own_dataset: Artifact | None = None
    text_model: Path | None = None


def recommend_stage(
    model: ModelFolder, top: int, options: ListOptions, updates: Updates, source_hashes: list[str], device: str
) -> Stage:
    """Declare every user's list."""
    inputs: dict[str, Input] = {"weights": model.as_input()}
    settings: dict[str, Any] = {"top": top, "source_hashes": source_hashes}
    options = options.with_ids_read()
    if values := options.to_json():
        # A filter may name a whole catalogue, which is too much for a manifest.
        settings["filter_hash"] = hash_value(values)
    if (condition := options.condition()) and condition.reads_clock:
        settings["now"] = now().isoformat()
    # The weights' fingerprint stays the same when only the stock changes.
    if (options.reads_item_columns or updates.items) and (model.path / ITEM_COLUMNS).exists():
        inputs["item_columns"] = LocalFile(model.path / ITEM_COLUMNS)
    for name, file in (("items", updates.items), ("new_items", updates.new_items)):
        if file:
            inputs[name] = LocalFile(file)
            # The suffix says how the bytes are read.
            settings[f"{name}_format"] = Path(file.name.lower().removesuffix(".gz")).suffix
    for name, dataset in (("later_dataset", updates.later_dataset), ("dataset", updates.own_dataset)):
        if dataset:
            inputs[name] = ArtifactInput(dataset)
    # The encoder's folder is checked against the dataset, so it is no input.
    unkeyed = {"options": options, "device": device, "trust_code": model.is_trusted, "text_model": updates.text_model}
    return Stage(RECOMMEND, 2, f"{__name__}:build_recommend", inputs, settings, unkeyed)


def build_recommend(
    context: BuildContext,
    top: int,
    options: ListOptions,
    device: str,
    trust_code: bool,
    text_model: Path | None,
    **key_only: Any,
) -> StageReport:
    """Write every user's list."""
    from flows.runtime.loaded_model import LoadedModel
    from recmodels.data.serialization import load_recommender
    from recmodels.nn.device import choose_device
    from recmodels.serving.model import ServingModel

    def own_dataset() -> Artifact:
        return Artifact(context.inputs["dataset"], read_manifest(context.inputs["dataset"]))

    folder = context.inputs["weights"]
    serving = ServingModel(load_recommender(folder, choose_device(device), trust_code), folder)
    model = LoadedModel(serving, own_dataset, device, text_model)
    with showing_progress():
        if dataset := context.inputs.get("later_dataset"):
            model = model.with_events_of(dataset)
        if file := context.inputs.get("new_items"):
            model = model.with_items(file)
        if file := context.inputs.get("items"):
            model = model.with_current_items(file)
        allowed, path = model.item_filter(options), context.out / RECOMMENDATIONS
        context.rows[RECOMMENDATIONS] = model.serving.write_all(path, top, allowed, options.bestsellers)
    return {}
