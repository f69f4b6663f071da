"""recmill nightly and schedule"""

from functools import partial
from typing import Annotated

import typer

from flows.api import building
from flows.cli import options
from flows.cli.output import print_trained
from flows.runtime.item_filters import ListOptions

Recipe = Annotated[str, typer.Argument(metavar="RECIPE", help="A built-in recipe's name or a TOML file.")]
Recommend = Annotated[
    str | None, typer.Option("--recommend", metavar="FILE|URL", help="End by writing every user's top items there.")
]


def nightly(
    recipe: Recipe,
    model: options.Model,
    recommend: Recommend = None,
    table: options.ListTable = None,
    top: options.Top = options.DEFAULT_TOP,
    where: options.Where = None,
    items: options.CurrentItems = None,
    only: options.Only = None,
    exclude: options.Exclude = None,
    include_seen: options.IncludeSeen = False,
    exclude_seen: options.ExcludeSeen = False,
    max_per: options.MaxPer = None,
    bestsellers: options.Bestsellers = False,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
) -> None:
    """Do one run of a schedule now, as from cron: refresh, train, gate, promote and write the lists.

    Example: recmill nightly shop.toml --model hybrid --recommend top.parquet --no-prefect
    """
    lists = ListOptions(where, only, exclude, include_seen, exclude_seen, options.parse_caps(max_per), bestsellers)
    run = partial(
        building.nightly,
        recipe,
        model=model,
        recommend=recommend,
        table=table,
        top=top,
        items=items,
        **vars(lists),
        source=source,
        imdb=imdb,
        settings=options.parse_assignments(assignments, offline),
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
        dask=dask,
    )
    print_trained(run, as_json)


def schedule(
    recipe: Recipe,
    cron: Annotated[
        str, typer.Option("--cron", metavar="WHEN", help='When to run, in five fields such as "0 3 * * *".')
    ],
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Train this model too.")] = None,
    timezone: Annotated[str, typer.Option("--timezone", metavar="ZONE", help="The time zone of --cron.")] = "UTC",
    port: Annotated[
        int,
        typer.Option(
            "--port", metavar="N", min=0, max=65_535, help="The port of the local Prefect server, if one is started."
        ),
    ] = 4200,
    recommend: Recommend = None,
    table: options.ListTable = None,
    top: options.Top = options.DEFAULT_TOP,
    where: options.Where = None,
    items: options.CurrentItems = None,
    only: options.Only = None,
    exclude: options.Exclude = None,
    include_seen: options.IncludeSeen = False,
    exclude_seen: options.ExcludeSeen = False,
    max_per: options.MaxPer = None,
    bestsellers: options.Bestsellers = False,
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
    lists = ListOptions(where, only, exclude, include_seen, exclude_seen, options.parse_caps(max_per), bestsellers)
    building.schedule(
        recipe,
        cron=cron,
        model=model,
        timezone=timezone,
        port=port,
        recommend=recommend,
        table=table,
        top=top,
        items=items,
        **vars(lists),
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        dask=dask,
    )
