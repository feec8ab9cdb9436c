"""The built-in verifiers: one for each answer type, and one for a problem's own scorer."""

import re
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase

from stratagem.core.problem import AnswerType, Problem
from stratagem.verifiers.base import KeyedVerifier, Verdict, Verifier, declared, whole_reply
from stratagem.verifiers.choice import option_letter
from stratagem.verifiers.dates import read_date
from stratagem.verifiers.json_values import find_json, json_key
from stratagem.verifiers.listed_options import options_of
from stratagem.verifiers.maths.verifier import MathVerifier
from stratagem.verifiers.plain_text import FENCE, item_keys, text_key, undressed
from stratagem.verifiers.pool import Pool
from stratagem.verifiers.type_inference import answer_type

_UNLISTED_OPTIONS = ("",) * len(ascii_uppercase)
_LABEL = re.compile(r"[\w\\'&/+-]+(?:(?: |, |\.)[\w\\'&/+-]+){0,9}[.?!]?")
_SENTENCE = re.compile(
    r"(?i)(?<![\w-])(?:i|we|you|it|this|that|let|is|are|was|were|so|sure|ok|okay|hmm+)(?![\w-])"
)


class ChoiceVerifier(KeyedVerifier):
    """For multiple choice: an answer names an option by its letter or its text."""

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        return declared(replace(problem, choices=options_of(problem)), response, truncated)

    def key(self, problem: Problem, answer: str) -> Hashable | None:
        """The option's text, as some questions list one twice; else its letter."""
        letter = self.ballot(problem, answer)
        texts = dict(zip(ascii_uppercase, options_of(problem), strict=False))
        return letter and (texts.get(letter, "").strip() or (letter,))

    def ballot(self, problem: Problem, answer: str) -> str | None:
        options = options_of(problem)
        letter = option_letter(answer, options) if options else None
        if letter or problem.choices:
            return letter
        # The text may list more options than were found in it.
        return option_letter(answer, options + _UNLISTED_OPTIONS)


class TextVerifier(KeyedVerifier):
    """For answers that `read(answer, question)` gives a key."""

    def __init__(self, read: Callable[[str, str], Hashable | None]) -> None:
        self._read = read

    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return self._read(answer, problem.question)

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


class JsonVerifier(KeyedVerifier):
    longest = 1_000_000

    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return json_key(answer)

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        found = find_json(whole_reply(problem, response, False) or "")
        is_whole = found and (not truncated or found.endswith(("}", "]", "```")))
        return found if is_whole else declared(problem, response, truncated)


class ScorerVerifier(Verifier):
    """For a problem that brings its own `scorer`. Its answers are found by their type."""

    def declared(self, problem: Problem, response: str, truncated: bool) -> str | None:
        return _verifier_of_type(problem).declared(problem, response, truncated)

    def may_be_answer(self, problem: Problem, reply: str) -> bool:
        return _verifier_of_type(problem).may_be_answer(problem, reply)

    def submit(self, problem: Problem, answer: str, response: str, pool: Pool) -> Future[Verdict]:
        # Scorers expect plain text, but the prompt asks for a LaTeX box.
        forms = dict.fromkeys([answer, undressed(answer) or answer])
        return pool.check(answer, lambda: _accepts_any, problem.scorer, *forms)


def _verifier_of_type(problem: Problem) -> Verifier:
    """A scorer wants an option as it was written, and not its letter."""
    return VERIFIERS["exact" if (kind := answer_type(problem)) == "choice" else kind]


def _accepts_any(scorer: Callable[[str], float], *forms: str) -> bool:
    for form in forms[:-1]:
        with suppress(Exception):
            if scorer(form) >= 1:
                return True
    return scorer(forms[-1]) >= 1


def _read_set(answer: str, _: str) -> Hashable:
    is_empty = text_key(answer) in (r"\emptyset", r"\varnothing", "∅")
    return frozenset(() if is_empty else item_keys(answer))


SCORER = ScorerVerifier()
VERIFIERS: dict[AnswerType, Verifier] = {
    "math": MathVerifier(),
    "exact": TextVerifier(lambda answer, _: text_key(answer) or None),
    "choice": ChoiceVerifier(),
    "list": TextVerifier(lambda answer, _: item_keys(answer)),
    "set": TextVerifier(_read_set),
    "date": TextVerifier(read_date),
    "json": JsonVerifier(),
}
