"""The steps of `benchmark`: one cached run for each cell, and then a stage that writes the tables."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
from pipeline.store.artifact import MANIFEST
from pipeline.store.integrity import ArtifactInput
from pipeline.store.stage import Stage
from pipeline.store.store import Store
from recmodels.data.model_folder import PREDICTIONS

MARKDOWN, CSV, LATEX, JSON = "results.md", "results.csv", "results.tex", "results.json"
# A row that set one of these would be tested on other rows than the rest.
_DATA_SECTIONS = ("task", "source", "columns", "labels", "filter", "split", "negatives")


@dataclass(frozen=True)
class Cell:
    """One run of one row of a table."""

    case: Case
    row: Row
    seed: int
    fold: int | None
    request: Request

    @property
    def labels(self) -> dict[str, Any]:
        """What tells the cell from all others."""
        recipe = recipe_name(self.request.recipe)
        return {"recipe": recipe, "case": self.case.label, "row": self.row.label, "seed": self.seed, "fold": self.fold}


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
    ) -> None:
        self.request = request
        changes = {
            "recipes": [os.fspath(recipe) for recipe in recipes],
            "seeds": seeds,
            "folds": folds,
            "trials": trials,
        }
        changes = {key: value for key, value in changes.items() if value not in (None, [], ())}
        names = [model_name(model) for model in models]
        self._arguments = {**changes, "rows": rows, "models": names}
        self._benchmark = load_benchmark(request.recipe, changes, rows, names)
        if len(self._benchmark.recipes) > 1 and "source.path" in request.overrides:
            raise RecmillError(
                f"One --source cannot serve {len(self._benchmark.recipes)} recipes.\n"
                "Choose one with --recipe, or put the archives in the data directory's raw folder."
            )
        self._cells = list(self._list_cells())
        self.plans = [make_plan(cell.request) for cell in self._cells]
        for cell, plan in zip(self._cells[: len(self._benchmark.rows)], self.plans, strict=False):
            _check_row(cell.row, plan)

    def run(self, runner: Runner) -> Benchmarked:
        return self.write_tables(runner, self.train_cells(runner))

    def train_cells(self, runner: Runner) -> list[Trained]:
        """Train and evaluate each cell, after tuning it if the benchmark has trials."""

        def train_cell(number: int) -> Trained:
            cell = self._cells[number]
            labels = ", ".join(f"{name} {value}" for name, value in cell.labels.items() if value not in ("", None))
            heading = f"cell {number + 1} of {len(self._cells)}: {labels}"
            if self._benchmark.trials:
                # Each run is tuned on its own validation rows, which may be another run's test rows.
                return Search(cell.request, self._benchmark.trials, heading).run(runner)
            return train_and_evaluate(replace(self.plans[number], heading=heading), runner)

        return runner.map(train_cell, range(len(self._cells)))

    def write_tables(self, runner: Runner, results: Sequence[Trained]) -> Benchmarked:
        """Compare the cells' results, and write the benchmark folder."""
        runs, cells = [], []
        for cell, trained in zip(self._cells, results, strict=True):
            status = next(stage.status for stage in trained.stages if stage.name == TRAIN)
            cells.append({**cell.labels, "path": trained.path, "status": status})
            runs.append(_describe_run(cell, trained))
        models = [find_artifact(str(trained.path), self.request.data_dir, check="sizes") for trained in results]
        predictions = {str(n): ArtifactInput(model, PREDICTIONS, reads=[PREDICTIONS]) for n, model in enumerate(models)}
        settings = {"title": self._benchmark.title, "trials": self._benchmark.trials, "runs": runs}
        stage = Stage(BENCHMARK, 2, "flows.jobs.benchmark.tables:build", predictions, settings)
        outcomes = runner.run(Plan(Store(self.request.store_root), [stage]))
        return Benchmarked(path=outcomes[BENCHMARK].artifact.path, cells=cells)

    def summary(self, result: Benchmarked) -> str:
        return (result.path / MARKDOWN).read_text(encoding="utf-8")

    def flow_parameters(self) -> dict[str, Any]:
        return {
            "definition": self.request.recipe,
            **self._arguments,
            **self.request.flow_parameters(),
            "refresh": False,
        }

    def _list_cells(self) -> Iterator[Cell]:
        benchmark = self._benchmark
        folds = range(benchmark.folds) or [None]
        for recipe, case, seed, fold, row in itertools.product(
            benchmark.recipes, benchmark.cases, benchmark.seeds, folds, benchmark.rows
        ):
            run_settings: dict[str, Any] = {"seed": seed}
            if fold is not None:
                run_settings |= {"split.kind": "k-fold", "split.folds": benchmark.folds, "split.fold": fold}
            # What tells the cells apart comes last, or --set could make two rows the same under different labels.
            given = {**benchmark.settings, **self.request.overrides, **case.settings, **row.settings}
            for key in run_settings.keys() & given.keys():
                remedy = "Use --seed." if key == "seed" else "Leave it out, or add --folds 0."
                raise RecmillError(f"The benchmark sets {key} for each run.\n{remedy}")
            request = replace(self.request, recipe=recipe, model=row.model, overrides=given | run_settings)
            yield Cell(case, row, seed, fold, request)


def _check_row(row: Row, plan: Plan) -> None:
    """Refuse a row that changes the data, and warn of its settings that the model does not have."""
    assert plan.model
    for key in row.settings:
        if key.partition(".")[0] in _DATA_SECTIONS:
            raise RecmillError(
                f'The row "{row.label}" sets {key}, and so would be tested on other rows than the rest.\n'
                "Set it in a case, or for the whole benchmark."
            )
    if unused := [f"train.{name}" for name in plan.model.unused if f"train.{name}" in row.settings]:
        log.warning("%s does not use %s.", row.model, ", ".join(unused))


def _describe_run(cell: Cell, trained: Trained) -> dict[str, Any]:
    """Return a cell's entry among the runs of results.json."""
    dataset = json.loads((trained.dataset / MANIFEST).read_bytes())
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
