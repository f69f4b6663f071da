"""The search for a model's settings. Each trial is a cached stage that scores only the validation rows."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flows.markup import markdown_table
from flows.plan import TRAIN, Plan, make_plan
from flows.request import Request
from flows.result import Trained, result_of, summary
from flows.work import Execute, Work
from pipeline.errors import RecmillError
from pipeline.progress import log
from recmodels.registry import settings_of, warn_of_unused

TRIAL = "trial"
DEFAULT_TRIALS = 20

Values = dict[str, int | float]
Loss = Callable[[Values], float]

# The settings that are searched, in every model that has them. A scale is a range that is sampled by its logarithm.
SCALES = {"learning_rate": (5e-4, 3e-2), "shrinkage": (0.5, 200.0)}
CHOICES: dict[str, list[int] | list[float]] = {
    "dimension": [16, 32, 64, 100, 128, 200, 256],
    "dropout": [0.0, 0.1, 0.2, 0.3, 0.5],
}
# The tag paper's grid: the learning rate, by the dropout for its graph models and by the dimension for the others.
GRID_LEARNING_RATES = [0.0001, 0.0005, 0.001, 0.005]
GRID_DIMENSIONS = [100, 200, 300, 400, 500, 1000]
GRID_DROPOUTS = [tenths / 10 for tenths in range(9)]


@dataclass(frozen=True, kw_only=True)
class Trial:
    settings: Values
    # None if training diverged.
    valid: dict[str, float] | None

    @property
    def loss(self) -> float:
        return math.inf if self.valid is None else self.valid.get("logloss", self.valid.get("rmse", math.inf))


@dataclass(frozen=True, kw_only=True)
class Tuned(Trained):
    """The model of the best trial. `settings` has the values that the search chose for it."""

    settings: Values
    trials: list[Trial]


def tuning(request: Request, trials: int | None) -> Work[Tuned]:
    """With no number of `trials`, the tag paper's grid."""
    model = request.model or ""
    plan = make_plan(request)
    warn_of_unused(model, plan.chosen)
    if not _axes(plan, is_grid=trials is None):
        raise RecmillError(
            f"There is nothing to search: {model} has no settings to tune, or they are all set already.\n"
            "Use recmill train, or leave train.learning_rate unset."
        )
    return Work(
        command="tune",
        subject=f"{Path(request.recipe).stem} {model}",
        plans=[plan],
        steps=lambda runner: tune(request, trials, runner.execute),
        summary=lambda tuned: f"{summary(tuned, model)}\n\n{markdown_table(trial_rows(tuned))}",
    )


def tune(request: Request, trials: int | None, execute: Execute) -> Tuned:
    plan = make_plan(request)
    tried: list[Trial] = []

    def plan_with(values: Values) -> Plan:
        overrides = {**request.overrides, **{f"train.{name}": value for name, value in values.items()}}
        return make_plan(replace(request, overrides=overrides))

    def loss(values: Values) -> float:
        outcome = execute(_as_trial(plan_with(values)))[TRIAL]
        tried.append(Trial(settings=values, valid=outcome.artifact.manifest["valid"]))
        if outcome.status == "built":
            log.info("trial %d, %s: validation loss %.4f", len(tried), assignments(values), tried[-1].loss)
        return tried[-1].loss

    axes = _axes(plan, is_grid=trials is None)
    if trials is None:
        for point in itertools.product(*axes.values()):
            loss(dict(zip(axes, point, strict=True)))
    elif axes:
        _search(axes, vars(plan.stages[-1].settings["settings"]), trials, plan.stages[-1].settings["seed"], loss)
    best = min(tried, key=lambda trial: trial.loss).settings if tried else {}
    plan = plan_with(best)
    return Tuned(**vars(result_of(plan, execute(plan))), settings=best, trials=tried)


def assignments(values: Values) -> str:
    return " ".join(f"--set train.{name}={value}" for name, value in values.items())


def trial_rows(tuned: Tuned) -> list[list[str]]:
    names = list(tuned.metrics["valid"])

    def cells(trial: Trial) -> Iterator[str]:
        yield from map(str, trial.settings.values())
        yield from ("diverged" if trial.valid is None else f"{trial.valid[name]:.4f}" for name in names)

    header = ["trial", *tuned.settings, *(f"valid {name}" for name in names)]
    return [header, *([str(number), *cells(trial)] for number, trial in enumerate(tuned.trials, 1))]


def _axes(plan: Plan, is_grid: bool) -> dict[str, Any]:
    """What the model has and the user left open."""
    model, settings = (plan.stages[-1].settings[name] for name in ("model", "settings"))
    axes: dict[str, Any] = {**SCALES, **CHOICES}
    if is_grid:
        on_graph = hasattr(settings, "neighbours")
        second = {"dropout": GRID_DROPOUTS} if on_graph else {"dimension": GRID_DIMENSIONS}
        axes = {"learning_rate": GRID_LEARNING_RATES, **second}
    if "dimension" in axes:
        # Attention's heads share the dimension evenly.
        axes["dimension"] = [size for size in axes["dimension"] if size % getattr(settings, "heads", 1) == 0]
    return {
        name: axis for name, axis in axes.items() if axis and name in settings_of(model) and name not in plan.chosen
    }


def _as_trial(plan: Plan) -> Plan:
    *data, train = plan.stages
    assert train.name == TRAIN
    return replace(plan, stages=[*data, replace(train, name=TRIAL, builder="flows.train:build_trial")])


def _search(axes: Mapping[str, Any], defaults: Mapping[str, Any], trials: int, seed: int, loss: Loss) -> None:
    """Optuna's TPE. It is seeded, so a search that is run again meets its earlier trials in the store."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.FloatDistribution(axis[0], axis[1], log=True)
        if name in SCALES
        else optuna.distributions.CategoricalDistribution(sorted({*axis, defaults[name]}))
        for name, axis in axes.items()
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=5))
    # The defaults come first, so that tuning never ends behind them. A preset's may lie outside the ranges.
    first = {name: defaults[name] for name in axes}
    inside = {name: min(max(first[name], low), high) for name, (low, high) in SCALES.items() if name in axes}
    study.add_trial(optuna.trial.create_trial(params=first | inside, distributions=space, value=loss(first)))
    for _ in range(trials - 1):
        trial = study.ask(space)
        # Two digits are easy to copy, and the same on every machine.
        values = {name: float(f"{value:.2g}") if name in SCALES else value for name, value in trial.params.items()}
        study.tell(trial, loss({name: values[name] for name in axes}))
