"""The verifiers of the answer types. That of `math` is in `maths.verifier`."""

import re
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from string import ascii_uppercase

from stratagem.core.problem import AnswerType, Problem
from stratagem.verifiers.base import Status, Verifier, declared, whole_reply
from stratagem.verifiers.choice import option_letter, same_option
from stratagem.verifiers.dates import read_date
from stratagem.verifiers.json_values import find_json, json_key
from stratagem.verifiers.listed_options import options_of
from stratagem.verifiers.maths.notation import LONGEST_ANSWER
from stratagem.verifiers.plain_text import FENCE, item_keys, text_key

_UNLISTED_OPTIONS = ("",) * len(ascii_uppercase)
_LABEL = re.compile(r"[\w\\'&/+-]+(?:(?: |, |\.)[\w\\'&/+-]+){0,9}[.?!]?")
_SENTENCE = re.compile(
    r"(?i)(?<![\w-])(?:i|we|you|it|this|that|let|is|are|was|were|so|sure|ok|okay|hmm+)(?![\w-])"
)


class ChoiceVerifier(Verifier):
    """For multiple choice: an answer names an option by its letter or its text."""

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        return declared(replace(problem, choices=options_of(problem)), response, truncated)

    def check(self, problem: Problem, answer: str) -> Status:
        wanted, chosen = self.ballot(problem, problem.answer or ""), self.ballot(problem, answer)
        right = wanted and chosen and self.equivalent(problem, wanted, chosen)
        return "correct" if right else "wrong"

    def gradable(self, problem: Problem) -> bool:
        return self.ballot(problem, problem.answer or "") is not None

    def equivalent(self, problem: Problem, first: str, second: str) -> bool:
        return same_option(first, second, options_of(problem) + _UNLISTED_OPTIONS)

    def ballot(self, problem: Problem, answer: str) -> str | None:
        options = options_of(problem)
        letter = option_letter(answer, options) if options else None
        if letter or problem.choices:
            return letter
        # The text may list more options than were found in it.
        return option_letter(answer, options + _UNLISTED_OPTIONS)


class _KeyedVerifier(Verifier):
    """Two answers are the same if they have the same key."""

    longest = 10 * LONGEST_ANSWER

    @abstractmethod
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        """None if `answer` is not of this type."""

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        """A reply that is only a label has declared it. After a sentence, a cue may still help."""
        if found := declared(problem, response, truncated):
            return found
        reply = whole_reply(problem, response, truncated)
        is_label = reply and _LABEL.fullmatch(reply) and not _SENTENCE.search(reply)
        return self.ballot(problem, reply) if reply and is_label else None

    def may_be_answer(self, problem: Problem, reply: str) -> bool:
        is_one_piece = "\n" not in reply or FENCE.fullmatch(reply)
        return bool(is_one_piece and self.ballot(problem, reply))

    def check(self, problem: Problem, answer: str) -> Status:
        if len(answer) > self.longest:
            return "timeout"
        return "correct" if self.equivalent(problem, problem.answer or "", answer) else "wrong"

    def gradable(self, problem: Problem) -> bool:
        return self.ballot(problem, problem.answer or "") is not None

    def equivalent(self, problem: Problem, first: str, second: str) -> bool:
        key = self.key(problem, first)
        return key is not None and key == self.key(problem, second)

    def ballot(self, problem: Problem, answer: str) -> str | None:
        is_read = answer.strip() and len(answer) <= self.longest
        return answer if is_read and self.key(problem, answer) is not None else None


class ExactVerifier(_KeyedVerifier):
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return text_key(answer) or None


class ListVerifier(_KeyedVerifier):
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return item_keys(answer)


class SetVerifier(_KeyedVerifier):
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        is_empty = text_key(answer) in (r"\emptyset", r"\varnothing", "∅")
        return frozenset(() if is_empty else item_keys(answer))


class DateVerifier(_KeyedVerifier):
    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return read_date(answer, problem.question)


class JsonVerifier(_KeyedVerifier):
    longest = 1000 * LONGEST_ANSWER

    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return json_key(answer)

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        found = find_json(whole_reply(problem, response, False) or "")
        is_whole = found and (not truncated or found.endswith(("}", "]", "```")))
        return found if is_whole else declared(problem, response, truncated)


VERIFIERS: dict[AnswerType, Verifier] = {
    "exact": ExactVerifier(),
    "choice": ChoiceVerifier(),
    "list": ListVerifier(),
    "set": SetVerifier(),
    "date": DateVerifier(),
    "json": JsonVerifier(),
}
