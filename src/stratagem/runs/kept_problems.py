"""The validation problems that a run keeps in its folder, on which its export is measured."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, write_text
from stratagem.core.problem import Problem
from stratagem.runs.folder import RunFolder
from stratagem.stages.base import IN_MEMORY
from stratagem.verifiers.custom import CustomVerifier, as_verifier

_FILE, _MOST = "validation-problems.jsonl", 256
_FIELDS = (
    *("id", "question", "answer", "choices", "system", "instruction", "history", "answer_style"),
    *("tolerance", "answer_type", "answer_pattern", "aliases", "kind", "columns"),
)


def keep_problems(run: Path, problems: Sequence[Problem]) -> None:
    """Those with images, tools or a prefill are left out, as a plain chat cannot pose them."""
    plain = [each for each in problems if not (each.images or each.tools or each.prefill)][:_MOST]
    rows = (
        {name: getattr(each, name) for name in _FIELDS} | {"verifier": _describe(each)}
        for each in plain
    )
    write_text(run / _FILE, "".join(json.dumps(row, default=_as_json) + "\n" for row in rows))


def read_problems(run: RunFolder) -> tuple[list[Problem], bool]:
    """The kept problems, and whether they can be graded as the run graded them."""
    problems, is_graded = [], True
    for row in Journal(run.path / _FILE):
        verifier = row.pop("verifier")
        row |= {key: tuple(row[key]) for key in ("choices", "aliases")}
        row["history"] = tuple(map(tuple, row["history"]))
        problem = Problem(**row)
        if verifier:
            try:
                problem = replace(problem, verifier=as_verifier(*verifier))
            except StratagemError:
                # It still decides how the problem is posed.
                problem, is_graded = (
                    replace(problem, verifier=lambda problem, response: False),
                    False,
                )
        problems.append(problem)
    return problems, is_graded and all(each.checkable for each in problems)


def name_verifier(verifier: Any) -> str:
    """The name by which another process can load a verifier, or else IN_MEMORY."""
    found = as_verifier(verifier)
    if not isinstance(found, CustomVerifier):
        return "countdown"
    return found.name if found.importable else IN_MEMORY


def _describe(problem: Problem) -> list[Any] | None:
    if not problem.verifier:
        return None
    found = as_verifier(problem.verifier)
    return [
        name_verifier(found),
        getattr(found, "timeout", None),
        getattr(found, "pass_score", 1.0),
    ]


def _as_json(value: Any) -> Any:
    return dict(value) if hasattr(value, "keys") else str(value)
