"""recmill tune"""

from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import print_json, print_rows, print_trained
from flows.request import make_request
from flows.run import carry_out
from flows.tune import DEFAULT_TRIALS, assignments, trial_rows, tuning
from pipeline.errors import RecmillError


def tune(
    recipe: options.RecipeOrDataset,
    model: options.Model,
    trials: Annotated[
        int | None,
        typer.Option(
            "--trials", metavar="N", min=1, help=f"How many settings Optuna tries. Default: {DEFAULT_TRIALS}."
        ),
    ] = None,
    grid: Annotated[
        bool, typer.Option("--grid", metavar="", help="Try the tag paper's grid in place of Optuna.")
    ] = False,
    source: options.Source = None,
    imdb: options.Imdb = None,
    fixed: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
) -> None:
    """Choose a model's settings on the validation rows, then train and test the best. What you set stays fixed.

    Example: recmill tune ml-100k --model mf --trials 10
    """
    if grid and trials:
        raise RecmillError("The grid has its own number of trials.\nGive --grid or --trials, not both.")
    request = make_request(recipe, model, source, imdb, options.parse_assignments(fixed, offline), data_dir, device)
    work = tuning(request, None if grid else trials or DEFAULT_TRIALS)
    tuned = carry_out(work, request.data_dir, with_prefect=not no_prefect)
    if as_json:
        print_json(tuned)
    else:
        print_rows(trial_rows(tuned))
        print(f"Chosen: {assignments(tuned.settings)}")
        print_trained(tuned, model)
