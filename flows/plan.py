"""What a command asks for, as a list of stages. Every mistake that can be seen before work starts shows here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flows.promotion import Promotion
from flows.request import RAW, STORE, Request
from pipeline.config.recipe import Recipe
from pipeline.config.recipe_file import built_in_recipes, check_setting_name, load_recipe, parse_seed, setting_names
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import has_secrets
from pipeline.sources.download.remote_file import RemoteFile
from pipeline.stages.plan import DATASET, dataset_stages
from pipeline.store.local_inputs import LocalFile
from pipeline.store.location import mark_used
from pipeline.store.stage import RawInput, Stage, StageOutput
from pipeline.store.store import StageOutcome, Store, map_stages
from recmodels.data.dataset_folder import missing_table, read_manifest, tables_read
from recmodels.errors import ModelError
from recmodels.registry import MODELS, SETTING_TYPES, parse_values, settings_for
from recmodels.settings import Settings

TRAIN = "train"


@dataclass(frozen=True)
class Plan:
    store: Store
    stages: list[Stage]
    # The folder that was given in place of a recipe, if one was.
    dataset: Path | None = None
    # The train.* settings that the user chose, as typed.
    chosen: Mapping[str, Any] = field(default_factory=dict)
    # Where a command has many plans, the line that tells which one is being built.
    heading: str = ""
    # None for a finished dataset, which has no name.
    promotion: Promotion | None = None

    @property
    def downloads(self) -> list[RemoteFile]:
        return [source for stage in self.stages for source in stage.inputs.values() if isinstance(source, RemoteFile)]

    def lookup(self) -> dict[str, StageOutcome]:
        """The outcomes of the stages that are in the store."""
        return {name: outcome for name, outcome in map_stages(self.stages, self.store.lookup).items() if outcome}

    def cached(self) -> dict[str, StageOutcome] | None:
        """Every stage's outcome, if nothing has to be built."""
        found = self.lookup()
        return found if len(found) == len(self.stages) else None

    def announce(self) -> None:
        if self.heading and not self.cached():
            log.info("%s", self.heading)


def make_plan(request: Request) -> Plan:
    folder = Path(request.recipe).expanduser().absolute()
    with training_errors():
        if request.model is not None and request.recipe not in built_in_recipes() and folder.is_dir():
            chosen = _chosen_for_folder(request, folder)
            return Plan(store_for(request), [_train_on_folder(request, request.model, folder, chosen)], folder, chosen)
        recipe = load_recipe(request.recipe, request.overrides, lambda: SETTING_TYPES)
        parse_values(recipe.train)
        stages = dataset_stages(recipe, request.data_dir / RAW, request.device)
        if request.model is not None:
            stages.append(_train_on_recipe(request, request.model, recipe, stages[-1]))
    return Plan(store_for(request), stages, chosen=recipe.train, promotion=Promotion(recipe, request.is_scheduled))


def store_for(request: Request) -> Store:
    # Others can read the store.
    kept = {key: value for key, value in request.overrides.items() if not has_secrets(value)}
    return Store(request.data_dir / STORE, provenance=replace(request, overrides=kept).from_anywhere())


@contextmanager
def training_errors() -> Iterator[None]:
    """Callers meet one kind of error, whichever package found the mistake."""
    try:
        yield
    except ModelError as error:
        raise RecmillError(str(error)) from None


def _train_on_recipe(request: Request, model: str, recipe: Recipe, dataset: Stage) -> Stage:
    settings = settings_for(model, recipe.train)
    for table in settings.tables():
        if table not in dataset.inputs:
            raise missing_table(table, f"The dataset of {request.recipe}")
    inputs = {table: StageOutput(DATASET, table) for table in tables_read(settings, dataset.inputs)}
    return _train_stage(model, settings, recipe.seed, inputs, request.device)


def _chosen_for_folder(request: Request, folder: Path) -> dict[str, Any]:
    values = {}
    for key, value in request.overrides.items():
        check_setting_name(key, setting_names(SETTING_TYPES))
        if key.startswith("train."):
            values[key.removeprefix("train.")] = value
        elif key not in ("seed", "download.offline"):
            raise RecmillError(f"{key} cannot change a finished dataset.\nGive a recipe in place of {folder}.")
    return values


def _train_on_folder(request: Request, model: str, folder: Path, chosen: Mapping[str, Any]) -> Stage:
    settings = settings_for(model, chosen)
    manifest = read_manifest(folder, settings)
    if folder.is_relative_to(request.data_dir / STORE):
        mark_used(folder)
    seed = parse_seed(request.overrides.get("seed", manifest["recipe"]["seed"]))
    inputs = {table: LocalFile(folder / table) for table in tables_read(settings, manifest["files"])}
    return _train_stage(model, settings, seed, inputs, request.device)


def _train_stage(
    model: str, settings: Settings, seed: int, inputs: Mapping[str, StageOutput | RawInput], device: str
) -> Stage:
    """Its key holds only the tables that the model reads, and is the same for a recipe and for its folder."""
    keyed = {"model": model, "settings": settings, "seed": seed}
    return Stage(TRAIN, MODELS[model].version, "flows.train:build", inputs, keyed, {"device": device})
