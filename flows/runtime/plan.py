"""A request as a list of stages. Every mistake that can be seen before any work starts is raised here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from flows.runtime.floors import FLOORS
from flows.runtime.model_stages import (
    TRAIN,
    Input,
    evaluate_stage,
    model_stage,
    train_stage,
)
from flows.runtime.promotion import Promotion
from flows.runtime.references import check_manifest
from flows.runtime.request import RAW, Request
from pipeline.config.recipe_file import (
    built_in_recipes,
    check_setting_name,
    flatten,
    load_recipe,
    parse_seed,
    setting_names,
)
from pipeline.errors import RecmillError
from pipeline.sources.catalog import CUSTOM
from pipeline.sources.download.remote_file import RemoteFile
from pipeline.stages.plan import DATASET, dataset_stages
from pipeline.store.artifact import Artifact
from pipeline.store.integrity import ArtifactInput
from pipeline.store.location import mark_used
from pipeline.store.stage import Stage, StageOutput
from pipeline.store.store import StageOutcome, Store, map_stages
from recmodels.data.dataset_folder import INTERACTIONS, ITEM_COLUMNS, check_tables, read_manifest, require_tables
from recmodels.spec import ModelSpec


@dataclass(frozen=True)
class Plan:
    """Stages in an order in which they can run, and the store that they run in."""

    store: Store
    stages: list[Stage]
    # The folder that was given in place of a recipe, if one was.
    dataset: Path | None = None
    model: ModelSpec | None = None
    # The train.* settings that the user gave, as they were typed.
    train_values: Mapping[str, Any] = field(default_factory=dict)
    # Where a job has many plans, this line tells which one is being built.
    heading: str = ""
    promotion: Promotion | None = None
    # The latest.* bounds of a dataset that was given as a folder.
    floors: Mapping[str, Any] = field(default_factory=dict)

    @property
    def downloads(self) -> list[RemoteFile]:
        """The raw inputs that come from a host."""
        return [source for stage in self.stages for source in stage.inputs.values() if isinstance(source, RemoteFile)]

    def up_to(self, name: str) -> Self:
        """Return the plan that ends with this stage."""
        return replace(self, stages=self.stages[: [stage.name for stage in self.stages].index(name) + 1])

    def lookup(self) -> dict[str, StageOutcome]:
        """Return the outcomes of the stages that are in the store."""
        return {name: outcome for name, outcome in map_stages(self.stages, self.store.lookup).items() if outcome}


def make_plan(request: Request) -> Plan:
    """Plan a recipe's dataset and, if the request has a model, its training and evaluation."""
    folder = Path(request.recipe).expanduser().absolute()
    if request.model is not None and request.recipe not in built_in_recipes() and folder.is_dir():
        return _plan_on_folder(request, request.model, folder)
    recipe = load_recipe(request.recipe, request.overrides, lambda: request.catalog.setting_names(request.model))
    stages = dataset_stages(recipe, request.data_dir / RAW, request.device)
    promotion = Promotion(recipe, request.is_scheduled)
    plan = Plan(request.open_store(), stages, train_values=recipe.train, promotion=promotion)
    if request.model is None:
        request.catalog.check_values(recipe.train)
        return plan
    files = stages[-1].inputs
    spec = request.catalog.describe(request.model, recipe.train, files, None if recipe.task == "auto" else recipe.task)
    require_tables(spec.tables, files, f"The dataset of {request.recipe}")
    tables = {table: StageOutput(DATASET, table) for table in spec.tables}
    train = train_stage(spec, recipe.seed, tables, request.device, recipe.task, recipe.split.kind)
    model_stages = _model_stages(train, spec, StageOutput(DATASET), request.device)
    return replace(plan, stages=[*stages, *model_stages], model=spec)


def _plan_on_folder(request: Request, model: str, folder: Path) -> Plan:
    values = _train_values(request.overrides, request.catalog.setting_names(model), folder)
    manifest = read_manifest(folder)
    artifact = Artifact(folder, manifest)
    check_manifest(artifact)
    spec = request.catalog.describe(model, values, manifest["files"], manifest["task"])
    check_tables(folder, manifest, spec.tables)
    if folder.is_relative_to(request.store_root):
        mark_used(folder)
    seed = parse_seed(request.overrides.get("seed", manifest["recipe"]["seed"]))
    tables = {table: ArtifactInput(artifact, table, reads=spec.tables) for table in spec.tables}
    split_kind = manifest["recipe"].get("split", {}).get("kind")
    train = train_stage(spec, seed, tables, request.device, manifest["task"], split_kind)
    # The folder may be a copy of only the tables that training needs.
    carried = [ITEM_COLUMNS] if (folder / ITEM_COLUMNS).exists() else []
    stages = _model_stages(train, spec, ArtifactInput(artifact, reads=carried), request.device)
    given_floors = {key: value for key, value in request.overrides.items() if key.startswith("latest.")}
    recorded_floors = dict(flatten(manifest["recipe"].get("latest", {}), "latest."))
    floors = load_recipe(CUSTOM, recorded_floors | given_floors).latest.floors()
    return Plan(request.open_store(), stages, folder, spec, values, floors=floors)


def _train_values(overrides: Mapping[str, Any], train_keys: Collection[str], folder: Path) -> dict[str, Any]:
    """Return the train.* overrides, and refuse those that would change a finished dataset."""
    values = {}
    for key, value in overrides.items():
        if key.split(".")[:2] in (["latest", "min"], ["latest", "max"]):
            continue
        check_setting_name(key, setting_names(train_keys))
        if key.startswith("train."):
            values[key.removeprefix("train.")] = value
        elif key not in ("seed", "download.offline", *(f"latest.{floor}" for floor in FLOORS)):
            raise RecmillError(f"{key} cannot change a finished dataset.\nGive a recipe in place of {folder}.")
    return values


def _model_stages(train: Stage, spec: ModelSpec, dataset: Input, device: str) -> list[Stage]:
    weights, interactions = StageOutput(TRAIN), train.inputs[INTERACTIONS]
    # The caller has named the model's class, and so trusts it.
    evaluate = evaluate_stage(weights, interactions, spec.settings, spec.source_hashes, device, trust_code=True)
    return [train, evaluate, model_stage(dataset)]
