"""Finding the places where a response states an answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stratagem.grading.notation import LONGEST_ANSWER, closing_braces

_BOX = re.compile(
    r"\\(?:boxed|fbox|framebox)(?![a-zA-Z]) {0,3}(?:(\{)|(-?\d+(?:\.\d+)?|[A-Za-z]\b))?"
)
_MENTION = re.compile(r"(?i)\b(?:in|into|within|inside|using|with|use)(?: a| the)?[ $`\\(]*$")
_PLACEHOLDER = re.compile(r"(?i)[\s.?]*|\W*(?:your |final |the )*answer(?: here)?\W*")
_MARKER = re.compile(
    r"(?im)(?P<hashes>(?<!#)####(?!#))"
    r"|\b(?:answers?(?: to (?:the|this|your) \w{1,12})?|(?:correct|best|right) (?:option|choice))"
    r"[*_]{0,2}(?:,? (?:then|therefore),?)?"
    r"(?: ?[:=\uff1a]| (?:is|are|equals|(?:would|will|should|must) be)\b[*_]{0,2} ?:?)"
    r"|\bfinal answer[*_ ]{0,3}$|^[#* ]{1,8}answer[*_ ]{0,3}$|答案(?:是|为)?[:\uff1a]?"
)
_SUPPOSITION = re.compile(
    r"(?i)\b(?:(?:if|whether|suppose|assume|assuming|unless|not sure|doubt|(?:n't|not) think)"
    r"(?: that)? (?:the|my|our|your)(?: final| correct)?|wrong|incorrect|previous|earlier)\W*$"
)
_CLOSERS = {"$$": "$$", r"\[": r"\]"}


class Declaration(NamedTuple):
    start: int
    end: int
    text: str | None
    """None where an answer was begun and left empty or unfinished."""


def boxes(response: str) -> list[Declaration]:
    found: list[Declaration] = []
    closing = closing_braces(response) if "box" in response else {}
    for box in _BOX.finditer(response):
        start, end, text = box.start(), box.end(), box[2]
        if found and start < found[-1].end:
            continue
        if box[1] and end - 1 in closing:
            text, end = response[end : closing[end - 1]].strip(), closing[end - 1] + 1
        if text and not _PLACEHOLDER.fullmatch(text[:LONGEST_ANSWER]):
            found.append(Declaration(start, end, text))
        elif (box[1] and text is None) or not _MENTION.search(before(response, start)):
            found.append(Declaration(start, end, None))
    return found


def tags(response: str) -> list[Declaration]:
    found = []
    for tag in re.finditer(r"(?is)<answer>((?:(?!</?answer>).)*+)(</answer>)?", response):
        if tag[2] or not _MENTION.search(before(response, tag.start())):
            text = tag[1].strip() if tag[2] and not _PLACEHOLDER.fullmatch(tag[1][:100]) else None
            found.append(Declaration(tag.start(), tag.end(), text))
    return found


def marked_lines(response: str) -> Iterator[tuple[Declaration, bool]]:
    """What follows `The answer is`, `Answer:` or `####`, last first; and whether it was `####`."""
    for marker in reversed(list(_MARKER.finditer(response))):
        if _SUPPOSITION.search(before(response, marker.start())):
            continue
        window = response[marker.end() : marker.end() + LONGEST_ANSWER]
        rest = re.sub(r"^(?:\*\*(?=\s))?[\s:]*", "", window)
        closer = _CLOSERS.get(rest[:2])
        if closer and closer in rest[2:]:
            line = rest[: rest.index(closer, 2) + 2]
        else:
            line = re.split(r"[\r\n]|</|<\|", rest, maxsplit=1)[0]
        end = marker.end() + len(window) - len(rest) + len(line)
        yield Declaration(marker.start(), end, line), bool(marker["hashes"])


def before(response: str, position: int) -> str:
    return response[max(0, position - 60) : position]
