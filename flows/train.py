"""The train and trial stages: the one place where the store meets a model."""

from flows.plan import training_errors
from pipeline.store.stage import BuildContext, StageReport
from recmodels.data.dataset_folder import read_manifest
from recmodels.errors import DivergenceError
from recmodels.settings import INTERACTIONS, Settings
from recmodels.training.fit import FIGURES, train_model, validate


def build(context: BuildContext, model: str, settings: Settings, seed: int, device: str) -> StageReport:
    folder = context.inputs[INTERACTIONS].parent
    with training_errors():
        results = train_model(folder, context.out, model, settings, seed, device, context.work)
    return {"dataset_key": read_manifest(folder, settings)["key"], **{name: results[name] for name in FIGURES}}


def build_trial(context: BuildContext, model: str, settings: Settings, seed: int, device: str) -> StageReport:
    """Only the validation metrics are kept. A trial that diverges is a result too, and has none."""
    with training_errors():
        try:
            valid = validate(context.inputs[INTERACTIONS].parent, model, settings, seed, device, context.work)
        except DivergenceError:
            return {"valid": None}
    return {"valid": valid}
