"""recmill recommend"""

from typing import Annotated, Any

import typer

from flows.api import building
from flows.api.model import load_model
from flows.cli import options
from flows.cli.output import print_json, print_records
from flows.runtime.model_age import age_fields, describe_age
from pipeline.errors import RecmillError


def recommend(
    reference: options.ModelReference,
    model: options.LatestModel = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="ID", help="Recommend to the user who has this id in the source.")
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option("--history", metavar="ITEM", help="An item of a visitor. Repeat it for each, oldest first."),
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", metavar="", help="Write every user's list.")] = False,
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", metavar="FIELD=VALUE", help="An attribute of a new user. May be repeated."),
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="A tag that a new user likes. May be repeated.")
    ] = None,
    text: Annotated[str, typer.Option("--text", metavar="TEXT", help="What a new user wants, in free text.")] = "",
    new_items: Annotated[
        str | None, typer.Option("--new-items", metavar="FILE", help="Add this table's items, without training again.")
    ] = None,
    top: options.Top = options.DEFAULT_TOP,
    where: options.Where = None,
    items: options.CurrentItems = None,
    only: options.Only = None,
    exclude: options.Exclude = None,
    include_seen: options.IncludeSeen = False,
    exclude_seen: options.ExcludeSeen = False,
    max_per: options.MaxPer = None,
    bestsellers: options.Bestsellers = False,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", metavar="", help="Add the items of the history that contributed most; for gmcf, attributes."
        ),
    ] = False,
    out: Annotated[
        str | None,
        typer.Option(
            "--out", metavar="FILE|URL", help="Where --all writes: .parquet, .csv, .jsonl, .db or postgresql://."
        ),
    ] = None,
    table: options.ListTable = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            "--dataset", metavar="RECIPE|FOLDER", help="Serve a later dataset's users and histories, without training."
        ),
    ] = None,
    text_model: options.TextModel = None,
    trust_code: options.TrustCode = False,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
) -> None:
    """Show the top titles that a user has not seen, or write everyone's.

    Example: recmill recommend ml-1m-gmcf:hybrid --user 42 --explain

    Example: recmill recommend shop:hybrid --history 17 --history 204 --where "in_stock and price < 50"

    Example: recmill recommend shop:hybrid --all --dataset shop --items stock.csv --where in_stock --out top.csv

    Example: recmill recommend ml-1m-gmcf:hybrid --attribute age=18-24 --attribute gender=F

    Example: recmill recommend shop:hybrid --text "warm winter clothes" --new-items arrivals.csv
    """
    if sum([user is not None, bool(history), everyone, bool(attributes or tags or text)]) != 1:
        raise RecmillError(
            "It is not clear whom to recommend to.\n"
            "Give one of --user, --history, --all, and a new user's --attribute, --tag or --text."
        )
    if ((out or table) and not everyone) or (explain and user is None and not history and not attributes):
        raise RecmillError(
            "These options do not go together.\nGive --out with --all, --explain with --user, --history or --attribute."
        )
    reference = options.with_model(reference, model)
    filters: dict[str, Any] = {"where": where, "only": only, "exclude": exclude, "max_per": options.parse_caps(max_per)}
    of_users: dict[str, Any] = {"include_seen": include_seen, "exclude_seen": exclude_seen, "bestsellers": bestsellers}
    if everyone:
        result = building.recommend_all(
            reference,
            top=top,
            out=out,
            table=table,
            **filters,
            **of_users,
            items=items,
            new_items=new_items,
            dataset=dataset,
            text_model=text_model,
            trust_code=trust_code,
            data_dir=data_dir,
            device=device,
            prefect=not no_prefect,
        )
        if as_json:
            print_json(result)
        else:
            print(result.path)
        return

    given = _parse_attributes(attributes or [])
    loaded = load_model(
        reference, data_dir=data_dir, device=device, dataset=dataset, text_model=text_model, trust_code=trust_code
    )
    if new_items is not None:
        loaded.add_items(new_items)
    if items is not None:
        loaded.update_items(items)
    if user is not None:
        listed = loaded.recommend(user, top=top, explain=explain, **filters, **of_users)
    elif history:
        listed = loaded.recommend_for_history(history, top=top, explain=explain, **filters, **of_users)
    else:
        listed = loaded.recommend_new_user(
            attributes=given, tags=tags or (), text=text, top=top, explain=explain, **filters
        )
    records = listed.to_dicts()
    if as_json:
        print_json({"recommendations": records, **age_fields(loaded.newest_event)})
        return
    for record in records:
        if "matches" in record:
            record["matches"] = "; ".join("{user} & {item} ({match:.2f})".format(**pair) for pair in record["matches"])
        if "reasons" in record:
            record["reasons"] = "; ".join(
                f"{item['title'] or item['item_id']} ({item['contribution']:.2g})" for item in record["reasons"]
            )
    print_records(records)
    if loaded.newest_event:
        print(describe_age(loaded.newest_event))


def _parse_attributes(texts: list[str]) -> dict[str, list[str]]:
    attributes: dict[str, list[str]] = {}
    for text in texts:
        field, equals, value = text.partition("=")
        if not equals:
            raise RecmillError(f"--attribute {text} has no value.\nWrite it as FIELD=VALUE, as in age=18-24.")
        attributes.setdefault(field, []).append(value)
    return attributes
