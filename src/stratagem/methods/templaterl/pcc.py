"""Problem condition complexity (PCC; TemplateRL, Section 3.1), and counts of sub-questions."""

import asyncio
import re
from dataclasses import dataclass, field, replace
from typing import Literal

from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.core.wording import request
from stratagem.methods.writer import Writer

Estimator = Literal["model", "lexical"]
Measure = Literal["conditions", "subquestions"]

_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_QUANTITY = re.compile(
    # A dollar sign before a number and a word is a price, not the start of a formula.
    r"\$(?![\d.,]+\s+[a-z]{2})[^$]{1,200}\$|\\\(.{1,200}?\\\)|\\\[.{1,400}?\\\]|\d+(?:[.,/:]\d+)*"
    rf"|\b(?:{'|'.join(_WORDS[2:])}|dozen|half|twice|double|triple)\b",
    re.IGNORECASE | re.DOTALL,
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
_TASK = re.compile(r"^(?:find|compute|calculate|determine|evaluate|express)\b|\?$", re.IGNORECASE)
_COUNT = re.compile(rf"[\s*:$]*(\d\d?|{'|'.join(_WORDS)})\b(?![.,]\d)", re.IGNORECASE)
_RELATION = re.compile(
    r"\b(?:more|fewer|less|times|each|per|twice|half|then|after|later|left|remain\w*|percent|"
    r"average|ratio|sum|product|difference|total|area|perimeter|such that|where)\b|%",
    re.IGNORECASE,
)
_OPENINGS = {
    "conditions": "The number of given conditions is",
    "subquestions": "The number of smaller questions is",
}


def count_conditions(question: str) -> int:
    """Lexical PCC: count the quantities and formulas, and the statements that hold none."""
    marked = _QUANTITY.sub("\0", question.strip())
    return sum(
        sentence.count("\0") or not _TASK.search(sentence)
        for sentence in _SENTENCE_END.split(marked)
    )


def count_subquestions(question: str) -> int:
    """Count the things asked, and the relations that have to be worked out on the way."""
    asked = sum(bool(_TASK.search(part)) for part in _SENTENCE_END.split(question.strip()))
    return max(asked, 1) + len(_RELATION.findall(question))


_LEXICAL = {"conditions": count_conditions, "subquestions": count_subquestions}


@dataclass
class PCCEstimator:
    """Estimates PCC. The model's counts are cached, so that training does not change retrieval."""

    estimator: Estimator
    replies: dict[str, int | None] = field(default_factory=dict)
    """None is a reply without a count, for which the lexical count stands in."""
    _asking: dict[str, asyncio.Lock] = field(default_factory=dict)

    @property
    def unparsed(self) -> int:
        return sum(count is None for count in self.replies.values())

    async def of(
        self, problem: Problem, writer: Writer | None, measure: Measure = "conditions"
    ) -> int:
        asks = self.estimator == "model"
        count = await self.reply(problem, writer, measure) if writer and asks else None
        return _LEXICAL[measure](problem.question) if count is None else count

    async def reply(
        self, problem: Problem, writer: Writer, measure: Measure = "conditions"
    ) -> int | None:
        key = _key(problem, measure)
        if key not in self.replies:
            try:
                async with self._asking.setdefault(key, asyncio.Lock()):
                    if key not in self.replies:
                        self.replies[key] = await _ask(problem, writer, measure)
            finally:
                # Also when cancelled, as a lock belongs to one event loop.
                self._asking.pop(key, None)
        return self.replies[key]

    def replies_to(self, problem: Problem) -> dict[str, int | None]:
        keys = (_key(problem, measure) for measure in _LEXICAL)
        return {key: self.replies[key] for key in keys if key in self.replies}


def _key(problem: Problem, measure: str) -> str:
    return fingerprint(problem.question, measure, *filter(None, [problem.system]), *problem.history)


async def _ask(problem: Problem, writer: Writer, measure: Measure) -> int | None:
    question = writer.prompter.statement(replace(problem, choices=()))
    asked = writer.prompter.in_chat(problem, request(f"count-{measure}", question=question))
    reply = await writer.at(0).ask(asked, "count", 6, opening=_OPENINGS[measure])
    if not (found := _COUNT.match(reply.text)):
        return None
    return int(found[1]) if found[1].isdigit() else _WORDS.index(found[1].lower())
