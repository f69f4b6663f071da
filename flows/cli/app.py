"""The recmill command."""

import logging
import sys
from collections.abc import Callable

import typer

from flows.cli.audit import audit
from flows.cli.benchmark import benchmark
from flows.cli.init import init
from flows.cli.looking import diff, ls, path, show
from flows.cli.prepare import prepare
from flows.cli.schedule import schedule
from flows.cli.sharing import pull, push
from flows.cli.train import train
from flows.cli.tune import tune
from flows.cli.upkeep import gc, pin, verify
from flows.run import file_errors
from pipeline.errors import RecmillError
from pipeline.progress import log

USER_MISTAKE, INTERRUPTED = 2, 130

app = typer.Typer(
    help="Raw recommender data to cached Parquet datasets with tag embeddings, and models trained on them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Build": [prepare, train, tune, benchmark, init, audit, schedule],
    "The store": [path, ls, show, diff, verify, pin, gc, push, pull],
}
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main() -> None:
    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with file_errors():
            app(prog_name="recmill")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Interrupted. What was finished is kept, and the same command carries on.", file=sys.stderr)
        raise
    except RecmillError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(USER_MISTAKE)


if __name__ == "__main__":
    main()
