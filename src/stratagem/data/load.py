"""From a source to its problems."""

import json
from pathlib import Path
from typing import Any

from stratagem.core.problem import Problem
from stratagem.data.instructions import answer_style


def expand_sources(source: str) -> list[str]:
    return [source]


def load_problems(source: Any, *, seed: int = 0, **options: Any) -> list[Problem]:
    name, _, written = str(source).partition("::")
    options = dict(pair.split("=") for pair in written.split(",") if pair) | options
    if name == "arithmetic":
        from stratagem.data.arithmetic import generate

        values: Any = {k: v if k == "split" else int(v) for k, v in options.items()}
        return generate(seed=seed, **values)
    problems = []
    for number, line in enumerate(Path(name).read_text(encoding="utf-8").splitlines(), 1):
        row = json.loads(line)
        question = row.get("question") or row.get("problem") or row["input"]
        answer = str(row.get("answer", row.get("target"))).rpartition("####")[2].strip()
        problems.append(
            Problem(
                id=str(number),
                question=question,
                answer=answer.removesuffix(".0"),
                answer_style=answer_style(question),
                place=f"{name}, line {number}",
                columns=row,
            )
        )
    return problems
