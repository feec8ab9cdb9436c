"""`stratagem library`."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.options import Assignments, Data, MaxTokens, Model
from stratagem.cli.output import print_table, say

app = typer.Typer(help="Work on a template library.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, typer.Argument(help="A library file, or a run folder.")]


@app.command()
def build(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The library to write.")] = Path(
        "library.toml"
    ),
    limit: Annotated[int | None, typer.Option(help="How many problems to search.")] = None,
    max_tokens: MaxTokens = None,
    assignments: Assignments = None,
) -> None:
    """Search for templates that solve the problems. The same command again resumes."""
    from stratagem.runs.library import build_library
    from stratagem.runs.overrides import parse_assignments

    named = {"seeds": limit, "prompt.max_tokens": max_tokens}
    build_library(model, data, out, named, parse_assignments(assignments or ()))
    show(out)


@app.command()
def show(file: File) -> None:
    """Print a library's actions and templates."""
    from stratagem.methods.templates.library import Library

    library = Library.load(file)
    search = library.search
    solved = f"; the search solved {search.solved} of {search.seeds} problems" if search else ""
    say(f"{file}: {len(library.templates)} templates, {library.pcc} PCC{solved}.\n")
    print_table(
        ["action", "prompt", "tokens"],
        ([name, repr(a.prompt), a.max_tokens] for name, a in library.actions.items()),
    )
    say()
    print_table(
        ["template", "PCC", "support", "reward"],
        (
            [t.name, f"{t.pcc:.1f}", t.support, "" if t.reward is None else f"{t.reward:.2f}"]
            for t in library.templates
        ),
    )


@app.command()
def check(file: File) -> None:
    """Check a library after an edit."""
    from stratagem.methods.templates.library import Library

    library = Library.load(file)
    say(f"{file} is valid: {len(library.actions)} actions, {len(library.templates)} templates.")
