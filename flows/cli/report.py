"""recmill report"""

from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from flows.request import data_directory
from pipeline.errors import RecmillError
from pipeline.store.atomic import write_atomically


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
    from flows.report.page import is_report, report_on

    file = Path(out).expanduser().absolute()
    if file.exists() and not is_report(file):
        raise RecmillError(f"{file} exists, and is not a report of recmill's.\nChoose another --out.")
    write_atomically(file, report_on(options.with_model(reference, model), data_directory(data_dir), dataset))
    print(file)
