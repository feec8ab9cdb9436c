"""Options that several commands share."""

from typing import Annotated

import typer

Model = Annotated[str, typer.Option(help="A hub id, a model folder or a run folder.")]
Data = Annotated[
    list[str], typer.Option(metavar="SOURCE", help="A file, benchmark or hub id. May be repeated.")
]
MaxTokens = Annotated[int | None, typer.Option(help="The cap on each rollout's reasoning.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
