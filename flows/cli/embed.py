"""recmill embed and similar"""

from typing import Annotated

import typer

from flows.api import building
from flows.api import dataset as api
from flows.api.model import load_model
from flows.cli import options
from flows.cli.output import print_json, print_records


def embed(
    file: Annotated[
        str, typer.Argument(metavar="TAGS_FILE", help="A table with a column tag, and perhaps item_id and user_id.")
    ],
    out: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="Copy the tables to this new or empty folder.")
    ] = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
) -> None:
    """Embed a table of tags with Word2vec and BERT, and print the vectors' folder. It needs no interactions.

    Example: recmill embed tags.csv --set word2vec.vectors=train --out vectors
    """
    settings = options.parse_assignments(assignments, offline)
    result = building.embed(
        file, out=out, settings=settings, data_dir=data_dir, device=device, prefect=not no_prefect, dask=dask
    )
    if as_json:
        print_json(result)
    else:
        print(result.path)


def similar(
    reference: options.Reference,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Show the tags nearest to this one.")] = None,
    item: Annotated[
        str | None, typer.Option("--item", metavar="ID|TITLE", help="Show the items nearest to this one.")
    ] = None,
    text: Annotated[
        str | None, typer.Option("--text", metavar="TEXT", help="Show the items nearest to this text.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            "--embedding",
            metavar="ENCODER",
            help="Compare by this encoder's vectors. Default: the first of text, own, tfidf, bert and word2vec.",
        ),
    ] = None,
    top: options.Top = options.DEFAULT_TOP,
    dataset: options.DatasetOfModel = None,
    text_model: options.TextModel = None,
    trust_code: options.TrustCode = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the nearest neighbours of a tag, an item or a text, in a dataset, a model or what recmill embed wrote.

    Example: recmill similar ml-latest-small --tag "dark comedy"

    Example: recmill similar shop:hybrid --text "a warm winter coat"
    """
    if dataset and tag is not None:
        reference = dataset
    if (dataset or trust_code) and tag is None:
        model = load_model(reference, data_dir=data_dir, dataset=dataset, text_model=text_model, trust_code=trust_code)
        found = model.similar(item=item, text=text, encoder=encoder, top=top)
    else:
        found = api.similar(
            reference, tag=tag, item=item, text=text, encoder=encoder, top=top, text_model=text_model, data_dir=data_dir
        )
    neighbours = found.to_dicts()
    if as_json:
        print_json({"neighbours": neighbours})
    else:
        print_records(neighbours)
