"""recmill demo"""

from typing import TYPE_CHECKING, Annotated

import typer

from flows.api import building
from flows.api.dataset import open_dataset
from flows.api.model import load_model
from flows.api.report import report
from flows.cli import options
from flows.cli.output import print_metrics, print_records, suggest_next_commands

if TYPE_CHECKING:
    import polars as pl

USER, TOP = "1", 5
NEW_FILM = {
    "item_id": "new",
    "title": "Robots of Saturn, The (2019)",
    "genres": "Sci-Fi",
    "director": "Synthetic Person 1",
    "cast": "Synthetic Person 5|Synthetic Person 6",
    "tags": "robots|space|distant future",
}


def demo(
    out: Annotated[str, typer.Option("--out", metavar="FILE", help="Where the report is written.")] = "report.html",
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    no_prefect: options.NoPrefect = False,
) -> None:
    """Run the whole job on made-up films, and show a user's list, a list for a new film, and a report.

    It downloads only BERT (440 MB), and nothing with --set bert.enabled=false.

    Example: recmill demo
    """
    settings = {"task": "ranking"} | options.parse_assignments(assignments)
    trained = building.train(
        "demo", model="hybrid", settings=settings, data_dir=data_dir, device=device, prefect=not no_prefect
    )
    model = load_model(trained, data_dir=data_dir, device=device)
    genres = open_dataset(trained.dataset).polars("item_columns").select("item_id", "genres")

    def show(heading: str, films: "pl.DataFrame") -> None:
        print(heading)
        print_records(films.join(genres, on="item_id", maintain_order="left").select("title", "genres").to_dicts())

    print_metrics(trained, trained.path)
    show(f"\nThe top {TOP} for user {USER}:", model.recommend(USER, top=TOP))
    model.add_items([NEW_FILM])
    show(
        f"A new film that nobody has watched, {NEW_FILM['title']}, is added without training again.\n"
        "A visitor who watches it gets:",
        model.recommend_for_history([NEW_FILM["item_id"]], top=TOP),
    )
    print(f"Report:  {report(trained, out=out, data_dir=data_dir)}")
    suggest_next_commands(trained, data_dir)
