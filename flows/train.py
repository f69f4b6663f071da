"""The train stage: the one place where the store meets a model."""

from flows.plan import training_errors
from pipeline.store.stage import Job, Report
from recmodels.run import BASELINE, train_model
from recmodels.settings import INTERACTIONS, Settings


def build(job: Job, model: str, settings: Settings, seed: int, device: str) -> Report:
    with training_errors():
        results = train_model(job.inputs[INTERACTIONS].parent, job.out, model, settings, seed, device)
    return {name: results[name] for name in ("metrics", BASELINE)}
