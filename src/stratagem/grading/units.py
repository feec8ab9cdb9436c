"""Telling a value from the unit that follows it."""

import re
from string import ascii_lowercase
from typing import NamedTuple

from stratagem.grading.notation import UPRIGHT
from stratagem.grading.numbers import read_number

QUALIFIER = re.compile(
    r"(?i)n't\b|\b(?:or|not|no|never|cannot|unable|than|least|most|maybe|perhaps|possibly|if"
    r"|unless|wrong|incorrect|except|plus|minus|negative|over|under|above|below|divided|root"
    r"|power|factorial|twice|double|half|halves|thirds?|fourths?|fifths?|sixths?|eighths?|tenths?"
    r"|dozens?|(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?|one|two|three|four|five|six"
    r"|seven|eight|nine|ten)\b"
)
"""Words that change or withdraw the number beside them, so they may not be dropped."""

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALED = re.compile(rf"(?i)([-\d.]+)[ ~]*({'|'.join(_SCALES)})\b")
_CURRENCIES = {"¤": "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee"}
_ABBREVIATIONS = dict(
    pair.split("=")
    for pair in re.findall(
        r"\S+",
        """mm=millimeter cm=centimeter m=meter km=kilometer in=inch inches=inch ft=foot feet=foot
        yd=yard mi=mile mg=milligram g=gram kg=kilogram lb=pound lbs=pound oz=ounce l=liter
        ml=milliliter s=second sec=second min=minute h=hour hr=hour hrs=hour deg=degree
        rad=radian usd=dollar sq=square squared=square cu=cubic cubed=cubic mph=mile/hour
        am=am pm=pm hz=hertz""",
    )
)
_WORD = r"[^\W\d_]+\.?(?:[^\W\d_]\.?)?(?:\^\{-?\d\})?"
_VALUE_END = re.compile(r"[\d})\]]|\\pi(?![a-z])")
_WORDS = re.compile(rf"[ ~]*\(?{_WORD}(?:[ ~/-]+(?:\^\{{-?\d\}}|{_WORD})){{0,7}}\)?")
_BASE = re.compile(r"(\d[\dA-F]*) ?_ ?\{? ?(\d+) ?\}?")


class Quantity(NamedTuple):
    value: str
    unit: frozenset[str]
    """The words of the unit, each spelled one way; empty where none is given."""


def read_quantity(text: str) -> Quantity:
    if based := _BASE.fullmatch(text):
        return Quantity(based[1], frozenset({f"base {based[2]}"}))
    words = [name for symbol, name in _CURRENCIES.items() if symbol in text]
    text = re.sub(f"[{''.join(_CURRENCIES)}] ?", "", text).strip()
    text = _SCALED.sub(lambda found: rf"{found[1]}\cdot10^{{{_SCALES[found[2].lower()]}}}", text)
    text = text.replace("%", "~percent ").strip()
    text = re.sub(r"\^ ?\\circ(?=[ ~]*[CF]?$)", "~degree ", text).strip()
    text = re.sub(r"^(\d+)(?:st|nd|rd|th)\b", r"\1", text)
    for end in _VALUE_END.finditer(text):
        value, rest = text[: end.end()], text[end.end() :]
        if _is_unit(rest, after_number=read_number(value) is not None):
            text = value
            words += _spell_out(rest)
            break
    return Quantity(text.replace(UPRIGHT, " ").strip(), frozenset(words))


def _is_unit(text: str, *, after_number: bool) -> bool:
    if not _WORDS.fullmatch(text) or QUALIFIER.search(text):
        return False
    first, *others = re.findall(r"[^\W\d_]+", text.replace(".", ""))
    if first in ("squared", "cubed") or (first == "times" and others and len(others[0]) == 1):
        return False
    if text.startswith(UPRIGHT):
        return True
    spaced = text.startswith(" ")
    if first.lower() in _ABBREVIATIONS:
        # `2m` is twice m, and `2 m` is two metres.
        return len(first) > 1 or (spaced and after_number)
    is_word = len(first) > 2 and re.search("[aeiou]", first) and first not in ascii_lowercase
    return spaced and bool(is_word)


def _spell_out(unit: str) -> list[str]:
    unit = unit.lower().replace(".", "").replace("^{2}", " square").replace("^{3}", " cubic")
    words = (_ABBREVIATIONS.get(word, word) for word in re.findall(r"\w+", unit))
    return [
        re.sub(r"tre$", "ter", part.removesuffix("s") or part)
        for word in words
        for part in word.split("/")
        if part != "per"
    ]
