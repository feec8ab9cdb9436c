"""`stratagem solve`: answers one question."""

import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import typer

from stratagem.cli.choose_plan import choose_plan
from stratagem.cli.options import Assignments, Budget, Json, LibraryFile, MaxTokens, Model, Strategy
from stratagem.cli.output import print_json, prints_aside, say
from stratagem.core.errors import StratagemError


def command(
    question: Annotated[str, typer.Argument(help="The problem, or - to read it from the input.")],
    model: Model,
    strategy: Strategy = None,
    budget: Budget = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Execute this plan: a step on each line.")
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Pick or edit a plan before it is executed.")
    ] = False,
    image: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Part of the question. May be repeated."),
    ] = None,
    max_tokens: MaxTokens = None,
    library: LibraryFile = None,
    assignments: Assignments = None,
    json: Json = False,
) -> None:
    """Answer one question, and show the strategy that it took."""
    if strategy and (plan or interactive):
        raise StratagemError(
            "With --plan or --interactive you choose the plan. Leave out --strategy."
        )
    if interactive and question == "-":
        raise StratagemError(
            "--interactive needs the input for your choices. Give the question in full."
        )

    from stratagem.core.files import read_text
    from stratagem.core.problem import Problem
    from stratagem.runs.overrides import parse_assignments

    question = sys.stdin.read() if question == "-" else question
    problem = Problem(id="", question=question, images=tuple(map(str, image or ())))
    own = read_text(plan) if plan else None
    overrides = parse_assignments(assignments or ())

    from stratagem.runs.solver import Solver, with_cap

    with prints_aside():
        solver = Solver(model, library=library, overrides=with_cap(overrides, max_tokens))
    if interactive:
        own = choose_plan([own] if own else solver.plans(problem, budget=budget))
    with prints_aside():
        solution = solver.solve(problem, strategy=strategy, budget=budget, plan=own)
    if json:
        print_json(solution)
    else:
        _show(solution)


def _show(solution: Mapping[str, Any]) -> None:
    chosen = solution["plan"] or solution["template"]
    if solution["strategy"]:
        say(f"Strategy: {solution['strategy']}, with a budget of {solution['budget']}\n")
        scores = dict(zip(solution["considered"], solution["scores"], strict=False))
        for number, (text, copies) in enumerate(Counter(solution["considered"]).items(), 1):
            notes = [f"score {scores[text]:.2f}"] if scores else []
            notes += [f"{copies} times"] * (copies > 1) + ["chosen"] * (text == chosen)
            _section(f"Considered {number}" + (f" ({', '.join(notes)})" if notes else ""), text)
    if chosen:
        _section("Plan" if solution["plan"] else "Template", chosen)
    for message in solution.get("turns", ()):
        for call in (each["function"] for each in message.get("tool_calls", ())):
            _section("Call", f"{call['name']} {call['arguments']}")
        if message["role"] == "tool":
            _section("Result", message["content"])
    if solution["execution"] is None:
        _section("Response", solution["response"])
    else:
        _section("Execution", solution["execution"])
    if len(solution["votes"]) > 1 or sum(solution["votes"].values()) > 1:
        votes = (f"{round(n, 2):g} for {answer}" for answer, n in solution["votes"].items())
        say("Votes: " + ", ".join(votes))
    if solution["fallbacks"]:
        say("Fell back: " + _counts(solution["fallbacks"]))
    tokens, read = solution["tokens"], sum(solution["prompt_tokens"].values())
    say(f"Tokens: {sum(tokens.values())} written ({_counts(tokens)}), {read} read")
    cut = " (the reasoning reached its cap; see --max-tokens)" * solution["truncated"]
    say(f"Answer: {'none given' if solution['answer'] is None else solution['answer']}{cut}")


def _section(title: str, text: str) -> None:
    say(f"{title}:\n{indent(text.strip(), '    ')}\n")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())
