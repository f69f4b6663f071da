"""recmill report"""

from typing import Annotated

import typer

from flows.api import report as api
from flows.cli import options


def report(
    reference: options.Reference,
    model: options.LatestModel = None,
    out: Annotated[str, typer.Option("--out", metavar="FILE", help="Where to write.")] = "report.html",
    dataset: options.DatasetOfModel = None,
    data_dir: options.DataDir = None,
) -> None:
    """Write one self-contained HTML page on a dataset, a model or a benchmark, and print its path.

    Example: recmill report ml-1m-gmcf:gmcf --out gmcf.html
    """
    print(api.report(options.with_model(reference, model), out=out, dataset=dataset, data_dir=data_dir))
