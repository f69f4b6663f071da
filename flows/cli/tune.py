"""recmill tune"""

from typing import Annotated

import typer

from flows.api import building
from flows.cli import options
from flows.cli.output import print_json, print_metrics, print_rows, suggest_next_commands
from flows.jobs.tune import DEFAULT_TRIALS, as_options
from flows.report.summary import trial_table
from pipeline.progress import log


def tune(
    recipe: options.RecipeOrDataset,
    model: options.Model,
    trials: Annotated[
        int | None,
        typer.Option(
            "--trials", metavar="N", min=1, help=f"How many settings Optuna tries. Default: {DEFAULT_TRIALS}."
        ),
    ] = None,
    grid: Annotated[bool, typer.Option("--grid", metavar="", help="Try the model's grid in place of Optuna.")] = False,
    metric: Annotated[
        str | None,
        typer.Option("--metric", metavar="NAME", help="The validation metric to optimise, such as recall@20 or auc."),
    ] = None,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
) -> None:
    """Choose a model's settings on the validation rows, then train and test the best. What you set stays fixed.

    Example: recmill tune ml-100k --model mf --trials 10
    """
    settings = options.parse_assignments(assignments, offline)
    tuned = building.tune(
        recipe,
        model=model,
        trials=trials,
        grid=grid,
        metric=metric,
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
    )
    if as_json:
        print_json(tuned)
    else:
        print_rows(trial_table(tuned, metric))
        print(f"Chosen: {as_options(tuned.settings)}")
        print_metrics(tuned, tuned.path)
        suggest_next_commands(tuned, data_dir)
        log.info("Tuning moves no name. To serve this model by name, run recmill train with the chosen settings.")
