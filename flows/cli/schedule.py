"""recmill schedule"""

from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from flows.orchestration.environment import configure_prefect
from flows.prepare import scheduled_work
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
    recommend: Annotated[
        str | None, typer.Option("--recommend", metavar="FILE", help="End by writing every user's top items there.")
    ] = None,
    top: options.Top = options.DEFAULT_TOP,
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
    file = Path(recommend).expanduser().absolute() if recommend else None
    # A mistake shows now, and not at three in the morning.
    name, _ = scheduled_work(request, file, top)
    for key in (key for key, value in request.overrides.items() if has_secrets(value)):
        raise RecmillError(f"{key} has a password or a query, which Prefect's UI would show.\nPut it in a recipe file.")
    configure_prefect(request.data_dir)
    from flows.schedule import serve_schedule

    parameters = {**request.from_anywhere(), "data_dir": str(request.data_dir), "dask": dask}
    parameters |= {"recommend": str(file) if file else None, "top": top}
    serve_schedule(f"{name}-{model}" if model else name, parameters, cron, timezone, port)
