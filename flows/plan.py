"""What a command asks for, as a list of stages. Every mistake that can be seen before work starts shows here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from flows.request import Request
from pipeline.errors import RecmillError
from pipeline.recipe import Recipe
from pipeline.recipe_file import built_in_recipes, load_recipe, parse_seed, require_known, setting_names
from pipeline.sources.raw import LocalFile
from pipeline.stages import DATASET, dataset_stages
from pipeline.store.stage import Output, Raw, Stage
from pipeline.store.store import Store
from recmodels.dataset_folder import missing_table, read_manifest
from recmodels.errors import TrainingError
from recmodels.settings import MODELS, SETTING_TYPES, Settings, parse_values, settings_for

TRAIN = "train"


@dataclass(frozen=True)
class Plan:
    store: Store
    stages: list[Stage]
    # The folder that was given in place of a recipe, if one was.
    dataset: Path | None = None


def make_plan(request: Request) -> Plan:
    store = Store(request.data_dir / "processed")
    folder = Path(request.recipe).expanduser().absolute()
    with training_errors():
        if request.model is not None and request.recipe not in built_in_recipes() and folder.is_dir():
            return Plan(store, [_train_on_folder(request, request.model, folder)], folder)
        recipe = load_recipe(request.recipe, request.overrides, SETTING_TYPES)
        parse_values(recipe.train)
        stages = dataset_stages(recipe, request.data_dir / "raw", request.device)
        if request.model is not None:
            stages.append(_train_on_recipe(request, request.model, recipe, stages[-1]))
    return Plan(store, stages)


@contextmanager
def training_errors() -> Iterator[None]:
    """Callers meet one kind of error, whichever package found the mistake."""
    try:
        yield
    except TrainingError as error:
        raise RecmillError(str(error)) from None


def _train_on_recipe(request: Request, model: str, recipe: Recipe, dataset: Stage) -> Stage:
    settings = settings_for(model, recipe.train)
    for table in settings.tables():
        if table not in dataset.inputs:
            raise missing_table(table, f"The dataset of {request.recipe}")
    inputs = {table: Output(DATASET, table) for table in settings.tables()}
    return _train_stage(model, settings, recipe.seed, inputs, request.device)


def _train_on_folder(request: Request, model: str, folder: Path) -> Stage:
    values = {}
    for key, value in request.overrides.items():
        require_known(key, setting_names(SETTING_TYPES))
        if key.startswith("train."):
            values[key.removeprefix("train.")] = value
        elif key != "seed":
            raise RecmillError(f"{key} cannot change a finished dataset.\nGive a recipe in place of {folder}.")
    settings = settings_for(model, values)
    manifest = read_manifest(folder, settings)
    seed = parse_seed(request.overrides.get("seed", manifest["recipe"]["seed"]))
    inputs = {table: LocalFile(folder / table) for table in settings.tables()}
    return _train_stage(model, settings, seed, inputs, request.device)


def _train_stage(model: str, settings: Settings, seed: int, inputs: Mapping[str, Output | Raw], device: str) -> Stage:
    """Its key holds only the tables that the model reads, and is the same for a recipe and for its folder."""
    keyed = {"model": model, "settings": settings, "seed": seed}
    return Stage(TRAIN, MODELS[model].version, "flows.train:build", inputs, keyed, {"device": device})
