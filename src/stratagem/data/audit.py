"""Which problems are fit to use, and why the others are not."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from stratagem.core.problem import Problem
from stratagem.data.instructions import without_instructions

Check = Callable[[Sequence[Problem]], list[bool]]

_PLACES_SHOWN = 5
_REASONS = {
    "no_answer": "no answer",
    "contradictory": "the same question as another row but a different answer",
    "duplicate": "the same question as an earlier row",
    "overlap": "a question that is also in the evaluation data",
    "ungradable": "an answer that cannot be graded",
    "too_long": "a prompt too long for the model",
}
_DECORATION = re.compile(r"[\s$]|\\left|\\right|\\[!,;]|(?<=\\)[dt](?=frac)")
_SMALL_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30}|/[1-9]\d{0,30})?")


@dataclass(frozen=True)
class Audit:
    kept: list[Problem]
    total: int
    unique: int
    """Distinct questions, usable or not."""
    _left_out: dict[str, list[Problem]]

    def counts(self) -> dict[str, int]:
        """Each row is either kept or counted under one reason."""
        left_out = {reason: len(self._left_out[reason]) for reason in _REASONS}
        return {"total": self.total, "unique": self.unique, "kept": len(self.kept), **left_out}

    def messages(self) -> list[str]:
        return [
            f"{len(rows):,} of {self.total:,} rows {'has' if len(rows) == 1 else 'have'} "
            f"{description}: {_places(rows)}."
            for reason, description in _REASONS.items()
            if (rows := self._left_out[reason])
        ]


def audit(
    problems: Sequence[Problem],
    *,
    gradable: Check | None = None,
    too_long: Check | None = None,
    held_out: Iterable[Problem] = (),
    need_answers: bool = True,
) -> Audit:
    """Sort `problems` into those to use and those to report.

    The costly checks come last, so they see each question once however often it is repeated.
    """
    left_out: dict[str, list[Problem]] = {reason: [] for reason in _REASONS}
    copies: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        copies.setdefault(_identity(problem), []).append(problem)

    kept = []
    for rows in copies.values():
        if need_answers:
            left_out["no_answer"] += [row for row in rows if not _is_checkable(row)]
            rows = [row for row in rows if _is_checkable(row)]
        if len(rows) > 1 and _disagree(rows):
            left_out["contradictory"] += rows
        elif rows:
            kept.append(rows[0])
            left_out["duplicate"] += rows[1:]

    def leave_out(reason: str, flags: Iterable[bool]) -> list[Problem]:
        flagged = list(zip(kept, flags, strict=True))
        left_out[reason] = [problem for problem, flag in flagged if flag]
        return [problem for problem, flag in flagged if not flag]

    if evaluated := {_essence(problem) for problem in held_out}:
        kept = leave_out("overlap", (_essence(problem) in evaluated for problem in kept))
    if gradable and need_answers:
        kept = leave_out("ungradable", (not good for good in gradable(kept)))
    if too_long:
        kept = leave_out("too_long", too_long(kept))
    return Audit(kept, len(problems), len(copies), left_out)


def _is_checkable(problem: Problem) -> bool:
    return problem.scorer is not None or bool(problem.answer and problem.answer.strip())


def _identity(problem: Problem) -> Hashable:
    return " ".join(problem.question.split()), problem.choices, problem.images, problem.system


def _essence(problem: Problem) -> Hashable:
    """Looser than identity: a leak is a leak under any spacing, instruction or option order."""
    question = "".join(without_instructions(problem.question).split())
    return question, frozenset(problem.choices), problem.images


def _disagree(rows: Sequence[Problem]) -> bool:
    # A task with its own scorer may have many right answers.
    answers = {row.answer for row in rows if row.answer and row.scorer is None}
    return len({_bare_value(answer) for answer in answers}) > 1


def _bare_value(answer: str) -> str | Fraction:
    bare = _DECORATION.sub("", answer)
    return Fraction(bare) if _SMALL_NUMBER.fullmatch(bare) else bare


def _places(problems: Sequence[Problem]) -> str:
    """'a.csv, row 3, row 9; b.csv, row 2, and 40 more'."""
    by_file: dict[str, list[str]] = {}
    for problem in problems[:_PLACES_SHOWN]:
        file, _, row = (problem.place or f"id {problem.id[:60]}").rpartition(", ")
        by_file.setdefault(file, []).append(row)
    shown = "; ".join(", ".join(filter(None, (file, *rows))) for file, rows in by_file.items())
    hidden = len(problems) - _PLACES_SHOWN
    return f"{shown}, and {hidden:,} more" if hidden > 0 else shown
