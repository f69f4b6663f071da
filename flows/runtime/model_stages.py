"""The stages in which the store meets a model: train, trial, evaluate and model.

Each has a function that declares it and one that builds it. Only the builders import torch.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flows.runtime.progress import showing_progress
from pipeline.store.stage import BuildContext, RawInput, Stage, StageOutput, StageReport
from recmodels.data.dataset_folder import INTERACTIONS, read_manifest
from recmodels.data.model_folder import REPORTED, assemble_model_folder, read_description
from recmodels.errors import DivergenceError
from recmodels.recommender import LIST_TASKS
from recmodels.registry import settings_for
from recmodels.settings import EVALUATION_SETTINGS, Settings
from recmodels.spec import ModelSpec

TRAIN, TRIAL, EVALUATE, MODEL, RECOMMEND = "train", "trial", "evaluate", "model", "recommend"
RECOMMENDATIONS = "recommendations.parquet"
# Raise it whenever a metric changes. Stored models are then evaluated again, and not trained again.
EVALUATE_VERSION = 3

Input = StageOutput | RawInput


def train_stage(
    spec: ModelSpec, seed: int, tables: Mapping[str, Input], device: str, task: str, split_kind: str | None
) -> Stage:
    """Declare training. Its key holds only the tables that the model reads, not the dataset that they are in."""
    train = {name: value for name, value in spec.settings.items() if name not in EVALUATION_SETTINGS}
    settings = {"model": spec.name, "train": train, "seed": seed, "source_hashes": spec.source_hashes}
    if task in LIST_TASKS:
        # The tables tell neither the two list tasks apart, nor what train.refit_before_test=auto comes to.
        settings |= {"task": task, "split_kind": split_kind}
    return Stage(TRAIN, spec.version, f"{__name__}:build_train", tables, settings, {"device": device})


def evaluation_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a model's settings that shape its evaluation. An older model gets the defaults that it lacks."""
    return {name: settings.get(name, getattr(Settings, name)) for name in EVALUATION_SETTINGS}


def build_train(
    context: BuildContext, model: str, train: Mapping[str, Any], seed: int, device: str, **key_only: Any
) -> StageReport:
    """Fit the model, and write its weights."""
    from recmodels.training.fit import train_model

    dataset = context.inputs[INTERACTIONS].parent
    settings = settings_for(model, train, task=read_manifest(dataset)["task"])
    with showing_progress():
        train_model(dataset, context.out, model, settings, seed, device, context.work)
    return {}


def trial_stage(train: Stage, cutoffs: str) -> Stage:
    """Declare a trial of tuning, which is a training stage that keeps only its validation metrics."""
    # A trial is never refitted.
    own = {name: value for name, value in train.settings["train"].items() if name not in ("refit", "refit_before_test")}
    settings = {**train.settings, "train": own | {"cutoffs": cutoffs}, "evaluate_version": EVALUATE_VERSION}
    return replace(train, name=TRIAL, builder=f"{__name__}:build_trial", settings=settings)


def build_trial(
    context: BuildContext, model: str, train: Mapping[str, Any], seed: int, device: str, **key_only: Any
) -> StageReport:
    """Fit the model and measure it on the validation rows. A trial that diverges is a result too."""
    from recmodels.training.fit import validate_model

    dataset = context.inputs[INTERACTIONS].parent
    settings = settings_for(model, train, task=read_manifest(dataset)["task"])
    try:
        with showing_progress():
            return {"valid": validate_model(dataset, model, settings, seed, device, context.work)}
    except DivergenceError:
        return {"valid": None}


def evaluate_stage(
    weights: Input,
    interactions: Input,
    train: Mapping[str, Any],
    source_hashes: list[str],
    device: str,
    trust_code: bool,
    other_dataset: Input | None = None,
) -> Stage:
    """Declare the evaluation of a model on its own dataset's held-out rows, or on those of another dataset."""
    inputs = {"weights": weights, INTERACTIONS: interactions}
    if other_dataset:
        inputs["other_dataset"] = other_dataset
    settings = {"train": evaluation_settings(train), "source_hashes": source_hashes}
    options = {"device": device, "trust_code": trust_code}
    return Stage(EVALUATE, EVALUATE_VERSION, f"{__name__}:build_evaluate", inputs, settings, options)


def build_evaluate(
    context: BuildContext, train: Mapping[str, Any], source_hashes: list[str], device: str, trust_code: bool
) -> StageReport:
    """Write the metrics, and the test rows' predictions or the test users' lists."""
    from recmodels.evaluation.evaluate import evaluate_folder

    weights, dataset = context.inputs["weights"], context.inputs[INTERACTIONS].parent
    with showing_progress():
        evaluation = evaluate_folder(
            weights, dataset, Settings(**train), device, trust_code, context.inputs.get("other_dataset")
        )
    evaluation.save(context.out)
    return {"model": read_description(weights)["model"], **{name: evaluation.results[name] for name in REPORTED}}


def model_stage(dataset: Input) -> Stage:
    """Declare the model folder. A new dataset or evaluation gives a new folder, which links to the same weights."""
    inputs = {"weights": StageOutput(TRAIN), "evaluation": StageOutput(EVALUATE), "dataset": dataset}
    return Stage(MODEL, 2, f"{__name__}:build_model", inputs, describes=(TRAIN, EVALUATE))


def build_model(context: BuildContext) -> StageReport:
    """Join the weights and their evaluation, and record the dataset that they belong to."""
    trained, evaluated = context.described[TRAIN], context.described[EVALUATE]
    dataset = context.inputs["dataset"]
    assemble_model_folder(trained.path, evaluated.path, context.out, dataset, evaluated.manifest["settings"]["train"])
    return {
        "settings": trained.manifest["settings"],
        "dataset_key": read_manifest(dataset)["key"],
        "stages": {TRAIN: trained.key, EVALUATE: evaluated.key},
        **{name: evaluated.manifest[name] for name in REPORTED},
    }
