"""`stratagem library`: builds, shows, checks, updates and merges template libraries."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.options import Assignments, Data, MaxTokens, Model
from stratagem.cli.output import print_table, say

app = typer.Typer(help="Work on a template library.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, typer.Argument(help="A library file, a run folder, or `starter`.")]
Out = Annotated[
    Path, typer.Option(metavar="FILE", help="The library to write. Name an input to change it.")
]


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

    overrides = parse_assignments(assignments or ())
    show(build_library(model, data, out, limit=limit, max_tokens=max_tokens, overrides=overrides))


@app.command()
def show(file: File) -> None:
    """Print a library's actions and templates, with their records."""
    from stratagem.methods.templaterl.library_file import load_library

    library = load_library(file)
    search, shares = library.search, library.action_shares()
    solved = f"; the search solved {search.solved} of {search.seeds} problems" if search else ""
    say(f"{file}: {len(library.templates)} templates, {library.pcc} PCC{solved}.\n")
    print_table(
        ["action", "prompt", "tokens", "share"],
        ([n, repr(a.prompt), a.max_tokens, f"{shares[n]:.0%}"] for n, a in library.actions.items()),
    )
    say()
    print_table(
        ["template", "origin", "PCC", "support", "reward", "uses", "successes"],
        (
            [
                t.name + " (pinned)" * t.pinned + " (disabled)" * t.disabled,
                *(t.origin, f"{t.pcc:.1f}", t.support),
                "" if t.reward is None else f"{t.reward:.2f}",
                t.uses,
                f"{t.successes} ({t.successes / t.uses:.0%})" if t.uses else "",
            ]
            for t in library.templates
        ),
    )
    gains = [
        [t.name, kind, g.problems, f"{g.unguided:.0%}", f"{g.guided:.0%}", f"{g.size * 100:+.0f}"]
        for t in library.templates
        for kind, g in t.gains.items()
    ]
    if gains:
        say("\nOn problems that the search did not see:\n")
        print_table(["template", "kind", "problems", "unguided", "guided", "gain"], gains)


@app.command()
def check(file: File) -> None:
    """Check a library after an edit."""
    from stratagem.methods.templaterl.library_file import load_library

    library = load_library(file)
    say(f"{file} is valid: {len(library.actions)} actions, {len(library.templates)} templates.")


@app.command()
def update(
    data: Data,
    out: Out,
    file: Annotated[
        Path | None, typer.Argument(help="The library to extend; without one, a new one.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Mine by this model, not by keywords.")] = None,
    assignments: Assignments = None,
) -> None:
    """Mine templates from plans or worked solutions, without a search."""
    from stratagem.runs.library import update_library
    from stratagem.runs.overrides import parse_assignments

    mined, new = update_library(file, data, out, model, parse_assignments(assignments or ()))
    say(f"Mined {mined} solutions, and found {new} new templates.\n")
    show(out)


@app.command()
def merge(first: File, second: File, out: Out) -> None:
    """Join two libraries."""
    from stratagem.methods.templaterl.library_file import merge_libraries

    for old, new in merge_libraries(first, second, out).items():
        say(f"The two mean different things by {old}, so the second's is now {new}.")
    show(out)
