"""The final answer that a response declares."""

import re
from collections.abc import Sequence
from itertools import islice

from stratagem.grading.declarations import Declaration, boxes, marked_lines, tags
from stratagem.grading.hedges import with_companions
from stratagem.grading.options import option_letter
from stratagem.grading.statements import first_clause, is_value, sole_number

_MOST_LINES_TRIED = 20
_ENDORSED_OPTION = re.compile(
    r"(?:(?i:option|choice) \(?|\()([A-Z])\)?\** is (?:the )?(?:correct|right|best)\b"
    r"|\bI (?:choose|pick|select) (?:option )?\(?([A-Z])\)?(?=\.|$)"
)


def extract_answer(
    response: str, *, choices: Sequence[str] = (), truncated: bool = False
) -> str | None:
    """The last answer that `response` declares; the letter, where it names one of `choices`.

    Answers given side by side come back together (`4 or 9`), so that a hedge matches neither.
    With `truncated`, an answer that runs into the end of the text does not count.
    """
    response = response.rpartition("</think>")[2]
    enclosed = sorted(boxes(response) + tags(response))
    last = _last_statement(response, enclosed, choices, truncated)
    if last is None and enclosed:
        last = enclosed.pop()
    if last is None and choices:
        last = _chosen_option(response, choices, truncated)
    if last is None or last.text is None:
        return None
    if "<think>" in response and not _is_last_word(response, last):
        return None
    answer = with_companions(response, last, [box for box in enclosed if box.end <= last.start])
    return answer and ((choices and option_letter(answer, choices)) or answer)


def _last_statement(
    response: str, enclosed: Sequence[Declaration], choices: Sequence[str], truncated: bool
) -> Declaration | None:
    """The last answer in running text, if it comes after every box and tag has opened."""
    for line, after_hashes in islice(marked_lines(response), _MOST_LINES_TRIED):
        if enclosed and line.start < enclosed[-1].start:
            break
        assert line.text is not None
        clause, length = (
            (line.text.strip(), len(line.text)) if after_hashes else first_clause(line.text)
        )
        stated = Declaration(line.start, line.end - len(line.text) + length, clause)
        if truncated and response[stated.end :].strip(" ") in ("", ".") and _is_open(response):
            return stated._replace(text=None)
        if clause.endswith("?"):
            continue
        if choices:
            if option_letter(line.text, choices):
                return line
            if option_letter(clause, choices):
                # The letter is fine by itself, so the rest of the line casts doubt on it.
                return stated if length > 3 else line
        if is_value(clause):
            return stated
        # Prose is often a remark or a heading, so it counts only as the last word.
        if not enclosed and _is_last_word(response, line):
            if not re.search(r"\d", clause):
                return stated if re.search(r"\w[^:]?$", clause) else None
            return stated._replace(text=None if after_hashes else sole_number(clause))
    return None


def _chosen_option(response: str, choices: Sequence[str], truncated: bool) -> Declaration | None:
    endorsed = list(_ENDORSED_OPTION.finditer(response))
    if endorsed:
        letters = dict.fromkeys(found[1] or found[2] for found in endorsed)
        return Declaration(endorsed[-1].start(), endorsed[-1].end(), " or ".join(letters))
    line = response.strip()
    if not truncated and "\n" not in line and re.match(r"\W*[A-Z]\b", line):
        return Declaration(0, len(response), option_letter(line, choices))
    return None


def _is_open(response: str) -> bool:
    """A last `27` or `27.` may be the start of 27.5."""
    return not re.search(r"\D\. *$|\d\. +$", response[-10:])


def _is_last_word(response: str, declaration: Declaration) -> bool:
    return not re.search(r"\w", re.sub(r"<[/|][^<>]{0,20}>", "", response[declaration.end :]))
