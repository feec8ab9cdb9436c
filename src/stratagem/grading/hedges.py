"""Whether the text around a last answer adds to it, offers another, or takes it back."""

import re
from collections.abc import Sequence

from stratagem.grading.declarations import Declaration, before

_NEARBY = 200
_DOUBT = r"maybe|perhaps|possibly|alternatively|(?:might|may|could)(?: \w+){0,5} be"
_ALTERNATIVE = re.compile(rf"(?i)\b(?:or(?! rather)|{_DOUBT}|another possib\w+)\b")
_NEW_DOUBT = re.compile(rf"(?i)^\W*or\b(?! rather)|\b(?:{_DOUBT}|another possib\w+)\b")
_CORRECTION = re.compile(r"(?i)\b(?:wait|actually|rather|instead|sorry|mistake|wrong|correct\w*)\b")
_CONSEQUENCE = re.compile(r"(?i)\b(?:so|thus|hence|therefore|then|giv\w+|final)\b")
_SENTENCE_END = re.compile(r"[.!?](?=\W*\s)|\n\s*\n")
_FILLER = r"[\s$*]*(?:\\[()\[\]][\s$*]*)?"
_VALUE = r"-?\d+(?:[.,/]\d+)*\\?%?|\\d?frac\{\d+\}\{\d+\}|\(?[A-J]\b\)?"
_OFFERED_AFTER = re.compile(
    rf"{_FILLER}[.,;]?\s*\(?(?:(?i:or,?(?: (?:it )?(?:{_DOUBT}))?|(?:but |though )?(?:it )?(?:{_DOUBT}))"
    rf"(?: it(?: is|'s))?){_FILLER}(?:[a-z] ?= ?)?({_VALUE}){_FILLER}(?:[.,;?)\n]|or\b|$)"
)
_OFFERED_BEFORE = re.compile(
    rf"\b(?:is|be|either|:){_FILLER}({_VALUE}){_FILLER},? or(?: maybe)?{_FILLER}$"
)
_DENIAL = re.compile(rf"(?i)(?:\bnot|n't)(?: be| equal(?: to)?)?{_FILLER}$")
_RETRACTION = re.compile(
    r"(?i)^[\s$*]*(?:\\[)\]]\s*)?(?:\?|is (?:wrong|incorrect|not (?:right|correct|the answer)))"
    r"|\b(?:that|this|which|my answer)(?: answer)?(?:'s| is| was) "
    r"(?:wrong|incorrect|not (?:right|correct))|\bI(?:'ve| have)? made (?:a mistake|an error)"
)


def with_companions(response: str, last: Declaration, earlier: Sequence[Declaration]) -> str | None:
    """The last answer, joined with those given beside it: only a gold of several parts fits."""
    assert last.text is not None
    after = response[last.end : last.end + _NEARBY]
    if _DENIAL.search(before(response, last.start)) or _RETRACTION.search(after):
        return None
    pieces, texts, start = [last.text], {last.text}, last.start
    for box in reversed(earlier):
        joint = _joint(response[box.end : start]) if start - box.end <= _NEARBY else None
        if box.text is None or joint is None:
            break
        if box.text not in texts:
            pieces += [joint, box.text]
        texts.add(box.text)
        start = box.start
    if offered := _OFFERED_BEFORE.search(before(response, start)):
        pieces += [" or ", offered[1]]
    if offered := _OFFERED_AFTER.match(after):
        pieces = [offered[1], " or ", *pieces]
    return "".join(reversed(pieces))


def _joint(gap: str) -> str | None:
    """How the text between two boxes joins them; None if the second replaces the first."""
    *finished, sentence = _SENTENCE_END.split(gap)
    if not re.search(r"[^\W\d_]{2}", re.sub(r"\\[a-zA-Z]+|\band\b", "", gap)):
        return ", "
    if _CORRECTION.search(gap):
        return None
    if (_NEW_DOUBT if finished else _ALTERNATIVE).search(sentence):
        return " or "
    if not finished and re.search(r"\band\b", gap) and not _CONSEQUENCE.search(gap):
        return ", "
    return None
