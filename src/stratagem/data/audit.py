"""Filter out unusable problems (duplicates, no answer, evaluation overlap), and report why."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.data.fields.instructions import without_instructions
from stratagem.data.rows import excerpt, list_places

Check = Callable[[Sequence[Problem]], list[bool]]

_REASONS = {
    "no_answer": "no answer",
    "contradictory": "the same question as another row but a different answer",
    "duplicate": "the same question as an earlier row",
    "overlap": "a question that is also in the evaluation data",
    "ungradable": "an answer that cannot be graded",
    "too_long": "a prompt too long for the model",
}
_DECORATION = re.compile(r"[\s$]|\\left|\\right|\\[!,;]|(?<=\\)[dt](?=frac)")
_PLAIN_CHARACTERS = str.maketrans(
    "‘’′`´“”„«»″−–—‐×·÷。" + "".join(map(chr, range(0xFF01, 0xFF5F))),  # noqa: RUF001
    "'" * 5 + '"' * 6 + "----**/." + "".join(map(chr, range(0x21, 0x7F))),  # From full width.
)
_TYPESETTING = re.compile(
    r"\\?\$|\\[()\[\]!,; ]|\\(?:left|right|displaystyle)\b|(?<=\\)[dt](?=frac)|\\(?=%)"
)
_TIMES = re.compile(r"\\(?:times|cdot)(?![a-z])")
# The marks that end a sentence. Those of 5!, .5, 0.3... and "2, ?, 6" are part of the question.
_PUNCTUATION = re.compile(
    r"(?<=[^\W\d]{2}) *[.?!]+(?!(?<= \.)\d)|(?<!\.)\.(?![.\d])|(?<=\S)\?|[?:] *$"
)
_SPACE = re.compile(r"(?<!\d) | (?![\d.])")  # 1 1/2 is not 11/2.
_SMALL_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30}|/[1-9]\d{0,30})?")


@dataclass(frozen=True)
class Audit:
    """The problems kept, and the rows left out for each reason."""

    kept: list[Problem]
    total: int
    unique: int
    """Distinct questions, usable or not."""
    _left_out: dict[str, list[str]]
    """The places of the rows left out for each reason."""
    _unread: int = 0
    """Duplicates that were counted without being read."""
    revision: str | None = None
    """The commit of each source that came from the hub."""

    def counts(self) -> dict[str, int]:
        """Count the rows. Each is either kept or counted under exactly one reason."""
        left_out = {reason: self._count(reason) for reason in _REASONS}
        return {"total": self.total, "unique": self.unique, "kept": len(self.kept), **left_out}

    def messages(self) -> list[str]:
        return [
            f"{count:,} of {self.total:,} rows {'has' if count == 1 else 'have'} {description}"
            + (f": {list_places(rows, count - len(rows))}." if rows else ".")
            for reason, description in _REASONS.items()
            for rows, count in [(self._left_out[reason], self._count(reason))]
            if count
        ]

    def _count(self, reason: str) -> int:
        return len(self._left_out[reason]) + self._unread * (reason == "duplicate")


def audit(
    problems: Sequence[Problem],
    *,
    gradable: Check | None = None,
    too_long: Check | None = None,
    held_out: Iterable[Problem] = (),
    need_answers: bool = True,
    unread_repeats: int = 0,
) -> Audit:
    """Sort `problems` into those to use and those to report.

    The costly checks come last, so they see each question once however often it is repeated.
    """
    reasons: dict[int, str] = {}
    copies: dict[Hashable, list[int]] = {}
    for index, problem in enumerate(problems):
        alike = copies.setdefault(_duplicate_key(problem), [])
        if need_answers and not problem.checkable:
            reasons[index] = "no_answer"
        else:
            alike.append(index)
    for alike in copies.values():
        if len(alike) > 1 and _disagree([problems[index] for index in alike]):
            reasons.update(dict.fromkeys(alike, "contradictory"))
        else:
            # A copy that has an answer is worth more than an earlier one that has none.
            alike.sort(key=lambda index: not problems[index].checkable)
            reasons.update(dict.fromkeys(alike[1:], "duplicate"))

    def leave_out(reason: str, is_unfit: Check) -> None:
        left = [index for index in range(len(problems)) if index not in reasons]
        flags = is_unfit([problems[index] for index in left])
        reasons.update((index, reason) for index, flag in zip(left, flags, strict=True) if flag)

    if evaluated := {overlap_key(problem) for problem in held_out}:
        leave_out("overlap", lambda left: [overlap_key(problem) in evaluated for problem in left])
    if gradable and need_answers:
        leave_out("ungradable", lambda left: [not good for good in gradable(left)])
    if too_long:
        leave_out("too_long", too_long)

    places: dict[str, list[str]] = {reason: [] for reason in _REASONS}
    for index in sorted(reasons):
        places[reasons[index]].append(_place(problems[index]))
    kept = [problem for index, problem in enumerate(problems) if index not in reasons]
    return Audit(kept, len(problems) + unread_repeats, len(copies), places, unread_repeats)


def _duplicate_key(problem: Problem) -> Hashable:
    context = (problem.system, problem.history, problem.prefill, problem.episode)
    return " ".join(problem.question.split()), problem.choices, problem.images, context


def overlap_key(problem: Problem) -> str:
    """A hash that is equal for copies of a question, however they are typeset.

    It ignores case, spacing, closing punctuation, styles of quotes, maths delimiters, answer
    instructions and the order of options. Signs, operators and decimal points count.
    """
    question = _strip_typesetting(without_instructions(problem.question))
    history = [(role, _strip_typesetting(text)) for role, text in problem.history]
    choices = sorted(set(map(_strip_typesetting, problem.choices)))
    return fingerprint(question, choices, problem.images, history, *filter(None, [problem.episode]))


def _strip_typesetting(text: str) -> str:
    text = _TYPESETTING.sub("", text.translate(_PLAIN_CHARACTERS).casefold())
    text = _TIMES.sub("*", text).replace("\\div", "/").replace("…", "...")
    return _SPACE.sub("", " ".join(_PUNCTUATION.sub(" ", text).split()))


def _disagree(rows: Sequence[Problem]) -> bool:
    # A task with its own scorer may have many right answers.
    answers = {row.answer for row in rows if row.answer and not (row.scorer or row.verifier)}
    return len({_bare_value(answer) for answer in answers}) > 1


def _bare_value(answer: str) -> str | Fraction:
    bare = _DECORATION.sub("", answer)
    return Fraction(bare) if _SMALL_NUMBER.fullmatch(bare) else bare


def _place(problem: Problem) -> str:
    return problem.place or f"id {excerpt(problem.id)}"
