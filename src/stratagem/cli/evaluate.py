"""`stratagem eval`: measures a model's accuracy and tokens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from stratagem.cli.options import (
    STRATEGY_NAMES,
    Assignments,
    Data,
    Json,
    LibraryFile,
    MaxTokens,
    Model,
)
from stratagem.cli.output import print_json, print_table, prints_aside, say

KINDS_SHOWN = 20


def command(
    model: Model,
    data: Data,
    strategy: Annotated[
        list[str] | None,
        typer.Option(help=f"One or more, with commas: {STRATEGY_NAMES}."),
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="4,8", help="How many chains, plans or templates are drawn."),
    ] = None,
    samples: Annotated[int | None, typer.Option(help="Attempts at each problem.")] = None,
    max_tokens: MaxTokens = None,
    limit: Annotated[int | None, typer.Option(help="Only the first problems.")] = None,
    library: LibraryFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep every sample here, and resume.")
    ] = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Measure accuracy, with its interval and its tokens."""
    from stratagem.runs.overrides import parse_assignments
    from stratagem.runs.solver import evaluate

    with prints_aside():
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
    from stratagem.evaluation.overlap import describe_overlap
    from stratagem.evaluation.replies import remarks

    sources = list(dict.fromkeys(each["data"] for each in results))
    for data in sources:
        rows = sorted(
            (r for r in results if r["data"] == data), key=lambda r: r["tokens_per_problem"]
        )
        first = rows[0]
        say(
            f"{data}: {first['problems']} problems, seed {first['seed']}, cap {first['max_tokens']}"
        )
        if verifier := first.get("verifier"):
            say(f"Graded by {verifier}.")
        print_table(
            [
                "",
                "strategy",
                "budget",
                "accuracy",
                "95% interval",
                "tokens",
                "read",
                "truncated",
                "no answer",
            ],
            (
                [
                    "*" * (each["pareto"] and len(rows) > 1),
                    *(each["strategy"], each["budget"], *accuracy_cells(each)),
                    f"{each['prompt_tokens_per_problem']:.0f}",
                    *(f"{each[rate]:.1%}" for rate in ("truncated", "no_answer")),
                ]
                for each in rows
            ),
        )
        if len(rows) > 1:
            say("* On the Pareto front: no other row is both as accurate and as cheap.")
        say()
        for each in rows:
            name = f"{each['strategy']} x{each['budget']}"
            say(f"{name}: {_conditions(each)}. {plan_report(each)}".strip())
        for remark in (*remarks(rows), *describe_overlap(rows)):
            say(remark)
        if data != sources[-1]:
            say()


def _conditions(result: Mapping[str, Any]) -> str:
    passes = "".join(f", pass@{k} {value:.1%}" for k, value in result["pass_at"].items())
    several = f"{passes}, majority {result['majority_accuracy']:.1%}" * (result["samples"] > 1)
    endings = ", ".join(f"{name} {share:.0%}" for name, share in result["endings"].items() if share)
    notes = f"; {result['timeouts']:.1%} too costly to grade" * bool(result["timeouts"])
    for cause, count in result.get("verifier_failures", {}).items():
        notes += f"; the verifier failed {count} times with {cause}"
    if "turns" in result:
        low, high = result["invalid_actions_ci95"]
        notes += (
            f"; {result['turns']:.1f} turns an episode, of which {result['invalid_actions']:.1%}"
        )
        notes += f" ({low:.1%} to {high:.1%}) had a call that failed"
    if 1 < len(kinds := result.get("by_kind", {})) <= KINDS_SHOWN:
        notes += "; " + ", ".join(f"{kind} {own['accuracy']:.0%}" for kind, own in kinds.items())
    if "library_size" in result:
        notes += "; the library went from {} templates to {}".format(*result["library_size"])
    return (
        f"samples {result['samples']}{several}; temperature {result['temperature']}, "
        f"top-p {result['top_p']}; ended by {endings}{notes}"
    )


def plan_report(result: Mapping[str, Any]) -> str:
    """The plan metrics to print; empty for a result without plans."""
    if "adherence" not in result:
        return ""
    report = f"{result['well_formed']:.1%} well formed, adherence {result['adherence']:.2f}"
    if "unjudged" in result:
        rating = result["judged_adherence"]
        report += f", by the judge {'unknown' if rating is None else f'{rating:.2f}'}"
        report += f" ({result['unjudged']} verdicts could not be read)" * bool(result["unjudged"])
    steering = result.get("steering", {})
    for name, what in (("swapped", "Another problem's plan"), ("corrupted", "A corrupted plan")):
        if found := steering.get(name):
            low, high = (f"{end * 100:.1f}" for end in found["ci95"])
            report += f". {what} costs {found['loss'] * 100:.1f} points ({low} to {high})"
    return report + "."
