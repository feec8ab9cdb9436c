"""The grader: it picks each problem's verifier, and owns the worker processes."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Self

from stratagem.core.problem import IsolatedScorer, Problem
from stratagem.verifiers.answer_types import VERIFIERS
from stratagem.verifiers.base import Status, Verdict, Verifier
from stratagem.verifiers.custom import CustomVerifier, as_verifier
from stratagem.verifiers.extraction.thoughts import without_thought
from stratagem.verifiers.listed_options import options_of
from stratagem.verifiers.maths.verifier import MathVerifier
from stratagem.verifiers.plain_text import undressed
from stratagem.verifiers.pool import Outcome, Pool
from stratagem.verifiers.runner import VerifierRunner
from stratagem.verifiers.type_inference import answer_type
from stratagem.verifiers.voting import Vote, majority_vote

logger = logging.getLogger(__name__)

_ANY_PROBLEM = Problem(id="", question="")
_MATH = MathVerifier(Pool)
_QUICK_SECONDS = 2.0


def extract(problem: Problem, response: str, truncated: bool, or_whole: bool = True) -> str | None:
    """A response's answer: the declared one or, if `or_whole`, a reply that is all answer."""
    kind = answer_type(problem)
    if problem.verifier:
        verifier, problem = as_verifier(problem.verifier), problem.blind()
    else:
        verifier = VERIFIERS.get("exact" if problem.scorer and kind == "choice" else kind, _MATH)
    return (verifier.extract if or_whole else verifier.declared)(problem, response, truncated)


class Grader:
    """Extracts and checks answers. Thread-safe. Worker processes start when first needed."""

    def __init__(self) -> None:
        self._pool: Pool | None = None
        self._runner: VerifierRunner | None = None
        self._lock = threading.Lock()
        self._math = MathVerifier(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A copy in another process starts its own workers."""
        return type(self), ()

    def close(self) -> None:
        """End the workers. Verdicts still awaited raise CancelledError."""
        with self._lock:
            started: list[Pool | VerifierRunner | None] = [self._pool, self._runner]
            self._pool = self._runner = None
        for each in filter(None, started):
            each.close()
        self._math.compare.cache_clear()

    def verifier(self, problem: Problem) -> Verifier:
        if problem.verifier:
            return as_verifier(problem.verifier)
        if problem.scorer:
            return ScorerVerifier(self._workers)
        return VERIFIERS.get(answer_type(problem), self._math)

    def grade(self, problem: Problem, response: str, *, truncated: bool = False) -> Verdict:
        return self.submit(problem, response, truncated=truncated).result()

    def submit(
        self, problem: Problem, response: str, *, truncated: bool = False
    ) -> Future[Verdict]:
        """Like `grade`, without waiting for a worker."""
        return self._check(problem, extract(problem, response, truncated), response)

    async def verdict(self, problem: Problem, response: str, truncated: bool) -> Verdict:
        """Like `grade`. It blocks, so that timing does not shape an engine's batches and seeded
        runs repeat; but sampling goes on beside a verifier that is async or has proved slow."""
        pending, verifier = (
            self.submit(problem, response, truncated=truncated),
            self.verifier(problem),
        )
        if not isinstance(verifier, CustomVerifier):
            return pending.result()
        if not (verifier.is_async or verifier.is_slow):
            verifier.is_slow = bool(wait([pending], _QUICK_SECONDS).not_done)
        return pending.result() if pending.done() else await asyncio.wrap_future(pending)

    def check(self, problem: Problem, answer: str | None) -> Verdict:
        """Judge an answer that is already extracted."""
        return self._check(problem, answer, answer or "").result()

    def gradable(self, problems: Iterable[Problem]) -> list[bool]:
        """For each problem, whether any answer could be marked correct."""
        return [self.verifier(problem).gradable(problem) for problem in problems]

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
        return majority_vote(self.verifier(blind), blind, answers, weights)

    def _check(self, problem: Problem, answer: str | None, response: str) -> Future[Verdict]:
        verifier = self.verifier(problem)
        if not verifier.gradable(problem):
            return _verdict(answer, "bad_gold")
        if answer is None or not answer.strip():
            return _verdict(answer, "no_answer")
        if isinstance(verifier, CustomVerifier):
            with self._lock:
                runner = self._runner = self._runner or VerifierRunner()
            return runner.submit(verifier, problem, without_thought(response), answer)
        aliases = () if problem.scorer or problem.verifier else problem.aliases
        others = (replace(problem, answer=alias) for alias in aliases)
        golds = [problem, *filter(verifier.gradable, others)]
        return _verdict(answer, _any_correct([verifier.check(gold, answer) for gold in golds]))

    def _workers(self) -> Pool:
        with self._lock:
            self._pool = self._pool or Pool()
            return self._pool


class ScorerVerifier(Verifier):
    """For a problem that brings its own `scorer`, as reasoning-gym's do."""

    def __init__(self, workers: Callable[[], Pool]) -> None:
        self._workers = workers

    def check(self, problem: Problem, answer: str) -> Status | Future[Outcome]:
        # Scorers expect plain text, but the prompt asks for a LaTeX box.
        forms = dict.fromkeys([answer, undressed(answer) or answer])
        return _any_correct([self._score(problem, form) for form in forms])

    def _score(self, problem: Problem, answer: str) -> Status | Future[Outcome]:
        assert problem.scorer
        if isinstance(problem.scorer, IsolatedScorer):
            return self._workers().submit_to_scorer(problem.scorer, answer)
        try:
            return "correct" if problem.scorer(answer) >= 1 else "wrong"
        except Exception as error:  # Models write things that no scorer expects.
            logger.warning(
                "The scorer of problem %s failed on %.80r: %r", problem.id, answer, error
            )
            return "wrong"


def _any_correct(checks: Sequence[Status | Future[Outcome]]) -> Status | Future[Outcome]:
    """`correct` if any check says so, and otherwise what the last says."""
    if "correct" in checks:
        return "correct"
    pending = [check for check in checks if not isinstance(check, str)]
    if len(pending) < 2:
        return pending[0] if pending else checks[-1]
    combined: Future[Outcome] = Future()
    combined.set_running_or_notify_cancel()
    lock, waiting = threading.Lock(), list(pending)

    def settle(_: Future[Outcome]) -> None:
        with lock:
            waiting.pop()
            if waiting:
                return
        try:
            outcomes = [check.result() for check in pending]
            combined.set_result("correct" if "correct" in outcomes else outcomes[-1])
        except Exception as error:
            combined.set_exception(error)

    for check in pending:
        check.add_done_callback(settle)
    return combined


def _verdict(answer: str | None, status: Status | Future[Outcome]) -> Future[Verdict]:
    verdict: Future[Verdict] = Future()
    verdict.set_running_or_notify_cancel()

    def settle(outcome: Future[Outcome]) -> None:
        try:
            verdict.set_result(Verdict(answer, outcome.result()))
        except Exception as error:
            verdict.set_exception(error)

    if isinstance(status, str):
        verdict.set_result(Verdict(answer, status))
    else:
        status.add_done_callback(settle)
    return verdict
