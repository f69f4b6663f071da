"""recmill schedule"""

from typing import Annotated

import typer

from flows.cli import options
from flows.plan import make_plan
from flows.prefect_setup import configure_prefect
from flows.request import make_request
from pipeline.errors import RecmillError
from pipeline.sources.catalog import has_secrets


def schedule(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A built-in recipe's name or a TOML file.")],
    cron: Annotated[str, typer.Option("--cron", metavar="WHEN", help='Five fields, as in "0 3 * * *".')],
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Train this model too.")] = None,
    timezone: Annotated[str, typer.Option("--timezone", metavar="ZONE", help="Of --cron.")] = "UTC",
    port: Annotated[
        int, typer.Option("--port", metavar="N", min=0, max=65_535, help="Of the local server, if one is started.")
    ] = 4200,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    offline: options.Offline = False,
    dask: options.Dask = None,
) -> None:
    """Refresh a recipe's dataset and model on a schedule, for as long as this command runs.

    Example: recmill schedule ml-latest-small --cron "0 3 * * *" --model gmcf
    """
    settings = options.parse_assignments(assignments, offline)
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    # A mistake shows now, and not at three in the morning.
    if not (promotion := make_plan(request).promotion):
        raise RecmillError(f"{recipe} is a finished dataset, which never changes.\nSchedule its recipe.")
    for key in (key for key, value in request.overrides.items() if has_secrets(value)):
        raise RecmillError(f"{key} has a password or a query, which Prefect's UI would show.\nPut it in a recipe file.")
    configure_prefect(request.data_dir)
    from flows.schedule import serve_schedule

    serve_schedule(request, promotion.name.recipe, cron, timezone, port, dask)
