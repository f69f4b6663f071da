"""The options that the subcommands share."""

from typing import Annotated

import typer

from pipeline.errors import RecmillError
from recmodels.registry import MODELS

RecipeOrDataset = Annotated[
    str, typer.Argument(metavar="RECIPE|DATASET_FOLDER", help="A built-in recipe, a TOML file or a dataset.")
]
Model = Annotated[
    str,
    typer.Option("--model", metavar="NAME", help=f"The model: package.module:Class, or one of {', '.join(MODELS)}."),
]
Source = Annotated[
    str | None,
    typer.Option(
        "--source",
        metavar="PATH",
        help="A release or your own tables: a zip, folder, file, URL, database or s3:// address.",
    ),
]
Imdb = Annotated[
    str | None, typer.Option("--imdb", metavar="PATH", help="A folder of IMDb's TSV files, or a cinemagoer database.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]
DataDir = Annotated[
    str | None,
    typer.Option(
        "--data-dir", metavar="DIR", help="Where downloads and the store lie. Default: $RECMILL_DATA_DIR, then ./data."
    ),
]
Device = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda", help="Where the encoders and the models run.")
]
AsJson = Annotated[bool, typer.Option("--json", metavar="", help="Print the result as one JSON object.")]
NoPrefect = Annotated[
    bool, typer.Option("--no-prefect", metavar="", help="Run the stages in this process, one after another.")
]
Offline = Annotated[
    bool, typer.Option("--offline", metavar="", help="Download nothing, and ask no source for changes.")
]
Dask = Annotated[
    str | None, typer.Option("--dask", metavar="ADDRESS|local", help="Spread the work over a Dask cluster.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", metavar="", help="Only say what would be done, and why.")]
LatestModel = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="Use the recipe's latest model of this name, as RECIPE:NAME does."),
]
DEFAULT_TOP = 10
Top = Annotated[int, typer.Option("--top", "-k", metavar="K", min=1, max=1_000_000, help="How many items to list.")]
ListTable = Annotated[
    str | None,
    typer.Option("--table", metavar="NAME", help="The database's table for the lists. Default: recommendations."),
]
Where = Annotated[
    str | None,
    typer.Option("--where", metavar="SQL", help='List only the items that meet it, as in "in_stock and price < 50".'),
]
CurrentItems = Annotated[
    str | None,
    typer.Option("--items", metavar="FILE", help="Take stock and prices from this table, and list only its items."),
]
Only = Annotated[
    str | None, typer.Option("--only", metavar="FILE", help="List only the items in this table's column item_id.")
]
Exclude = Annotated[
    str | None, typer.Option("--exclude", metavar="FILE", help="List none of the items in this table's column item_id.")
]
IncludeSeen = Annotated[bool, typer.Option("--include-seen", metavar="", help="Let a user's own items be listed.")]
ExcludeSeen = Annotated[
    bool,
    typer.Option("--exclude-seen", metavar="", help="Leave out a user's own items even under events.repeats=true."),
]
MaxPer = Annotated[
    list[str] | None,
    typer.Option("--max-per", metavar="COLUMN=N", help="List at most N items with each value, as in category=2."),
]
Bestsellers = Annotated[
    bool,
    typer.Option("--bestsellers", metavar="", help="Give an unknown user the recent bestsellers, marked as such."),
]
DatasetOfModel = Annotated[
    str | None, typer.Option("--dataset", metavar="FOLDER", help="The model's dataset, if it is not in the store.")
]
TextModel = Annotated[
    str | None,
    typer.Option(
        "--text-model", metavar="FOLDER", help="The folder that was the dataset's text.model, if it has moved."
    ),
]
ModelReference = Annotated[
    str, typer.Argument(metavar="MODEL", help="RECIPE:MODEL for the latest, a key, or a folder.")
]
TrustCode = Annotated[
    bool,
    typer.Option("--trust-code", metavar="", help="Import the class, or unpickle the module, that the model names."),
]
Reference = Annotated[
    str,
    typer.Argument(metavar="RECIPE[:MODEL]|KEY|FOLDER", help="A recipe's latest, a key from recmill ls, or a folder."),
]


def with_model(reference: str, model: str | None) -> str:
    """Join a recipe's name and the option --model into RECIPE:MODEL."""
    return f"{reference}:{model}" if model else reference


def parse_assignments(assignments: list[str] | None, offline: bool = False) -> dict[str, str]:
    """Turn the options --set and --offline into settings by dotted key."""
    settings = {"download.offline": "true"} if offline else {}
    for assignment in assignments or []:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise RecmillError(f"--set {assignment} has no value.\nWrite it as KEY=VALUE, as in --set seed=1.")
        # Quotes are needed in a recipe file, so people type them here too.
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        settings[key] = value[1:-1] if is_quoted else value
    return settings


def parse_caps(texts: list[str] | None) -> dict[str, int]:
    """Turn the values of --max-per into the argument max_per."""
    caps = {}
    for text in texts or []:
        column, _, limit = (part.strip() for part in text.rpartition("="))
        if not (column and limit.isdecimal()):
            raise RecmillError(f"--max-per cannot be {text!r}.\nWrite it as COLUMN=N, as in category=2.")
        caps[column] = int(limit)
    return caps
