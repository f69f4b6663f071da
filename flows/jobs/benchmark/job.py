"""The steps of `benchmark`: one cached run for each cell, and then a stage that writes the tables."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flows.jobs.benchmark.definition import Case, Row, load_benchmark, recipe_name
from flows.jobs.train import train_and_evaluate
from flows.jobs.tune import Search
from flows.runtime.model_stages import TRAIN
from flows.runtime.plan import Plan, make_plan
from flows.runtime.references import BENCHMARK, find_artifact
from flows.runtime.request import ModelName, Request, StrPath, model_name
from flows.runtime.results import Benchmarked, Trained, Tuned
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import has_secrets
from pipeline.stages.audit.stage import recorded_warnings
from pipeline.stages.plan import DATASET
from pipeline.store.integrity import ArtifactInput
from pipeline.store.stage import Stage
from pipeline.store.store import Store
from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, USERS, read_manifest
from recmodels.data.model_folder import PREDICTIONS, USER_METRICS
from recmodels.errors import ModelError, explaining_out_of_memory
from recmodels.recommender import LIST_TASKS
from recmodels.settings import STANDARD_CUTOFFS, cutoffs_in

MARKDOWN, CSV, LATEX, JSON = "results.md", "results.csv", "results.tex", "results.json"
# A row that set one of these would be tested on other rows than the rest.
_DATA_SECTIONS = ("task", "source", "columns", "labels", "filter", "split", "negatives", "events")
_CUTOFFS = "train.cutoffs"
_LOCATION_SETTINGS = ("source.path", "imdb.path", "download.")


@dataclass(frozen=True)
class Cell:
    """One run of one row of a table."""

    case: Case
    row: Row
    seed: int
    fold: int | None
    request: Request

    @property
    def table(self) -> tuple[str, str]:
        """The recipe and the case of the cell's table."""
        return recipe_name(self.request.recipe), self.case.label

    @property
    def labels(self) -> dict[str, Any]:
        """What tells the cell from all others."""
        recipe, case = self.table
        return {"recipe": recipe, "case": case, "row": self.row.label, "seed": self.seed, "fold": self.fold}


@dataclass(frozen=True)
class CellResult:
    """A cell's trained model, or else the error that kept it from being trained."""

    cell: Cell
    # The manifest of its dataset.
    dataset: Mapping[str, Any]
    trained: Trained | None = None
    error: str = ""


class BenchmarkJob(Job[Benchmarked]):
    """Runs the benchmark that the request names. The other arguments are those of `recmill.benchmark`."""

    command = "benchmark"

    def __init__(
        self,
        request: Request,
        recipes: Sequence[StrPath] = (),
        rows: Sequence[str] = (),
        models: Sequence[ModelName] = (),
        seeds: Sequence[int] = (),
        folds: int | None = None,
        trials: int | None = None,
        metric: str | None = None,
    ) -> None:
        self.request = request
        changes: dict[str, Any] = {
            "recipes": [os.fspath(recipe) for recipe in recipes],
            "seeds": seeds,
            "folds": folds,
            "trials": trials,
        }
        changes = {key: value for key, value in changes.items() if value not in (None, [], ())}
        names = [model_name(model) for model in models]
        self._arguments = {**changes, "rows": rows, "models": names}
        if metric is not None:
            self._arguments["metric"] = changes["tuning_metric"] = metric
        self._benchmark = load_benchmark(request.recipe, changes, rows, names)
        if metric is not None and not self._benchmark.trials:
            raise RecmillError("--metric chooses what tuning follows, and this benchmark does not tune.\nAdd --trials.")
        if len(self._benchmark.recipes) > 1 and "source.path" in request.overrides:
            raise RecmillError(
                f"One --source cannot serve {len(self._benchmark.recipes)} recipes.\n"
                "Choose one with --recipe, or put the archives in the data directory's raw folder."
            )
        self._rows = [row for row in self._benchmark.rows if row.model]
        self._cells = list(self._list_cells())
        self.plans = [make_plan(cell.request) for cell in self._cells]
        for cell, plan in zip(self._cells[: len(self._rows)], self.plans, strict=False):
            _check_row(cell.row, plan)
        self._logged_warnings: set[str] = set()

    def run(self, runner: Runner) -> Benchmarked:
        return self.write_tables(runner, self.train_cells(runner))

    def train_cells(self, runner: Runner) -> list[CellResult]:
        """Train and evaluate each cell, after tuning it if the benchmark has trials."""
        results = runner.map(lambda number: self._train_cell(number, runner), range(len(self._cells)))
        if not _complete_runs(results):
            raise RecmillError(next(result.error for result in results if result.error))
        return results

    def write_tables(self, runner: Runner, results: Sequence[CellResult]) -> Benchmarked:
        """Compare the cells' results, and write the benchmark folder."""
        runs, inputs = [], {}
        for number, (result, trained) in enumerate(_complete_runs(results)):
            runs.append(_describe_run(result, trained))
            model = find_artifact(str(trained.path), self.request.data_dir, check="sizes")
            file = USER_METRICS if result.dataset["task"] in LIST_TASKS else PREDICTIONS
            inputs[str(number)] = ArtifactInput(model, file, reads=[file])
        by_table = itertools.groupby(results, lambda result: result.cell.table)
        tables = [self._describe_table(list(group)) for _, group in by_table]
        settings = {"title": self._benchmark.title, "trials": self._benchmark.trials, "runs": runs, "tables": tables}
        stage = Stage(BENCHMARK, 4, "flows.jobs.benchmark.builder:build", inputs, settings)
        outcomes = runner.run(Plan(Store(self.request.store_root), [stage]))
        return Benchmarked(path=outcomes[BENCHMARK].artifact.path, cells=[*map(_describe_cell, results)])

    def summary(self, result: Benchmarked) -> str:
        return (result.path / MARKDOWN).read_text(encoding="utf-8")

    def flow_parameters(self) -> dict[str, Any]:
        return {
            "definition": self.request.recipe,
            **self._arguments,
            **self.request.flow_parameters(),
            "refresh": False,
        }

    def _train_cell(self, number: int, runner: Runner) -> CellResult:
        cell = self._cells[number]
        plan = self.plans[number]
        # The dataset comes first, so that its warnings come before the training and its errors end the benchmark.
        dataset = read_manifest(plan.dataset or runner.run(plan.up_to(DATASET))[DATASET].artifact.path)
        for warning in recorded_warnings(dataset):
            self._warn_once(cell, warning)
        if self._benchmark.trials:
            assert plan.model
            # A metric that the task lacks is a mistake in the benchmark, and not a failure of this row.
            cutoffs = str(plan.model.settings["cutoffs"])
            self.request.catalog.tuning_metric(dataset["task"], self._benchmark.tuning_metric, cutoffs)
        labels = ", ".join(f"{name} {value}" for name, value in cell.labels.items() if value not in ("", None))
        heading = f"cell {number + 1} of {len(self._cells)}: {labels}"
        try:
            with explaining_out_of_memory():
                trained = self._train(cell, replace(plan, heading=heading), runner)
        except ModelError as error:
            self._warn_once(cell, f'The row "{cell.row.label}" could not be run. {error}')
            return CellResult(cell, dataset, error=str(error))
        if missing := [name for name in self._benchmark.metrics if name not in trained.metrics["valid"]]:
            self._warn_once(cell, f"The task {dataset['task']} has no {', '.join(missing)}.")
        return CellResult(cell, dataset, trained)

    def _train(self, cell: Cell, plan: Plan, runner: Runner) -> Trained:
        if not self._benchmark.trials:
            return train_and_evaluate(plan, runner)
        # Each run is tuned on its own validation rows, which may be another run's test rows.
        return Search(cell.request, self._benchmark.trials, plan.heading, self._benchmark.tuning_metric).run(runner)

    def _warn_once(self, cell: Cell, warning: str) -> None:
        """Log a warning once for each table, which it names if there are several."""
        has_several_tables = len(self._benchmark.recipes) * len(self._benchmark.cases) > 1
        prefix = f"{', '.join(filter(None, cell.table))}: " if has_several_tables else ""
        if (key := prefix + _without_numbers(warning)) not in self._logged_warnings:
            self._logged_warnings.add(key)
            log.warning("%s%s", prefix, warning)

    def _describe_table(self, results: Sequence[CellResult]) -> dict[str, Any]:
        """Return what a table has apart from its runs, from the results of all its cells."""
        recipe, case = results[0].cell.table
        warnings: dict[str, str] = {}
        for warning in (warning for result in results for warning in recorded_warnings(result.dataset)):
            warnings.setdefault(_without_numbers(warning), warning)
        return {
            "recipe": recipe,
            "case": case,
            "synthetic": results[0].dataset["synthetic"],
            "runs": len(results) // len(self._rows),
            "setup": self._describe_setup(results[0].dataset),
            "metrics": self._benchmark.metrics,
            "tuning_metric": self._benchmark.tuning_metric,
            "published": [
                {"label": row.label, "metrics": metrics, "source": row.source, "second_hand": row.second_hand}
                for row in self._benchmark.rows
                if (metrics := row.published.get(recipe))
            ],
            "failures": {result.cell.row.label: _one_line(result.error) for result in results if result.error},
            "warnings": [*map(_one_line, warnings.values())],
        }

    def _describe_setup(self, dataset: Mapping[str, Any]) -> str:
        """Say what would tell a rehearsal from a real run: the size of the data, the seeds and any --set."""
        users, items, rows = (dataset["rows"][file] for file in (USERS, ITEMS, INTERACTIONS))
        seeds = ", ".join(map(str, self._benchmark.seeds))
        text = f"The dataset has {users:,} users, {items:,} items and {rows:,} rows. Seeds: {seeds}."
        # A table is passed on, so it gets no address, and of a path only the last name.
        changed = [
            f"{key}={Path(value).name if isinstance(value, str | os.PathLike) else value}"
            for key, value in sorted(self.request.overrides.items())
            if not (key.startswith(_LOCATION_SETTINGS) or has_secrets(value))
        ]
        return f"{text} Changed settings: {', '.join(changed)}." if changed else text

    def _list_cells(self) -> Iterator[Cell]:
        benchmark = self._benchmark
        folds = range(benchmark.folds) or [None]
        for recipe, case, seed, fold, row in itertools.product(
            benchmark.recipes, benchmark.cases, benchmark.seeds, folds, self._rows
        ):
            run_settings: dict[str, Any] = {"seed": seed}
            if fold is not None:
                run_settings |= {"split.kind": "k-fold", "split.folds": benchmark.folds, "split.fold": fold}
            # What tells the cells apart comes last, or --set could make two rows the same under different labels.
            given = {**benchmark.settings, **self.request.overrides, **case.settings, **row.settings}
            for key in run_settings.keys() & given.keys():
                remedy = "Use --seed." if key == "seed" else "Leave it out, or add --folds 0."
                raise RecmillError(f"The benchmark sets {key} for each run.\n{remedy}")
            if needed := benchmark.cutoffs - {*STANDARD_CUTOFFS}:
                needed.update(cutoffs_in(given.get(_CUTOFFS, STANDARD_CUTOFFS)))
                given[_CUTOFFS] = ",".join(map(str, sorted(needed)))
            request = replace(self.request, recipe=recipe, model=row.model, overrides=given | run_settings)
            yield Cell(case, row, seed, fold, request)


def _check_row(row: Row, plan: Plan) -> None:
    """Refuse a row that changes the data, and warn of its settings that the model does not have."""
    assert plan.model
    if _CUTOFFS in row.settings:
        raise RecmillError(
            f'The row "{row.label}" sets {_CUTOFFS}, and so would have other columns than the rest.\n'
            "Set it in a case, or for the whole benchmark."
        )
    for key in row.settings:
        if key.partition(".")[0] in _DATA_SECTIONS:
            raise RecmillError(
                f'The row "{row.label}" sets {key}, and so would be tested on other rows than the rest.\n'
                "Set it in a case, or for the whole benchmark."
            )
    if unused := [f"train.{name}" for name in plan.model.unused if f"train.{name}" in row.settings]:
        log.warning("%s does not use %s.", row.model, ", ".join(unused))


def _complete_runs(results: Sequence[CellResult]) -> list[tuple[CellResult, Trained]]:
    """Return the runs of the rows that never failed in their table. A mean of only some runs could not be compared."""
    failed = {(result.cell.table, result.cell.row.label) for result in results if result.error}
    return [(r, r.trained) for r in results if r.trained and (r.cell.table, r.cell.row.label) not in failed]


def _without_numbers(warning: str) -> str:
    """Return what is left of a warning when only its counts differ, as they do between seeds."""
    return re.sub(r"(?<=\s)[\d,.]+|^[\d,.]+", "", warning)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _describe_cell(result: CellResult) -> dict[str, Any]:
    """Return a cell's entry in the job's result."""
    if not result.trained:
        return {**result.cell.labels, "path": None, "status": "failed", "error": result.error}
    status = next(stage.status for stage in result.trained.stages if stage.name == TRAIN)
    return {**result.cell.labels, "path": result.trained.path, "status": status}


def _describe_run(result: CellResult, trained: Trained) -> dict[str, Any]:
    """Return a cell's entry among the runs of results.json."""
    cell, dataset = result.cell, result.dataset
    return {
        **cell.labels,
        "model": cell.row.model,
        "model_key": trained.path.name,
        "baseline": cell.row.baseline,
        "published": cell.row.published.get(cell.labels["recipe"], {}),
        "task": dataset["task"],
        "synthetic": dataset["synthetic"],
        "tuned": trained.settings if isinstance(trained, Tuned) else {},
        "metrics": trained.metrics,
        "breakdown": trained.breakdown,
        "notes": trained.notes,
        "warnings": trained.warnings,
    }
