"""Writes training problems whose plans are the steps of their ordinary solutions:

python -m experiments.one_route

A generator draws each plan from several valid routes, while its solutions always take the first.
That makes plans the harder thing to learn, and these files take the difference away.
"""

import json
from pathlib import Path

from stratagem.core.problem import Problem
from stratagem.data import arithmetic, measures
from stratagem.data.worked import plan_columns


def row(problem: Problem) -> dict[str, str]:
    *steps, _answer = str(problem.solution).splitlines()
    parts = (step.removesuffix(".").partition(": ") for step in steps)
    route = [(title, work) for title, _, work in parts]
    asked = {"question": problem.question, "answer": str(problem.answer)}
    return asked | plan_columns(problem.question, [route], int(asked["answer"]))


if __name__ == "__main__":
    folder = Path("runs/data")
    folder.mkdir(parents=True, exist_ok=True)
    for name, problems in {
        "arithmetic": arithmetic.generate("train", difficulty=2, count=2000),
        "measures": measures.generate("train", count=1000),
    }.items():
        lines = "".join(f"{json.dumps(row(problem))}\n" for problem in problems)
        (folder / f"{name}_one_route.jsonl").write_text(lines, "utf-8")
