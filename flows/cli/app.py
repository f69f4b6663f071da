"""The recmill command."""

import atexit
import io
import sys
import traceback
from collections.abc import Callable
from gc import freeze, set_threshold
from importlib.metadata import version
from types import TracebackType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from flows.cli.audit import audit
from flows.cli.benchmark import benchmark
from flows.cli.catalog import models, recipes
from flows.cli.demo import demo
from flows.cli.embed import embed, similar
from flows.cli.evaluate import evaluate
from flows.cli.export import export
from flows.cli.forget import forget
from flows.cli.history import history, rollback
from flows.cli.init import init
from flows.cli.inspect import diff, ls, path, show
from flows.cli.maintenance import gc, pin, verify
from flows.cli.prepare import prepare
from flows.cli.recommend import recommend
from flows.cli.report import report
from flows.cli.schedule import nightly, schedule
from flows.cli.sharing import pull, push
from flows.cli.train import train
from flows.cli.tune import tune
from flows.cli.vectors import probe, tune_vectors
from flows.runtime.errors import user_errors
from flows.runtime.terminal import escape_lines, logging_to_stderr
from pipeline.errors import RecmillError
from recmodels.spec import is_users_module

USER_MISTAKE, INTERRUPTED = 2, 130


class _PlainHelpOption:
    """Lists --help as a flag. typer would show it with the type <bool>, as if it took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class _Group(_PlainHelpOption, TyperGroup):
    pass


class _Command(_PlainHelpOption, TyperCommand):
    pass


app = typer.Typer(
    cls=_Group,
    help="Turn a log of events or ratings into measured recommendations, and keep them fresh every night.",
    epilog="To see it work: recmill demo. To begin with your own data: recmill init FILE_OR_FOLDER.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Get started": [demo, init, recipes, models],
    "Prepare a dataset": [prepare, audit, export],
    "Train and compare models": [train, evaluate, tune, benchmark, report],
    "Recommend": [recommend, similar],
    "Run every night": [nightly, schedule, history, rollback, forget],
    "Embed tags and text": [embed, probe, tune_vectors],
    "Manage the store": [ls, path, show, diff, verify, pin, gc, push, pull],
}
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=panel)(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"recmill {version('recmill')}")
        raise typer.Exit


@app.callback()
def _global_options(
    show_version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declare the options that come before a command."""


def main() -> None:
    """Run the command, and turn a user's mistake into a short message and status 2."""
    # Importing torch makes a great many objects that are never freed. Searching them for cycles, during the import and
    # again at the exit, would take a quarter of a short command's time.
    set_threshold(20_000)
    atexit.register(freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A title that the terminal cannot show must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with logging_to_stderr(), user_errors():
            app(prog_name="recmill")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Interrupted. What was finished is kept, and the same command carries on.", file=sys.stderr)
        raise
    except RecmillError as error:
        print(f"Error: {escape_lines(str(error))}", file=sys.stderr)
        sys.exit(USER_MISTAKE)
    except Exception as error:
        if not (own_frames := _from_users_own_code(error.__traceback__)):
            raise
        traceback.print_exception(type(error), error, own_frames, chain=False)
        sys.exit(1)


def _from_users_own_code(frames: TracebackType | None) -> TracebackType | None:
    """Return the part of a traceback that begins in a user's own model, which is all that helps to mend that."""
    while frames:
        module = frames.tb_frame.f_globals.get("__name__", "")
        if module != "__main__" and is_users_module(module):
            break
        frames = frames.tb_next
    return frames


if __name__ == "__main__":
    main()
