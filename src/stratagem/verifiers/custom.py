"""A user's verifier: a function or a class that scores a whole response."""

import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.plugins import load_plugin, plugin_name
from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.verifiers.arguments import FORMS, bound_by_name, split_score
from stratagem.verifiers.base import Status, Verifier, declared
from stratagem.verifiers.countdown import CountdownVerifier
from stratagem.verifiers.extraction.thoughts import without_thought

logger = logging.getLogger(__name__)

_SECONDS = 30.0
_LONGEST_FEEDBACK = 2000


class CustomVerifier(Verifier):
    """Wraps `f(problem, response)`. `verifiers.runner` calls it, under its time limit."""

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
        call = bound_by_name(self.function, self.name) if callable(self.function) else None
        if not call:
            raise StratagemError(f"The verifier '{self.name}' cannot be called. {FORMS}")
        self.call, self.timeout = call, timeout or getattr(self.function, "_time_limit", _SECONDS)
        entries = (self.function, type(self.function).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, entries))
        module = sys.modules.get(given.partition(":")[0]) if isinstance(given, str) else None
        self.importable = hasattr(module, "__file__") and module is not sys.modules["__main__"]
        """Whether a worker process can load it by its name."""
        self.is_slow = self._warned = False

    @cached_property
    def version(self) -> str:
        """Changes with the code, so that work that an earlier version judged is done again."""
        code = getattr(self.function, "func", self.function)
        with suppress(OSError, TypeError):
            code = code if inspect.isroutine(code) else type(code)
            code = inspect.getsource((inspect.getmodule(code) or code) if self.importable else code)
        settings = getattr(self.function, "settings", None)
        return fingerprint(
            self.name, code if isinstance(code, str) else "", self.pass_score, settings
        )

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        if not hasattr(self.function, "extract"):
            return declared(problem, response, truncated)
        found = self._guarded(self.function.extract, problem, without_thought(response))
        return None if found is None else str(found)

    def extract(self, problem: Problem, response: str, truncated: bool) -> str | None:
        """Where nothing says what the answer is, the whole reply stands for it."""
        found = self.declared(problem, response, truncated)
        says = problem.answer_pattern or hasattr(self.function, "extract")
        return found if found or says else without_thought(response).strip() or None

    def check(self, problem: Problem, answer: str) -> Status:
        raise TypeError("A user's verifier needs the whole response. Call Grader.submit.")

    def equivalent(self, problem: Problem, first: str, second: str) -> bool:
        if not hasattr(self.function, "equivalent"):
            return first.split() == second.split()
        return bool(self._guarded(self.function.equivalent, problem, first, second))

    def _guarded(self, method: Callable[..., Any], *arguments: Any) -> Any:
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
    """From what `Problem.verifier` may hold."""
    if isinstance(given, Verifier):
        return given
    if isinstance(given, str | type):
        return _named(given, timeout, pass_score)
    return CustomVerifier(given, timeout, pass_score)


@cache
def _named(given: Any, timeout: float | None, pass_score: float) -> Verifier:
    return (
        CountdownVerifier() if given == "countdown" else CustomVerifier(given, timeout, pass_score)
    )


def verification(problem: Problem) -> dict[str, str]:
    """What a stored record notes of how its problem was verified. Empty for the default."""
    verifier = problem.verifier and as_verifier(problem.verifier)
    kind = problem.answer_type if problem.answer_type not in ("math", "choice") else None
    parts = (verifier and getattr(verifier, "version", "countdown"), kind, problem.answer_pattern)
    return (
        {"verifier": fingerprint(*parts, problem.aliases)} if any((*parts, problem.aliases)) else {}
    )


def verified_alike(record: Any, problem: Problem) -> bool:
    """Whether stored work on a problem can be reused."""
    return (
        record.get("verifier") == verification(problem).get("verifier") and "failure" not in record
    )


def checked_score(result: Any) -> tuple[float, str | None]:
    """The score and the feedback in what a verifier returned."""
    score, feedback = split_score(result)
    if isinstance(score, str | bytes) or not hasattr(score, "__float__") or not 0 <= score <= 1:
        raise ValueError(f"it returned {result!r:.60}, and not a bool or a number from 0 to 1")
    return float(score), str(feedback)[:_LONGEST_FEEDBACK] if feedback else None


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:300]
