"""`stratagem report`: writes the HTML report."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.output import say


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs or evaluations, finished or not.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default report.html in DIR; for several, here."),
    ] = None,
) -> None:
    """Write one HTML page that needs no network. Several runs are overlaid."""
    from stratagem.report import write_report

    out = out or (Path() if folders[1:] else folders[0]) / "report.html"
    say(f"The report is {write_report(folders, out)}.")
