"""The command's entry point."""

import io
import logging
import os
import sys
from pathlib import Path

import typer

from stratagem.cli import (
    compare,
    data,
    evaluate,
    export,
    grade,
    grid,
    library,
    report,
    run,
    serve,
    solve,
)
from stratagem.cli.output import printable
from stratagem.core.errors import StratagemError
from stratagem.core.launch import is_follower

app = typer.Typer(
    help="Teach a language model to choose a strategy before it works out the steps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run)
app.command("recipes")(run.recipes)
app.command("data")(data.command)
app.command("grade")(grade.command)
app.add_typer(library.app, name="library")
app.command("eval")(evaluate.command)
app.command("solve")(solve.command)
app.command("compare")(compare.command)
app.command("grid")(grid.command)
app.command("report")(report.command)
app.command("export")(export.command)
app.command("serve")(serve.command)


class _Notice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a live progress bar replaces sys.stderr.
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("stratagem")
    logger.handlers = [_Notice()]
    logger.setLevel(logging.INFO)
    if is_follower():
        logger.setLevel(logging.ERROR)
        sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    try:
        app(prog_name="stratagem")
    except StratagemError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        print(
            f"error: {error.strerror or error}{place}. Check the path, its permissions and the "
            "free disk space, then run the command again.",
            file=sys.stderr,
        )
        sys.exit(2)
