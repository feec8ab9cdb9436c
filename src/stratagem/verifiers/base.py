"""The verifier interface. `Grader` picks one for each problem, and calls it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from stratagem.core.problem import Problem
from stratagem.verifiers.extraction.final_answer import extract_answer
from stratagem.verifiers.extraction.thoughts import without_thought
from stratagem.verifiers.extraction.turns import own_turn

if TYPE_CHECKING:
    from stratagem.verifiers.pool import Pool

Status = Literal["correct", "wrong", "no_answer", "timeout", "bad_gold", "error"]


@dataclass(frozen=True, slots=True)
class Verdict:
    extracted: str | None
    status: Status
    """`timeout` covers every answer that is too costly: in time, memory or length."""
    score: float | None = None
    """From a user's verifier, between 0 and 1."""
    failure: str | None = None
    """Why a user's verifier gave no score."""
    feedback: str | None = None
    """Why the answer is wrong, where the verifier can say. It may give the answer away."""

    @property
    def reward(self) -> float:
        """NaN after a failure, which leaves the rollout out of training."""
        return (
            math.nan if self.failure else float(self.correct if self.score is None else self.score)
        )

    def record(self) -> dict[str, object]:
        names = ("status", "score", "failure", "feedback")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def correct(self) -> bool:
        return self.status == "correct"


def settle(answer: str | None, status: Status) -> Future[Verdict]:
    """A verdict that needs no waiting."""
    verdict = Future[Verdict]()
    verdict.set_result(Verdict(answer, status))
    return verdict


def declared(problem: Problem, response: str, truncated: bool) -> str | None:
    """The last match of the problem's `answer_pattern`, or else a box, tag or answer line."""
    if not problem.answer_pattern:
        return extract_answer(
            response, choices=problem.choices, truncated=truncated, question=problem.question
        )
    pattern = re.compile(problem.answer_pattern, re.MULTILINE)
    turn = own_turn(response, problem.question, lambda text: pattern.search(without_thought(text)))
    text, truncated = without_thought(turn), truncated and turn == response
    *_, last = None, *pattern.finditer(text)
    if not last:
        return None
    group = next((n for n, part in enumerate(last.groups(), 1) if part is not None), 0)
    # An answer that runs into the token cap might have gone on.
    return None if truncated and last.end(group) == len(text) else last[group].strip() or None


def whole_reply(problem: Problem, response: str, truncated: bool) -> str | None:
    """The reply without its emphasis, unless it was cut off or the task has an answer line."""
    turn = own_turn(response, problem.question, str.strip)
    if problem.answer_pattern or (truncated and turn == response):
        return None
    reply = without_thought(turn).strip()
    return re.sub(r"^(\*{1,3}|_{2,3}|`)([^*`]+)\1\.?$", r"\2", reply) or None


class Verifier(ABC):
    """Checks one kind of answer. Votes lack the gold, so they use nothing that reads it."""

    name = version = ""
    """Of a verifier that a source names. The version changes whenever its verdicts may."""
    patience: float | None = None
    """The seconds that sampling may be held up for a verdict. None is for as long as it takes."""

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        """The answer that a response states as such, after which it needs no cue."""
        return declared(problem, response, truncated)

    def extract(self, problem: Problem, response: str, truncated: bool) -> str | None:
        """The declared answer, or else a whole reply that may be one."""
        found = self.declared(problem, response, truncated)
        reply = None if found else whole_reply(problem, response, truncated)
        return reply if reply and self.may_be_answer(problem, reply) else found

    def may_be_answer(self, problem: Problem, reply: str) -> bool:
        """Whether a reply that declares nothing has the form of a bare answer."""
        return False

    @abstractmethod
    def submit(self, problem: Problem, answer: str, response: str, pool: "Pool") -> Future[Verdict]:
        """Start to judge `answer`, which was extracted from `response`."""

    def golds(self, problem: Problem) -> list[str]:
        """The gold, and the aliases that can be graded."""
        usable = (a for a in problem.aliases if self.gradable(replace(problem, answer=a)))
        return [problem.answer or "", *usable]

    def gradable(self, problem: Problem) -> bool:
        """Whether any answer could be marked correct."""
        return True

    def equivalent(self, problem: Problem, first: str, second: str, pool: "Pool") -> bool:
        """Whether two answers count as one in a vote."""
        return first == second

    def ballot(self, problem: Problem, answer: str) -> str | None:
        """The form in which an answer votes; None if it cannot."""
        return answer


class KeyedVerifier(Verifier):
    """Two answers are the same if they have the same key."""

    longest = 10_000
    """Characters."""

    @abstractmethod
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        """None if `answer` is not of this type."""

    def submit(self, problem: Problem, answer: str, response: str, pool: "Pool") -> Future[Verdict]:
        if len(answer) > self.longest:
            return settle(answer, "timeout")
        right = any(self.equivalent(problem, gold, answer, pool) for gold in self.golds(problem))
        return settle(answer, "correct" if right else "wrong")

    def gradable(self, problem: Problem) -> bool:
        return self.ballot(problem, problem.answer or "") is not None

    def equivalent(self, problem: Problem, first: str, second: str, pool: "Pool") -> bool:
        key = self.key(problem, first)
        return key is not None and key == self.key(problem, second)

    def ballot(self, problem: Problem, answer: str) -> str | None:
        is_read = answer.strip() and len(answer) <= self.longest
        return answer if is_read and self.key(problem, answer) is not None else None
