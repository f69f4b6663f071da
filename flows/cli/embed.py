"""recmill embed and similar"""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import new_folder, print_json, print_records
from flows.embed import embedding
from flows.reference import find
from flows.request import data_directory, make_request
from flows.run import carry_out
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET, EMBEDDINGS


def embed(
    file: Annotated[
        str, typer.Argument(metavar="TAGS_FILE", help="A table with a column tag, and perhaps item_id and user_id.")
    ],
    out: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="Copy it to this new or empty folder.")
    ] = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
) -> None:
    """Write the Word2vec and BERT tables for tags without ratings, and print their folder.

    Example: recmill embed tags.csv --set word2vec.vectors=train --out vectors
    """
    request = make_request(file, None, None, None, options.parse_assignments(assignments, offline), data_dir, device)
    work = embedding(request)
    with new_folder(out) if out else nullcontext((None, None)) as (draft, folder):
        result = carry_out(work, request.data_dir, not no_prefect, dask)
        if draft and folder:
            shutil.copytree(result.path, draft, dirs_exist_ok=True)
            result = replace(result, path=folder)
    if as_json:
        print_json(result)
    else:
        print(result.path)


def similar(
    reference: options.Reference,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Show the tags nearest to this one.")] = None,
    item: Annotated[
        str | None, typer.Option("--item", metavar="ID|TITLE", help="Show the items whose tags are nearest.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option("--embedding", metavar="bert|word2vec", help="Default: BERT, if it is there.")
    ] = None,
    top: options.Top = options.DEFAULT_TOP,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a tag's or an item's nearest neighbours, in a dataset or in what recmill embed wrote.

    Example: recmill similar ml-latest-small --tag "dark comedy"
    """
    from pipeline.inspection.similarity import similar_items, similar_tags

    if (tag is None) == (item is None):
        raise RecmillError("Whose neighbours?\nGive --tag or --item, and not both.")
    folder = find(reference, data_directory(data_dir), DATASET, EMBEDDINGS)
    found = (
        similar_tags(folder, tag, encoder, top) if tag is not None else similar_items(folder, item or "", encoder, top)
    )
    if as_json:
        print(json.dumps({"neighbours": found.to_dicts()}))
    else:
        print_records(found.to_dicts())
