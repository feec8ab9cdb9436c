"""The verifier for mathematical answers. Plain cases are decided here, and algebra by workers."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stderr
from fractions import Fraction
from functools import cache, lru_cache, partial
from io import StringIO

from stratagem.core.problem import Problem
from stratagem.verifiers.base import Verdict, Verifier, settle
from stratagem.verifiers.extraction.statements import is_value, value_in_sentence
from stratagem.verifiers.maths.brackets import closing_positions
from stratagem.verifiers.maths.calculations import is_left_undone
from stratagem.verifiers.maths.comparison import Algebra, Comparison
from stratagem.verifiers.maths.labels import unlabelled
from stratagem.verifiers.maths.notation import LONGEST_ANSWER, normalise
from stratagem.verifiers.maths.numbers import join_thousands, read_number
from stratagem.verifiers.pool import Pool

_SELF_CHECK = [
    (r"\frac{1}{\sqrt{4}}", "0.5", True),
    (r"\sqrt{1}", "2", False),
    (r"(x+1)^{2}", r"x^{2}+2x+\sin^{2}(x)+\cos^{2}(x)", True),
    (r"x \ge 1", r"[1,\infty)", True),
]

Pairs = tuple[tuple[str, str], ...]
"""Golds, each with the answer as it is compared with that gold."""
Terms = tuple[float | None, str]
"""The tolerance and the question."""


class MathVerifier(Verifier):
    def may_be_answer(self, problem: Problem, reply: str) -> bool:
        is_short = len(reply) <= LONGEST_ANSWER
        return is_short and read_number(join_thousands(normalise(reply))) is not None

    def submit(self, problem: Problem, answer: str, response: str, pool: Pool) -> Future[Verdict]:
        pairs = []
        for gold in self.golds(problem):
            value = _value_for(gold, answer)
            if "=" not in value:
                gold = unlabelled(gold, problem.question) or gold
            if not is_left_undone(problem.question, gold, value):
                pairs.append((gold, value))
        return _compare(answer, tuple(pairs), (problem.tolerance, problem.question), pool)

    def gradable(self, problem: Problem) -> bool:
        gold = problem.answer or ""
        if gold.isdecimal() or len(gold) > LONGEST_ANSWER:
            return len(gold) <= LONGEST_ANSWER
        fits_in_a_box = closing_positions(f"{{{gold}}}").get(0) == len(gold) + 1
        text = normalise(gold)
        return fits_in_a_box and bool(re.search(r"[^\s.?{}-]", text)) and text.lower() != "nan"

    def equivalent(self, problem: Problem, first: str, second: str, pool: Pool) -> bool:
        first, second = _value_for(second, first), _value_for(first, second)
        # Comparison is asymmetric and neither is the gold, so it must hold both ways.
        pairs = ((first, second), (second, first))
        verdicts = (_compare(pair[1], (pair,), (None, problem.question), pool) for pair in pairs)
        return all(verdict.result().correct for verdict in verdicts)


def _value_for(gold: str, answer: str) -> str:
    """The value that a sentence states, where the gold is a value and no sentence itself."""
    value = value_in_sentence(answer)
    return value if value and is_value(gold) else answer


def _compare(answer: str, pairs: Pairs, terms: Terms, pool: Pool) -> Future[Verdict]:
    if any(len(text) > LONGEST_ANSWER for pair in pairs for text in pair):
        return settle(answer, "timeout")
    found = [_holds_plainly(*pair, terms) for pair in pairs]
    if None in found and not any(found):
        return pool.cached_check(answer, _load_algebra, pairs, terms)
    return settle(answer, "correct" if any(found) else "wrong")


@lru_cache(maxsize=50_000)
def _holds_plainly(gold: str, answer: str, terms: Terms) -> bool | None:
    """None where it takes algebra to tell."""

    def defer(gold: str, answer: str, error: Fraction) -> bool:
        raise NotImplementedError

    try:
        return Comparison(defer, *terms).holds(gold, answer)
    except NotImplementedError:
        return None


def _any_holds(algebra: Algebra, pairs: Pairs, terms: Terms) -> bool:
    return any(Comparison(algebra, *terms).holds(*pair) for pair in pairs)


@cache
def _load_algebra() -> Callable[..., bool]:
    """Load, warm and self-test the algebra: a broken installation would mark every answer wrong."""
    try:
        from stratagem.verifiers.maths.algebra import same_maths

        for gold, answer, expected in _SELF_CHECK:
            with redirect_stderr(StringIO()):
                if Comparison(same_maths, None).holds(gold, answer) != expected:
                    raise RuntimeError(f"the self-check misjudged {answer} against {gold}")
    except Exception as error:
        raise ImportError(f"{error}. Run `pip install --force-reinstall math-verify`.") from error
    return partial(_any_holds, same_maths)
