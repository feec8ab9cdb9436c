"""The command's entry point."""

import gc
import io
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stratagem.cli import (
    check,
    compare,
    data,
    diagnose,
    evaluate,
    export,
    grade,
    grid,
    library,
    report,
    run,
    serve,
    solve,
    teach,
)
from stratagem.cli.output import printable
from stratagem.core.errors import StratagemError
from stratagem.core.files import TOO_DEEP
from stratagem.core.launch import is_first_to_report, is_follower, launched_ranks
from stratagem.core.version import installed_version

app = typer.Typer(
    help="Teach a language model to choose a strategy before it works out the steps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("teach")(teach.command)
app.command("run")(run.run)
app.command("recipes")(run.recipes)
app.command("data")(data.command)
app.command("grade")(grade.command)
app.command("diagnose")(diagnose.command)
app.add_typer(library.app, name="library")
app.command("eval")(evaluate.command)
app.command("solve")(solve.command)
app.command("compare")(compare.command)
app.command("grid")(grid.command)
app.command("report")(report.command)
app.command("export")(export.command)
app.command("serve")(serve.command)
app.command("check")(check.check)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stratagem {installed_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


class _Notice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a live progress bar replaces sys.stderr.
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    # At the default of 700, collections take a sixth of the time of importing transformers.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("stratagem")
    logger.handlers = [_Notice()]
    logger.setLevel(logging.INFO)
    if is_follower():
        logger.setLevel(logging.ERROR)
        sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    try:
        # On its own, typer would print a mistake in the flags on every rank.
        sys.exit(app(prog_name="stratagem", standalone_mode=launched_ranks() < 2))
    except StratagemError as error:
        _fail(str(error))
    except RecursionError:
        _fail(TOO_DEEP)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        _fail(
            f"{error.strerror or error}{place}. Check the path, its permissions and the free disk "
            "space, then run the command again."
        )
    except Exception as error:
        # typer's releases export no common class for a mistake in the flags.
        if not hasattr(error, "format_message"):
            raise
        _fail(error.format_message())


def _fail(message: str) -> NoReturn:
    if is_first_to_report(message):
        print(f"error: {printable(message)}", file=sys.stderr, flush=True)
    sys.exit(2)
