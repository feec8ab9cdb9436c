"""The final answer that a response declares."""

import re
from collections.abc import Sequence
from itertools import islice
from string import ascii_uppercase

from stratagem.grading.declarations import Declaration, boxes, endorsed_options, marked_lines, tags
from stratagem.grading.hedges import with_companions
from stratagem.grading.options import option_letter
from stratagem.grading.statements import stated_in_prose, stated_value

_MOST_LINES_TRIED = 20
# After a box, a rounded value or a line of checking is no correction.
_AFTERTHOUGHT = re.compile(r"^(?:approximately|about|roughly)\b|=[^,;]*=")


def extract_answer(
    response: str, *, choices: Sequence[str] = (), truncated: bool = False
) -> str | None:
    """The last answer that `response` declares; the letter, where it names one of `choices`.

    Answers given side by side come back together (`4 or 9`), so that a hedge matches neither.
    With `truncated`, an answer that runs unclosed into the end of the text does not count.
    """
    response = response.rpartition("</think>")[2]
    enclosed = sorted(boxes(response) + tags(response))
    last = _last_statement(response, enclosed, choices) or next(reversed(enclosed), None)
    if last is None and choices:
        last = endorsed_options(response) or _lone_option(response, choices)
    if last is None:
        return None
    if truncated and last not in enclosed and response[last.end :].strip(" ") in ("", "."):
        return None
    if "<think>" in response and not _is_last_word(response, last):
        return None
    answer = with_companions(response, last, [box for box in enclosed if box.end <= last.start])
    return (answer and choices and option_letter(answer, choices)) or answer


def _last_statement(
    response: str, enclosed: Sequence[Declaration], choices: Sequence[str]
) -> Declaration | None:
    """The last answer in running text, unless a box or a tag opens after it."""
    for line in islice(marked_lines(response), _MOST_LINES_TRIED):
        if enclosed and line.start < enclosed[-1].start:
            break
        if enclosed and _AFTERTHOUGHT.search(line.text):
            continue
        if stated := stated_value(line, choices):
            return stated
        # Prose is often a remark, so it counts only as the last word and never against a box.
        if not enclosed and _is_last_word(response, line) and (stated := stated_in_prose(line)):
            return stated
    return None


def _lone_option(response: str, choices: Sequence[str]) -> Declaration | None:
    """A response that is only an option's letter, perhaps with its text."""
    line = response.strip()
    letter = option_letter(line, choices) if re.match(r"\W{0,3}[A-Z]\b", line) else None
    if letter and len(line) <= len(f"**({letter})** {choices[ascii_uppercase.index(letter)]}."):
        return Declaration(0, len(response.rstrip()), letter)
    return None


def _is_last_word(response: str, declaration: Declaration) -> bool:
    rest = re.sub(r"<[/|][^<>]{0,20}>", "", response[declaration.end :])
    return not re.search(r"\w", rest)
