"""recmill push and pull"""

from typing import Annotated

import typer

from flows.api.store import Store
from flows.cli import options

Address = Annotated[
    str, typer.Argument(metavar="FOLDER|s3://BUCKET/PREFIX", help="The folder or bucket that the team shares.")
]


def push(
    reference: options.Reference, address: Address, model: options.LatestModel = None, data_dir: options.DataDir = None
) -> None:
    """Copy a dataset, or a model with its dataset, to a folder or to S3. A name's latest moves there too.

    Example: recmill push ml-1m-gmcf:gmcf s3://team/recmill
    """
    print(Store(data_dir).push(options.with_model(reference, model), address))


def pull(
    reference: Annotated[str, typer.Argument(metavar="RECIPE[:MODEL]|KEY", help="A name that was pushed, or a key.")],
    address: Address,
    model: options.LatestModel = None,
    data_dir: options.DataDir = None,
) -> None:
    """Copy a dataset, or a model with its dataset, into this store, and print its folder.

    Example: recmill pull ml-1m-gmcf s3://team/recmill
    """
    print(Store(data_dir).pull(options.with_model(reference, model), address))
