"""recmill train"""

from flows.cli import options
from flows.cli.output import print_dry_run, print_json, print_trained
from flows.prepare import run
from flows.request import make_request
from flows.result import Trained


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
    request = make_request(recipe, model, source, imdb, settings, data_dir, device)
    if dry_run:
        print_dry_run(request, as_json)
        return
    result = run(request, not no_prefect, dask)
    assert isinstance(result, Trained)
    if as_json:
        print_json(result)
    else:
        print_trained(result, model)
