"""`stratagem compare`: a paired comparison of two runs or evaluations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from stratagem.cli.evaluate import KINDS_SHOWN
from stratagem.cli.options import Json
from stratagem.cli.output import print_json, print_table, say

Folder = Annotated[Path, typer.Argument(help="A run, one of its stages, or an evaluation.")]


def command(a: Folder, b: Folder, json: Json = False) -> None:
    """Compare two runs or evaluations, problem by problem."""
    from stratagem.runs.compare import compare

    comparison = compare(a, b)
    if json:
        print_json(comparison)
    else:
        print_comparison(comparison)


def print_comparison(comparison: Mapping[str, Any]) -> None:
    print_table(
        ["data", "problems", "A", "B", "B - A", "95% interval", "p"],
        (
            [
                row["data"],
                row["problems"],
                *(f"{row[side]['accuracy']:.1%} {row[side]['setting']}" for side in "ab"),
                f"{row['difference'] * 100:+.1f}",
                " to ".join(f"{end * 100:+.1f}" for end in row["ci95"]),
                f"{row['p_value']:.2g}",
            ]
            for row in comparison["benchmarks"]
        ),
    )
    for row in comparison["benchmarks"]:
        if 1 < len(row["kinds"]) <= KINDS_SHOWN:
            say()
            print_table(
                ["kind", "problems", "A", "B", "B - A", ""], map(_kind_row, row["kinds"].items())
            )
    for row in (*comparison["benchmarks"], *comparison["overall"]):
        say(row["sentence"])


def _kind_row(item: tuple[str, Mapping[str, Any]]) -> list[object]:
    kind, own = item
    change = f"{own['difference'] * 100:+.0f}", "beyond the noise" * own["significant"]
    return [kind, own["problems"], f"{own['a']:.0%}", f"{own['b']:.0%}", *change]
