"""From a benchmark to its runs, and from those to a folder of tables."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flows.benchmark.definition import Benchmark, Case, Row, recipe_name
from flows.plan import Plan, make_plan
from flows.request import STORE, Request
from flows.result import Trained, result_of
from flows.tune import Tuned, tune
from flows.work import Execute, Outcomes, Runner, Work
from pipeline.errors import RecmillError
from pipeline.store.local_inputs import LocalFile
from pipeline.store.stage import Stage
from pipeline.store.store import Store
from recmodels.registry import warn_of_unused

BENCHMARK = "benchmark"
MARKDOWN, CSV, LATEX, JSON = "results.md", "results.csv", "results.tex", "results.json"


@dataclass(frozen=True)
class Cell:
    case: Case
    row: Row
    seed: int
    fold: int | None
    request: Request

    @property
    def place(self) -> dict[str, Any]:
        labels = {"recipe": recipe_name(self.request.recipe), "case": self.case.label, "row": self.row.label}
        return {**labels, "seed": self.seed, "fold": self.fold}


@dataclass(frozen=True, kw_only=True)
class Benchmarked:
    """`path` holds the tables. Each of `cells` names its row and run, its model folder, and if it was cached."""

    path: Path
    cells: list[dict[str, Any]]


def benchmarking(benchmark: Benchmark, shared: Request) -> Work[Benchmarked]:
    """`shared` has what the command line gave for all cells. Every cell is checked before any is run."""
    if len(benchmark.recipes) > 1 and "source.path" in shared.overrides:
        raise RecmillError(
            f"One --source cannot serve {len(benchmark.recipes)} recipes.\n"
            "Choose one with --recipe, or put the archives in the data directory's raw folder."
        )
    cells = list(_cells(benchmark, shared))
    plans = [make_plan(cell.request) for cell in cells]
    for row in benchmark.rows:
        _refuse_other_test_rows(row)
        warn_of_unused(row.model, (key.removeprefix("train.") for key in row.settings if key.startswith("train.")))
    return Work(
        command="benchmark",
        subject=shared.recipe,
        plans=plans,
        steps=lambda runner: _run(benchmark, cells, runner),
        summary=lambda result: (result.path / MARKDOWN).read_text(encoding="utf-8"),
    )


def _cells(benchmark: Benchmark, shared: Request) -> Iterator[Cell]:
    folds = range(benchmark.folds) or [None]
    for recipe, case, seed, fold, row in itertools.product(
        benchmark.recipes, benchmark.cases, benchmark.seeds, folds, benchmark.rows
    ):
        of_run: dict[str, Any] = {"seed": seed}
        if fold is not None:
            of_run |= {"split.kind": "k-fold", "split.folds": benchmark.folds, "split.fold": fold}
        # What tells the cells apart comes last, or --set could make two rows the same under different labels.
        given = {**benchmark.settings, **shared.overrides, **case.settings, **row.settings}
        for key in of_run.keys() & given.keys():
            remedy = "Use --seed." if key == "seed" else "Leave it out, or add --folds 0."
            raise RecmillError(f"The benchmark sets {key} for each run.\n{remedy}")
        yield Cell(case, row, seed, fold, replace(shared, recipe=recipe, model=row.model, overrides=given | of_run))


def _refuse_other_test_rows(row: Row) -> None:
    for key in row.settings:
        if key.startswith(("source.", "columns.", "labels.", "filter.", "split.", "negatives.")):
            raise RecmillError(
                f'The row "{row.label}" sets {key}, and so would be tested on other rows than the rest.\n'
                "Set it in a case, or for the whole benchmark."
            )


def _run(benchmark: Benchmark, cells: list[Cell], runner: Runner) -> Benchmarked:
    def train(number: int) -> Trained:
        heading = f"cell {number + 1} of {len(cells)}: {_described(cells[number].place)}"
        return _train(cells[number], benchmark.trials, runner.execute, heading)

    runs, done, predictions = [], [], {}
    for number, trained in enumerate(runner.map(train, range(len(cells)))):
        cell, place = cells[number], cells[number].place
        done.append({**place, "path": trained.path, "status": trained.stages[-1].status})
        predictions[str(number)] = LocalFile(trained.path / "predictions.parquet")
        runs.append(
            {
                **place,
                "model": cell.row.model,
                "model_key": trained.path.name,
                "baseline": cell.row.baseline,
                "published": cell.row.published.get(place["recipe"], {}),
                "synthetic": json.loads((trained.dataset / "manifest.json").read_bytes())["synthetic"],
                "tuned": trained.settings if isinstance(trained, Tuned) else {},
                "metrics": trained.metrics,
                "breakdown": trained.breakdown,
            }
        )
    settings = {"title": benchmark.title, "trials": benchmark.trials, "runs": runs}
    stage = Stage(BENCHMARK, 1, "flows.benchmark.tables:build", predictions, settings)
    outcome = runner.execute(Plan(Store(cells[0].request.data_dir / STORE), [stage]))[BENCHMARK]
    return Benchmarked(path=outcome.artifact.path, cells=done)


def _train(cell: Cell, trials: int, execute: Execute, heading: str) -> Trained:
    def announced(plan: Plan) -> Outcomes:
        return execute(replace(plan, heading=heading))

    # Each run is tuned on its own validation rows, which may be another run's test rows.
    if trials:
        return tune(cell.request, trials, announced)
    plan = make_plan(cell.request)
    trained = result_of(plan, announced(plan))
    assert isinstance(trained, Trained)
    return trained


def _described(place: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in place.items() if value not in ("", None))
