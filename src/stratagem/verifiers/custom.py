"""A user's verifier: a function or a class that scores a whole response."""

import asyncio
import inspect
import logging
import re
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.interrupts import OutOfTime, call_with_limit
from stratagem.core.plugins import describe_value, load_plugin, plugin_name
from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.verifiers.arguments import FORMS, as_scoring, split_score
from stratagem.verifiers.base import Verdict, Verifier, declared
from stratagem.verifiers.countdown import CountdownVerifier
from stratagem.verifiers.extraction.thoughts import without_thought
from stratagem.verifiers.failures import Failure, as_failure
from stratagem.verifiers.pool import Pool
from stratagem.verifiers.type_inference import answer_type

logger = logging.getLogger(__name__)

_SECONDS, _QUICK_SECONDS = 30.0, 2.0
_LONGEST_FEEDBACK = 2000

Score = tuple[float, str | None]
"""From 0 to 1, with any feedback."""


class CustomVerifier(Verifier):
    """Calls `f(problem, response)` under a time limit.

    One that is named as `module:name` runs in worker processes, which the limit can kill. An
    object may hold a model or a connection, so it stays in this process, as an async one does.
    """

    def __init__(self, given: Any, timeout: float | None = None, pass_score: float = 1.0) -> None:
        self.name, self.pass_score = plugin_name(given), pass_score
        found = load_plugin(given, "verifier") if isinstance(given, str) else given
        try:
            self.function: Any = found() if inspect.isclass(found) else found
        except Exception as error:
            raise StratagemError(
                f"The verifier '{self.name}' cannot be made without arguments: {error!r}. Give an "
                "instance of it."
            ) from error
        if not (callable(self.function) and (call := as_scoring(self.function))):
            raise StratagemError(f"The verifier '{self.name}' cannot be called. {FORMS}.")
        self.call, self.timeout = call, timeout or getattr(self.function, "_time_limit", _SECONDS)
        entries = (self.function, type(self.function).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, entries))
        self.patience = 0 if self.is_async else _QUICK_SECONDS
        module = sys.modules.get(given.partition(":")[0]) if isinstance(given, str) else None
        self.importable = hasattr(module, "__file__") and module is not sys.modules["__main__"]
        """Whether a worker process can load it by its name."""
        self.version = fingerprint(self.name, pass_score, *self._read_code())
        self._warned = False

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        if not hasattr(self.function, "extract"):
            return declared(problem.blind(), response, truncated)
        reply = without_thought(response)
        extract = partial(self._guard, self.function.extract, problem.blind())
        found = extract(reply)
        # An answer that needs the last word of a cut reply might have gone on.
        is_cut = truncated and extract(re.sub(r"(?<!\S)\S+\s*\Z", "", reply)) != found
        return None if found is None or is_cut else str(found)

    def extract(self, problem: Problem, response: str, truncated: bool) -> str | None:
        """Where nothing says what the answer is, a reply that is whole stands for it."""
        found = self.declared(problem, response, truncated)
        if found or truncated or problem.answer_pattern or hasattr(self.function, "extract"):
            return found
        return without_thought(response).strip() or None

    def equivalent(self, problem: Problem, first: str, second: str, pool: Pool) -> bool:
        if not hasattr(self.function, "equivalent"):
            return first.split() == second.split()
        return bool(self._guard(self.function.equivalent, problem, first, second))

    def submit(self, problem: Problem, answer: str, response: str, pool: Pool) -> Future[Verdict]:
        pool.calls += 1
        queue = pool.process_calls if self.importable else pool.thread_calls
        queue = pool.async_calls if self.is_async else queue
        return queue.submit(self._judge, problem, answer, without_thought(response), pool)

    def _read_code(self) -> tuple[str, str]:
        """Its name with the values that it holds, and its source: for a named one, its module's."""
        code, source = getattr(self.function, "func", self.function), ""
        with suppress(OSError, TypeError):
            code = code if inspect.isroutine(code) else type(code)
            source = inspect.getsource((self.importable and inspect.getmodule(code)) or code)
        return plugin_name(self.function), source

    def _judge(self, problem: Problem, answer: str, reply: str, pool: Pool) -> Verdict:
        try:
            score, feedback = self._score(problem, reply, pool)
        except BaseException as error:
            if pool.closed.done():
                raise CancelledError from None
            late = Failure(f"Timeout: no score within {self.timeout:g} s. See ::verifier_timeout=")
            failure = late if isinstance(error, OutOfTime) else as_failure(error)
            self._report(failure, problem, pool)
            return Verdict(answer, "timeout" if failure is late else "error", failure=failure.cause)
        passed = score >= self.pass_score
        return Verdict(answer, "correct" if passed else "wrong", score, feedback=feedback)

    def _score(self, problem: Problem, reply: str, pool: Pool) -> Score:
        call = partial(self.call, problem, reply)
        if self.is_async:
            return _read_score(pool.call_async(call, self.timeout))
        if self.importable:
            plain = replace(problem, verifier=None, scorer=None)
            return pool.call(partial(_load, self.name), (plain, reply), self.timeout)
        result = call_with_limit(call, self.timeout, pool.closed)
        if inspect.isawaitable(result):
            begun = [result]
            result = pool.call_async(lambda: begun.pop() if begun else call(), self.timeout)
        return _read_score(result)

    def _report(self, failure: Failure, problem: Problem, pool: Pool) -> None:
        kind = failure.cause.partition(":")[0]
        pool.failures[kind] += 1
        if pool.failures[kind] == 1:
            cause = ": ".join(filter(None, [failure.cause, failure.detail]))
            logger.warning(
                "The verifier '%s' failed on %s (%s). Such a response is left out of training, and "
                "is not counted as correct.",
                *(self.name, problem.place or f"problem {problem.id}", cause),
            )

    def _guard(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            if not self._warned:
                logger.warning(
                    "%s of the verifier '%s' raised %r. Such answers count as missing or unequal.",
                    *(method.__name__, self.name, error),
                )
            self._warned = True
            return None


def as_verifier(given: Any, timeout: float | None = None, pass_score: float = 1.0) -> Verifier:
    """Resolve what `Problem.verifier` may hold."""
    if isinstance(given, Verifier):
        return given
    if isinstance(given, str | type):
        return _resolve_name(given, timeout, pass_score)
    return CustomVerifier(given, timeout, pass_score)


@cache
def _resolve_name(given: Any, timeout: float | None, pass_score: float) -> Verifier:
    if given == "countdown":
        return CountdownVerifier()
    return CustomVerifier(given, timeout, pass_score)


def verification(problem: Problem) -> dict[str, str]:
    """What a stored record notes of how its problem was verified. Empty for plain maths."""
    version, kind = None, None
    extras: list[object] = [problem.tolerance] if problem.tolerance else []
    if problem.verifier:
        version = as_verifier(problem.verifier).version
        extras.append(describe_value(dict(problem.columns)))
    elif answer_type(problem) != answer_type(replace(problem, answer_type="math")):
        kind = answer_type(problem)
    parts = (version, kind, problem.answer_pattern, problem.aliases, *extras)
    return {"verifier": fingerprint(*parts)} if any(parts) else {}


def verified_alike(record: Any, problem: Problem) -> bool:
    """Whether stored work on a problem can be reused."""
    is_alike = record.get("verifier") == verification(problem).get("verifier")
    return is_alike and "failure" not in record


@cache
def _load(name: str) -> Callable[[Problem, str], Score]:
    """A named verifier, as a worker process calls it."""
    call = CustomVerifier(name).call

    def score(problem: Problem, reply: str) -> Score:
        result = call(problem, reply)
        return _read_score(asyncio.run(result) if inspect.iscoroutine(result) else result)

    return score


def _read_score(result: Any) -> Score:
    score, feedback = split_score(result)
    if isinstance(score, str | bytes) or not hasattr(score, "__float__") or not 0 <= score <= 1:
        raise Failure("ValueError: it gave no bool or number from 0 to 1", f"{result!r:.60}")
    return float(score), str(feedback)[:_LONGEST_FEEDBACK] if feedback else None
