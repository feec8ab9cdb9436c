"""`stratagem eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from stratagem.cli.options import Assignments, Data, Json, MaxTokens, Model
from stratagem.cli.output import print_json, print_table, say


def command(
    model: Model,
    data: Data,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="greedy, sample, self-consistency or templates; several with commas."),
    ] = None,
    budget: Annotated[
        list[str] | None, typer.Option(metavar="4,8", help="How many rollouts vote.")
    ] = None,
    samples: Annotated[int | None, typer.Option(help="Attempts at each problem.")] = None,
    max_tokens: MaxTokens = None,
    limit: Annotated[int | None, typer.Option(help="Only the first problems.")] = None,
    library: Annotated[Path | None, typer.Option(metavar="FILE", help="For templates.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep every sample here, and resume.")
    ] = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Measure accuracy, with its interval and its tokens."""
    from stratagem.runs.overrides import parse_assignments
    from stratagem.runs.standalone import evaluate

    results = evaluate(
        model,
        data,
        strategy=_items(strategy),
        budget=_items(budget),
        samples=samples,
        max_tokens=max_tokens,
        limit=limit,
        library=library,
        out=out,
        overrides=parse_assignments(assignments or ()),
    )
    if json:
        for result in results:
            print_json(result)
    else:
        _print_results(results)


def accuracy_cells(result: Mapping[str, Any]) -> list[str]:
    low, high = result["ci95"]
    tokens = result["tokens_per_problem"]
    return [f"{result['accuracy']:.1%}", f"{low:.1%} to {high:.1%}", f"{tokens:.0f}"]


def _items(values: Sequence[str] | None) -> Any:
    return [item.strip() for value in values for item in value.split(",")] if values else None


def _print_results(results: Sequence[Mapping[str, Any]]) -> None:
    named = ["data", "strategy", "budget", "problems"]
    rates = ["truncated", "no_answer", "timeouts"]
    print_table(
        [*named, "accuracy", "95% interval", "tokens", *(r.replace("_", " ") for r in rates)],
        (
            [*(each[n] for n in named), *accuracy_cells(each), *(f"{each[r]:.1%}" for r in rates)]
            for each in results
        ),
    )
    say()
    for each in results:
        passes = "".join(f", pass@{k} {value:.1%}" for k, value in each["pass_at"].items())
        several = f"{passes}, majority {each['majority_accuracy']:.1%}" * (each["samples"] > 1)
        endings = ", ".join(f"{name} {share:.0%}" for name, share in each["endings"].items())
        say(
            f"{each['data']}, {each['strategy']} x{each['budget']}: samples {each['samples']}"
            f"{several}; temperature {each['temperature']}, top-p {each['top_p']}, "
            f"seed {each['seed']}, cap {each['max_tokens']}; ended by {endings}."
        )
