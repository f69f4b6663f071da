"""recmill recommend"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from flows.cli import options
from flows.cli.output import print_json, print_records
from flows.plan import training_errors
from flows.recommend import recommending
from flows.reference import dataset_of, find_model
from flows.request import STORE, checked_device, data_directory
from flows.run import carry_out
from pipeline.errors import RecmillError
from pipeline.progress import log


def recommend(
    reference: Annotated[str, typer.Argument(metavar="MODEL", help="RECIPE:MODEL for the latest, a key, or a folder.")],
    user: Annotated[str | None, typer.Option("--user", metavar="ID", help="The source's own id.")] = None,
    everyone: Annotated[bool, typer.Option("--all", metavar="", help="Write every user's to Parquet.")] = False,
    attributes: Annotated[
        list[str] | None, typer.Option("--attribute", metavar="FIELD=VALUE", help="Of a new user. May be repeated.")
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Of a new user. May be repeated.")
    ] = None,
    top: options.Top = options.DEFAULT_TOP,
    explain: Annotated[
        bool, typer.Option("--explain", metavar="", help="For gmcf, the attributes that match most.")
    ] = False,
    out: Annotated[str | None, typer.Option("--out", metavar="FILE", help="With --all, put a copy there.")] = None,
    dataset: options.DatasetOfModel = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
) -> None:
    """Show the top titles that a user has not seen, or write everyone's.

    Example: recmill recommend ml-1m-gmcf:gmcf --user 42 --explain

    Example: recmill recommend ml-1m-gmcf:hybrid --attribute age=18-24 --attribute gender=F
    """
    if (user is not None) + everyone + bool(attributes or tags) != 1:
        raise RecmillError("For whom?\nGive one of --user, --all, and a new user's --attribute or --tag.")
    if (out and not everyone) or (explain and user is None and not attributes):
        raise RecmillError(
            "These options do not go together.\nGive --out with --all, --explain with --user or --attribute."
        )
    directory, device = data_directory(data_dir), checked_device(device)
    folder = find_model(reference, directory)
    if everyone:
        target = Path(out).expanduser().absolute() if out else None
        result = carry_out(recommending(directory / STORE, folder, top, device, target), directory, not no_prefect)
        if as_json:
            print_json(result)
        else:
            print(result.path)
        return

    import torch

    from flows.explain import Explainer
    from pipeline.inspection.similarity import similar_users, tagged_items
    from recmodels.serving.model import Recommender

    given = [_attribute(text) for text in attributes or []]
    with training_errors():
        recommender = Recommender(folder, device)
        if user is not None:
            best = recommender.for_user(user, top)
        else:
            known = dataset_of(folder, directory, dataset)
            alike, first = similar_users(known, given, tags or []), tagged_items(known, tags or [])
            log.info("From the scores of the %d users who are most alike", len(alike))
            best = recommender.for_newcomer(torch.from_numpy(alike), torch.from_numpy(first), top)
        records: list[dict[str, Any]] = best.to_pylist()
        if explain:
            explainer = Explainer(recommender.model, dataset_of(folder, directory, dataset))
            nodes = explainer.new_user(given) if user is None else explainer.known_user(user)
            for record in records:
                record["matches"] = explainer.matches(nodes, record["item_id"])
    if as_json:
        print(json.dumps({"recommendations": records}))
        return
    for record in records if explain else []:
        record["matches"] = "; ".join("{user} & {item} ({match:.2f})".format(**pair) for pair in record["matches"])
    print_records(records)


def _attribute(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not equals:
        raise RecmillError(f"--attribute {text} has no value.\nWrite it as FIELD=VALUE, as in age=18-24.")
    return field, value
