"""The steps of `tune`. Each trial is a cached stage that scores only the validation rows."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from flows.jobs.train import train_and_evaluate
from flows.report.markup import markdown_table
from flows.report.summary import model_markdown, trial_table
from flows.runtime.model_stages import TRAIN, TRIAL, trial_stage
from flows.runtime.plan import Plan, make_plan
from flows.runtime.progress import log_warnings
from flows.runtime.request import Request, check_at_least
from flows.runtime.results import Trial, Tuned
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.audit.stage import recorded_warnings
from pipeline.stages.plan import DATASET
from recmodels.data.dataset_folder import read_manifest
from recmodels.settings import Choice, LogUniform, SearchRange, Value

DEFAULT_TRIALS = 20
Values = dict[str, Value]


class Search:
    """The search for the best of the settings that a request leaves open.

    Args:
        request: The recipe, the model and the fixed settings.
        n_trials: How many settings Optuna tries, or None for the model's grid.
        heading: The line that is logged when a trial has to be built.
        metric: The validation metric to optimise, or None for the one that stops training.
    """

    def __init__(self, request: Request, n_trials: int | None, heading: str = "", metric: str | None = None) -> None:
        self._request, self._n_trials, self._heading, self._metric = request, n_trials, heading, metric
        self.plan = make_plan(request)
        assert self.plan.model
        self.spec = self.plan.model
        space: Mapping[str, SearchRange] = self.spec.search_grid if n_trials is None else self.spec.search_space
        self.space = {
            name: values
            for name, values in space.items()
            if name not in self.plan.train_values and (isinstance(values, LogUniform) or values.values)
        }

    def prepare(self, runner: Runner) -> dict[str, Any]:
        """Build the dataset, without making it the recipe's latest, and return its manifest."""
        return read_manifest(self.plan.dataset or runner.run(self.plan.up_to(DATASET))[DATASET].artifact.path)

    def run_trials(self, runner: Runner, task: str) -> tuple[Values, list[Trial]]:
        """Return the settings of the best trial, and all trials."""
        cutoffs = str(self.spec.settings["cutoffs"])
        metric, higher_is_better = self._request.catalog.tuning_metric(task, self._metric, cutoffs)
        trials: list[Trial] = []
        objectives: list[float] = []

        def run_trial(values: Values) -> float:
            plan = self._plan_with(values).up_to(TRAIN)
            stage = trial_stage(plan.stages[-1], cutoffs)
            outcome = runner.run(replace(plan, stages=[*plan.stages[:-1], stage]))[TRIAL]
            valid = outcome.artifact.manifest["valid"]
            trials.append(Trial(settings=values, valid=valid))
            objectives.append(math.inf if valid is None else -valid[metric] if higher_is_better else valid[metric])
            if outcome.status == "built":
                result = "diverged" if valid is None else f"validation {metric} {valid[metric]:.4f}"
                log.info("trial %d, %s: %s", len(trials), as_options(values), result)
            return objectives[-1]

        if not self.space:
            return {}, []
        if self._n_trials is None:
            axes = {name: choice.values for name, choice in self.space.items() if isinstance(choice, Choice)}
            for point in itertools.product(*axes.values()):
                run_trial(dict(zip(axes, point, strict=True)))
        else:
            seed = self.plan.up_to(TRAIN).stages[-1].settings["seed"]
            _search_with_optuna(self.space, self.spec.settings, self._n_trials, seed, run_trial)
        return trials[objectives.index(min(objectives))].settings, trials

    def train_best(self, runner: Runner, best: Values, trials: list[Trial]) -> Tuned:
        """Train and evaluate the model with the chosen settings. Only this one scores the test rows."""
        return Tuned(**vars(train_and_evaluate(self._plan_with(best), runner)), settings=best, trials=trials)

    def run(self, runner: Runner) -> Tuned:
        """Run the trials, and train the best."""
        return self.train_best(runner, *self.run_trials(runner, self.prepare(runner)["task"]))

    def _plan_with(self, values: Values) -> Plan:
        overrides = {**self._request.overrides, **{f"train.{name}": value for name, value in values.items()}}
        return replace(make_plan(replace(self._request, overrides=overrides)), heading=self._heading)


class TuneJob(Job[Tuned]):
    """Chooses a model's settings on the validation rows, and then trains and evaluates it with them."""

    command = "tune"

    def __init__(self, request: Request, trials: int | None, grid: bool, metric: str | None) -> None:
        if grid and trials is not None:
            raise RecmillError("The grid has its own number of trials.\nGive --grid or --trials, not both.")
        self.request, self._trials, self._grid, self._metric = request, trials, grid, metric
        n_trials = DEFAULT_TRIALS if trials is None else check_at_least("trials", trials, 1)
        self.search = Search(request, None if grid else n_trials, metric=metric)
        self.plans = [self.search.plan]
        self.search.spec.warn_of_unused_settings()
        if grid and self.search.spec.search_space and not self.search.spec.search_grid:
            raise RecmillError(f"{request.model} has only ranges to search, and no grid.\nLeave out --grid.")
        # A built-in model's grid leaves settings out on purpose, so only a user's own model gets the warning.
        if grid and self.search.spec.sources and (ranges := sorted(_ranges_outside_grid(self.search))):
            log.warning("The grid leaves %s at the defaults. Without --grid, they are searched too.", ", ".join(ranges))
        if not self.search.space:
            raise RecmillError(
                f"There is nothing to search: {request.model} has no settings to tune, or they are all set already.\n"
                "Use recmill train, or leave a setting of its search space unset."
            )

    def run(self, runner: Runner) -> Tuned:
        return self.train_best(runner, *self.run_trials(runner))

    def run_trials(self, runner: Runner) -> tuple[Values, list[Trial]]:
        """Prepare the dataset and log its warnings, and return the settings of the best trial and all trials."""
        manifest = self.search.prepare(runner)
        log_warnings(recorded_warnings(manifest))
        return self.search.run_trials(runner, manifest["task"])

    def train_best(self, runner: Runner, best: Values, trials: list[Trial]) -> Tuned:
        """Train and evaluate the model with the chosen settings, and log its warnings."""
        tuned = self.search.train_best(runner, best, trials)
        log_warnings(tuned.warnings)
        return tuned

    def summary(self, result: Tuned) -> str:
        return f"{model_markdown(result, self.search.spec.name)}\n\n{markdown_table(trial_table(result))}"

    def flow_parameters(self) -> dict[str, Any]:
        own = {"recipe": self.request.recipe, "model": self.request.model, "trials": self._trials, "grid": self._grid}
        return {**own, "metric": self._metric, **self.request.flow_parameters(), "refresh": False}


def _ranges_outside_grid(search: Search) -> set[str]:
    """Return the open settings that have a range and no choices, which a grid search cannot try."""
    spec = search.spec
    names = spec.search_space.keys() - spec.search_grid.keys() - search.plan.train_values.keys()
    return {f"train.{name}" for name in names}


def as_options(values: Values) -> str:
    """Write settings as the options that give them to a command."""
    return " ".join(f"--set train.{name}={value}" for name, value in values.items())


def _search_with_optuna(
    space: Mapping[str, SearchRange], defaults: Values, n_trials: int, seed: int, run_trial: Callable[[Values], float]
) -> None:
    """Search with Optuna's TPE. It is seeded, so a search that is run again meets its earlier trials in the store."""
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions: dict[str, BaseDistribution] = {}
    # The defaults are the first trial, so that tuning never ends behind them. They may lie outside a range.
    first, first_in_range = {name: defaults[name] for name in space}, {}
    for name, values in space.items():
        if isinstance(values, LogUniform):
            distributions[name] = FloatDistribution(values.low, values.high, log=True)
            first_in_range[name] = min(max(float(first[name]), values.low), values.high)
        else:
            distributions[name] = CategoricalDistribution(sorted({*values.values, first[name]}))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=5))
    objective = run_trial(first)
    study.add_trial(
        optuna.trial.create_trial(params=first | first_in_range, distributions=distributions, value=objective)
    )

    def rounded(name: str, value: Value) -> Value:
        values = space[name]
        if isinstance(values, Choice):
            return value
        # Two digits are easy to copy, and the same on every machine.
        number = min(max(float(f"{value:.2g}"), values.low), values.high)
        return round(number) if isinstance(defaults[name], int) else number

    for _ in range(n_trials - 1):
        trial = study.ask(distributions)
        study.tell(trial, run_trial({name: rounded(name, trial.params[name]) for name in space}))
