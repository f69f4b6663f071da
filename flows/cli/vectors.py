"""recmill probe"""

from flows.api import vectors as api
from flows.cli import options
from flows.cli.output import print_json, print_rows, print_whether_synthetic
from flows.report.probe import probe_note, probe_table


def probe(
    recipe: options.RecipeOrDataset,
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
    """Compare a dataset's item vectors on cold items, and say which are worth their cost.

    Example: recmill probe ml-latest-small --set text.enabled=true
    """
    settings = options.parse_assignments(assignments, offline)
    result = api.probe(
        recipe,
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
        dask=dask,
    )
    if as_json:
        print_json(result)
        return
    print_whether_synthetic(result.dataset)
    print(probe_note(result))
    print_rows(probe_table(result))
    print(result.verdict)
