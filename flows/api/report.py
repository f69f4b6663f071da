"""Writing the HTML report."""

import os
from pathlib import Path

from flows.runtime.errors import public
from flows.runtime.request import StrPath, data_directory
from pipeline.errors import RecmillError
from pipeline.store.atomic import write_atomically
from pipeline.store.copies import record_copy


@public
def report(
    subject: StrPath,
    *,
    out: StrPath = "report.html",
    dataset: StrPath | None = None,
    data_dir: StrPath | None = None,
) -> Path:
    """Write one self-contained HTML page on a dataset, a model or a benchmark, and return its path.

    Args:
        subject: A result of `prepare`, `train` or `benchmark`, or its folder, key or name.
        out: The file to write. Only an earlier report is overwritten.
        dataset: A model's dataset, if that is not in the store.
        data_dir: The data directory, as in `prepare`.

    Example:
        >>> recmill.report(recmill.prepare("shop/recipe.toml"), out="shop.html").name
        'shop.html'
    """
    from flows.report.page import is_report, render_report

    file = Path(out).expanduser().absolute()
    if file.exists() and not is_report(file):
        raise RecmillError(f"{file} exists, and is not a report of recmill's.\nChoose another --out.")
    given_dataset = os.fspath(dataset) if dataset else None
    html, folder = render_report(os.fspath(subject), data_directory(data_dir), given_dataset)
    record_copy(folder, "a report", file)
    write_atomically(file, html)
    return file
