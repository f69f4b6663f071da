"""recmill train"""

from functools import partial

from flows.api import building
from flows.cli import options
from flows.cli.output import print_dry_run, print_trained, suggest_next_commands


def train(
    recipe: options.RecipeOrDataset,
    model: options.Model,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
    dry_run: options.DryRun = False,
) -> None:
    """Train a model, preparing whatever is missing, and print its metrics beside popularity's.

    Example: recmill train ml-20m-tags --model tag-mlp --set train.embedding=word2vec
    """
    settings = options.parse_assignments(assignments, offline)
    if dry_run:
        print_dry_run(
            building.dry_run(
                recipe, model=model, source=source, imdb=imdb, settings=settings, data_dir=data_dir, device=device
            ),
            as_json,
        )
        return
    run = partial(
        building.train,
        recipe,
        model=model,
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
        dask=dask,
    )
    trained = print_trained(run, as_json)
    if not as_json:
        suggest_next_commands(trained, data_dir)
