"""The options that say how a source's answers are verified. Every kind of source takes them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from stratagem.core.config import Config
from stratagem.core.errors import suggest
from stratagem.core.plugins import load_plugin, require
from stratagem.core.problem import AnswerType, Problem
from stratagem.verifiers.custom import as_verifier

_SHIPPED = ("judge", "countdown", "tests")


class VerifierOptions(Config):
    verifier: Any = None
    """`module:name` of `f(problem, response)`, `judge`, `countdown` or `tests`."""
    verifier_timeout: float | None = Field(default=None, gt=0, le=86_400)
    """Seconds for one response; 30 by default."""
    pass_score: float = Field(default=1.0, gt=0, le=1)
    """The least score that counts as correct."""
    answer_type: AnswerType | None = None
    answer_pattern: str | None = None

    @field_validator("answer_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is no regular expression: {error}. Correct it.") from None
        return pattern

    @model_validator(mode="after")
    def _check_verifier(self) -> Self:
        name = self.verifier
        if isinstance(name, str) and ":" not in name and name not in _SHIPPED:
            raise ValueError(
                f"there is no verifier '{name}'. {suggest(name, [*_SHIPPED, 'module:name'])}"
            )
        if name and self.answer_type:
            raise ValueError("a verifier takes the place of answer_type. Keep one of the two.")
        return self


class SourceVerifierOptions(VerifierOptions):
    judge: str | None = None
    """For `verifier=judge`: a model or an endpoint."""
    rubric: str | None = None
    """For `verifier=judge`: a text file, or the text itself."""

    @model_validator(mode="after")
    def _check_judge(self) -> Self:
        if (self.verifier == "judge") != bool(self.judge) or (self.rubric and not self.judge):
            raise ValueError("a model judge is written verifier=judge,judge=MODEL[,rubric=FILE].")
        return self


def with_verifier(problems: Sequence[Problem], options: VerifierOptions) -> list[Problem]:
    """Give each problem what the options state, and resolve any verifier that it has."""
    stated = {name: getattr(options, name) for name in ("answer_type", "answer_pattern")}
    if given := options.verifier:
        if isinstance(options, SourceVerifierOptions) and options.judge:
            # By name, since the judge needs an engine and this folder may import none.
            given = load_plugin("stratagem:Judge", "verifier")(options.judge, options.rubric)
        if given == "tests":
            require("pydantic_monty", "sandbox", "The verifier `tests`")
            given = "stratagem.verifiers.sandbox:run_tests"
        stated["verifier"] = as_verifier(given, options.verifier_timeout, options.pass_score)
    changes = {name: value for name, value in stated.items() if value}
    own = {id(p.verifier): p.verifier for p in problems if p.verifier and not given}
    resolved: dict[int, Any] = {
        key: {"verifier": as_verifier(verifier)} for key, verifier in own.items()
    }
    if not (changes or resolved):
        return list(problems)
    return [replace(p, **changes, **resolved.get(id(p.verifier), {})) for p in problems]
