"""recmill push and pull"""

from typing import Annotated

import typer

from flows.cli import options
from flows.plan import TRAIN
from flows.reference import KEY_START, find, name_of
from flows.request import STORE, data_directory
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import open_artifact
from pipeline.store.latest import move_latest, read_latest
from pipeline.store.location import ArtifactLocation

Address = Annotated[str, typer.Argument(metavar="FOLDER|s3://BUCKET/PREFIX", help="The shared place.")]


def push(
    reference: options.Reference, address: Address, model: options.LatestModel = None, data_dir: options.DataDir = None
) -> None:
    """Copy a dataset, or a model with its dataset, to a folder or to S3. A name's latest moves there too.

    Example: recmill push ml-1m-gmcf:gmcf s3://team/recmill
    """
    from pipeline.store.remote import RemoteStore

    directory, reference = data_directory(data_dir), options.with_model(reference, model)
    artifact, name, shelf = find(reference, directory, DATASET, TRAIN), name_of(reference), RemoteStore(address)
    dataset = open_artifact(directory / STORE / DATASET / artifact.manifest.get("dataset_key", artifact.key))
    for part in [artifact] if dataset in (None, artifact) else [dataset, artifact]:
        if part and not shelf.push(part):
            log.info("%s/%s: already there", part.manifest["stage"], part.key)
    if name and read_latest(directory / STORE, name):
        shelf.move_latest(name, artifact)
    print(f"{shelf.name.rstrip('/')}/{artifact.manifest['stage']}/{artifact.key}")


def pull(
    reference: Annotated[str, typer.Argument(metavar="RECIPE[:MODEL]|KEY", help="A name that was pushed, or a key.")],
    address: Address,
    model: options.LatestModel = None,
    data_dir: options.DataDir = None,
) -> None:
    """Copy a dataset, or a model with its dataset, into this store, and print its folder.

    Example: recmill pull ml-1m-gmcf s3://team/recmill
    """
    from pipeline.store.remote import RemoteStore

    root, reference = data_directory(data_dir) / STORE, options.with_model(reference, model)
    shelf, name = RemoteStore(address), name_of(reference)
    if name and (pointer := shelf.latest(name)):
        location = ArtifactLocation(root, pointer.stage, pointer.key)
    elif KEY_START.fullmatch(reference):
        name, location = None, ArtifactLocation(root, TRAIN if shelf.has(TRAIN, reference) else DATASET, reference)
    else:
        raise RecmillError(f"{shelf.name} has no latest of {reference}.\nPush it by that name, or give its whole key.")
    dataset = str(shelf.pull(location).manifest.get("dataset_key"))
    if KEY_START.fullmatch(dataset) and shelf.has(DATASET, dataset):
        shelf.pull(ArtifactLocation(root, DATASET, dataset))
    if name:
        move_latest(name, location)
    print(location.folder)
