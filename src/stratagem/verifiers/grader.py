"""The grader: it finds each problem's verifier, and owns the pool that verifiers work in."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Self

from stratagem.core.problem import Problem
from stratagem.verifiers.answer_types import SCORER, VERIFIERS
from stratagem.verifiers.base import Verdict, Verifier, settle
from stratagem.verifiers.custom import as_verifier
from stratagem.verifiers.listed_options import options_of
from stratagem.verifiers.pool import Pool
from stratagem.verifiers.type_inference import answer_type
from stratagem.verifiers.voting import Vote, majority_vote

logger = logging.getLogger(__name__)

_ANY_PROBLEM = Problem(id="", question="")


def find_verifier(problem: Problem) -> Verifier:
    if problem.verifier:
        return as_verifier(problem.verifier)
    return SCORER if problem.scorer else VERIFIERS[answer_type(problem)]


def extract(problem: Problem, response: str, truncated: bool, or_whole: bool = True) -> str | None:
    """A response's answer: the declared one or, if `or_whole`, a reply that is all answer."""
    verifier = find_verifier(problem)
    return (verifier.extract if or_whole else verifier.declared)(problem, response, truncated)


class Grader:
    """Extracts and checks answers. Thread-safe. Worker processes start when first needed."""

    def __init__(self) -> None:
        self._pool = Pool()
        self._slow: set[Verifier] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A copy in another process starts its own workers."""
        return type(self), ()

    def close(self) -> None:
        """End the workers. Verdicts still awaited raise CancelledError."""
        pool, self._pool = self._pool, Pool()
        pool.close()
        if failed := pool.failures.total():
            causes = ", ".join(f"{kind} {count}" for kind, count in pool.failures.most_common(5))
            logger.warning(
                "The verifier failed on %d of %d responses: %s.", failed, pool.calls, causes
            )

    def grade(self, problem: Problem, response: str, *, truncated: bool = False) -> Verdict:
        return self.submit(problem, response, truncated=truncated).result()

    def submit(
        self, problem: Problem, response: str, *, truncated: bool = False
    ) -> Future[Verdict]:
        """Like `grade`, without waiting for a worker."""
        return self._check(problem, extract(problem, response, truncated), response)

    async def verdict(self, problem: Problem, response: str, truncated: bool) -> Verdict:
        """Like `grade`. It blocks, so that timing does not shape an engine's batches and seeded
        runs repeat; but sampling goes on beside a verifier that has outlasted its `patience`."""
        verifier = find_verifier(problem)
        pending = self.submit(problem, response, truncated=truncated)
        if verifier.patience is None:
            return pending.result()
        if verifier not in self._slow and wait([pending], verifier.patience).not_done:
            self._slow.add(verifier)
        return pending.result() if pending.done() else await asyncio.wrap_future(pending)

    def check(self, problem: Problem, answer: str | None) -> Verdict:
        """Judge an answer that is already extracted."""
        return self._check(problem, answer, answer or "").result()

    def gradable(self, problems: Iterable[Problem]) -> list[bool]:
        """For each problem, whether any answer could be marked correct."""
        return [bool(p.episode) or find_verifier(p).gradable(p) for p in problems]

    def vote(
        self,
        answers: Sequence[str | None],
        weights: Sequence[float] | None = None,
        *,
        problem: Problem = _ANY_PROBLEM,
    ) -> Vote:
        """The majority among extracted `answers`. Of the gold, only its type has a part in it."""
        blind = problem.blind()
        kind = answer_type(problem)
        # Where no options are listed, a gold that is a letter must not rule out other answers.
        if kind != "choice" or options_of(blind):
            blind = replace(blind, answer_type=kind)
        return majority_vote(find_verifier(blind), blind, answers, weights, self._pool)

    def _check(self, problem: Problem, answer: str | None, response: str) -> Future[Verdict]:
        verifier = find_verifier(problem)
        if not verifier.gradable(problem):
            return settle(answer, "bad_gold")
        if answer is None or not answer.strip():
            return settle(answer, "no_answer")
        return verifier.submit(problem, answer, response, self._pool)
