"""`stratagem teach`: one command from a task to a better model."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.options import Assignments, Data
from stratagem.cli.run import print_outcome


def command(
    model: Annotated[str, typer.Option(help="A hub id, or a model or run folder.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")],
    test: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE", help="Test problems; held out of --data by default. May be repeated."
        ),
    ] = None,
    examples: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A few problems with worked solutions.")
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="M", help="A stronger model or an endpoint.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The budget of sampled tokens.")
    ] = None,
    templates: Annotated[
        bool, typer.Option("--templates", help="Search a template library, and race it too.")
    ] = False,
    plans: Annotated[
        bool, typer.Option("--plans", help="Go on to teach plans, on as many tokens again.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """Improve a model on your task. The same command again resumes."""
    from stratagem.runs.overrides import parse_assignments

    overrides = parse_assignments(assignments or ())

    from stratagem.runs.teach import teach

    summary = teach(
        model,
        data,
        out,
        test=test or None,
        examples=examples,
        teacher=teacher,
        tokens=tokens,
        templates=templates,
        plans=plans,
        overrides=overrides,
    )
    print_outcome(out, summary)
