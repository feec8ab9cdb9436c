"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[str, typer.Option(help="A hub id, a model or run folder, or an endpoint's URL.")]
Data = Annotated[
    list[str], typer.Option(metavar="SOURCE", help="A file, benchmark or hub id. May be repeated.")
]
MaxTokens = Annotated[int | None, typer.Option(help="The cap on each rollout's reasoning.")]
STRATEGY_NAMES = (
    "greedy, sample, self-consistency, tree-of-thoughts, forest-of-thought, plan-judge, "
    "plan-cluster, plan-merge, plan-vote, plan-random, plan-prompt, plan-revise, plan-score, "
    "adaptive, templates"
)
Strategy = Annotated[str | None, typer.Option(help=f"One of: {STRATEGY_NAMES}.")]
Budget = Annotated[int | None, typer.Option(help="How many chains, plans or templates are drawn.")]
LibraryFile = Annotated[Path | None, typer.Option(metavar="FILE", help="For templates.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
