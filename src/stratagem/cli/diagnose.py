"""`stratagem diagnose`: says whether RL or guidance can help, before any training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from stratagem.cli.options import Assignments, Data, Json, MaxTokens, Model
from stratagem.cli.output import print_json, print_table, prints_aside, say

_SHARES = ("pass_at_1", "pass_at_k", "flat_groups", "truncated")


def command(
    model: Model,
    data: Data,
    limit: Annotated[int | None, typer.Option(help="How many problems; 24 by default.")] = None,
    samples: Annotated[int | None, typer.Option(help="The size of a group; 8 by default.")] = None,
    max_tokens: MaxTokens = None,
    library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Try its actions and templates.")
    ] = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Say whether RL or guidance can help a model on these problems."""
    from stratagem.runs.diagnose import run_diagnosis
    from stratagem.runs.overrides import parse_assignments

    named = {"limit": limit, "samples": samples, "prompt.max_tokens": max_tokens}
    with prints_aside():
        found = run_diagnosis(model, data, library, named, parse_assignments(assignments or ()))
    if json:
        return print_json(found)
    say(f"Unguided, {found['samples']} rollouts of each problem, cap {found['max_tokens']}:\n")
    print_table(
        ["kind", "problems", "pass@1", f"pass@{found['samples']}", "flat", "cut off", "tokens"],
        (_row(kind, own) for kind, own in [*found["by_kind"].items(), ("all", found)]),
    )
    say("\nGuided, with the gain in points:\n")
    print_table(
        ["guidance", "problems", "accuracy", "gain", "95% interval"], map(_gain, found["gains"])
    )
    for each in found["wrong"]:
        say(f"\nNot right: {each['question']}\n  -> {each['response']}")
    for sentence in found["advice"]:
        say(f"\n{sentence}")


def _row(kind: str, own: Mapping[str, Any]) -> list[object]:
    shares = (f"{own[key]:.0%}" for key in _SHARES)
    return [kind, own["problems"], *shares, f"{own['tokens_per_rollout']:.0f}"]


def _gain(each: Mapping[str, Any]) -> list[object]:
    gain, low, high = (f"{value * 100:+.0f}" for value in (each["gain"], *each["ci95"]))
    return [each["name"], each["problems"], f"{each['accuracy']:.0%}", gain, f"{low} to {high}"]
