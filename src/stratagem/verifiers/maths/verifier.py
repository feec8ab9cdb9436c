"""The verifier for mathematical answers. Plain cases are decided here, and algebra by workers."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from fractions import Fraction
from functools import lru_cache

from stratagem.core.problem import Problem
from stratagem.verifiers.base import Status, Verifier
from stratagem.verifiers.extraction.statements import is_value, value_in_sentence
from stratagem.verifiers.maths.brackets import closing_positions
from stratagem.verifiers.maths.calculations import is_left_undone
from stratagem.verifiers.maths.comparison import Comparison
from stratagem.verifiers.maths.labels import unlabelled
from stratagem.verifiers.maths.notation import LONGEST_ANSWER, normalise
from stratagem.verifiers.maths.numbers import join_thousands, read_number
from stratagem.verifiers.pool import Outcome, Pool

_CACHED_COMPARISONS = 50_000


class MathVerifier(Verifier):
    def __init__(self, workers: Callable[[], Pool]) -> None:
        self._workers = workers
        self.compare = lru_cache(_CACHED_COMPARISONS)(self._compare)

    def may_be_answer(self, problem: Problem, reply: str) -> bool:
        is_short = len(reply) <= LONGEST_ANSWER
        return is_short and read_number(join_thousands(normalise(reply))) is not None

    def check(self, problem: Problem, answer: str) -> Status | Future[Outcome]:
        gold = problem.answer or ""
        if max(len(gold), len(answer)) > LONGEST_ANSWER:
            return "timeout"
        answer = _value_for(gold, answer)
        if "=" not in answer:
            gold = unlabelled(gold, problem.question) or gold
        if is_left_undone(problem.question, gold, answer):
            return "wrong"
        return self.compare(gold, answer, problem.tolerance)

    def gradable(self, problem: Problem) -> bool:
        gold = problem.answer or ""
        if gold.isdecimal() or len(gold) > LONGEST_ANSWER:
            return len(gold) <= LONGEST_ANSWER
        fits_in_a_box = closing_positions(f"{{{gold}}}").get(0) == len(gold) + 1
        text = normalise(gold)
        return fits_in_a_box and bool(re.search(r"[^\s.?{}-]", text)) and text.lower() != "nan"

    def equivalent(self, problem: Problem, first: str, second: str) -> bool:
        first, second = _value_for(second, first), _value_for(first, second)
        # Comparison is asymmetric and neither is the gold, so it must hold both ways.
        outcomes = (self.compare(*pair, None) for pair in ((first, second), (second, first)))
        return all((o if isinstance(o, str) else o.result()) == "correct" for o in outcomes)

    def _compare(
        self, gold: str, answer: str, tolerance: float | None
    ) -> Outcome | Future[Outcome]:
        if max(len(gold), len(answer)) > LONGEST_ANSWER:
            return "timeout"
        try:
            return "correct" if Comparison(_defer, tolerance).holds(gold, answer) else "wrong"
        except _NeedsAlgebra:
            return self._workers().submit(gold, answer, tolerance)


def _value_for(gold: str, answer: str) -> str:
    """The value that a sentence states, where the gold is a value and no sentence itself."""
    value = value_in_sentence(answer)
    return value if value and is_value(gold) else answer


class _NeedsAlgebra(Exception):
    pass


def _defer(gold: str, answer: str, error: Fraction) -> bool:
    raise _NeedsAlgebra
