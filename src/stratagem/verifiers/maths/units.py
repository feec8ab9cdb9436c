"""Telling a value from the unit that follows it."""

import re
from string import ascii_lowercase
from typing import NamedTuple

from stratagem.verifiers.maths.languages import FOREIGN_QUALIFIER, scale_at
from stratagem.verifiers.maths.notation import DOLLAR, UPRIGHT
from stratagem.verifiers.maths.numbers import NUMBER_WORDS, read_number

PERCENT = "percent"

_SCALES = ("hundred", "thousand", "million", "billion", "trillion")

QUALIFIER = re.compile(
    r"(?i)n't\b|\b(?:or|not|no|never|cannot|unable|wrong|incorrect|except|if|unless|when"
    r"|maybe|perhaps|possibly|than|least|most|over|under|above|below"
    r"|plus|minus|negative|divided|root|power|factorial|twice|double|half|halves"
    r"|thirds?|fifths?|eighths?|ninths?|twelfths?|dozens?|lakhs?|crores?|gross|scores|false|untrue"
    r"|halved|doubled|tripled?|thrice|\w+teen(?:th)?s?"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ies|ieths?)"
    rf"|(?:{'|'.join([*NUMBER_WORDS, *_SCALES])})(?:th)?s?)\b"
    rf"|{FOREIGN_QUALIFIER}"
)
"""Words that change or withdraw the number beside them, so they may not be dropped."""

_CURRENCIES = {DOLLAR: "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee", "¢": "cent"}
_CURRENCIES |= {"₽": "rouble", "₩": "won", "₺": "lira", "₫": "dong", "฿": "baht", "₴": "hryvnia"}
_SPELLINGS = {
    "meter": "m metre",
    "millimeter": "mm millimetre",
    "centimeter": "cm centimetre",
    "kilometer": "km kilometre",
    "inch": "in inches",
    "foot": "ft feet",
    "yard": "yd",
    "mile": "mi",
    "gram": "g",
    "milligram": "mg",
    "kilogram": "kg",
    "pound": "lb",
    "ounce": "oz",
    "liter": "l litre",
    "milliliter": "ml millilitre",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "mile per hour": "mph",
    "am": "am",
    "pm": "pm",
    "degree": "deg",
    "radian": "rad",
    "dollar": "usd",
    "square": "sq squared",
    "cubic": "cu cubed",
}
_FULL_NAMES = {short: name for name, shorts in _SPELLINGS.items() for short in shorts.split()}
_ONE_LETTER_UNITS = "mgshlLNJKWVACFTMΩ"

_BEFORE_WORD = re.compile(r"(?<=\d)[ ~]?(?=[^\W\d])")
_NUMERAL_WITH_BASE = re.compile(r"(\d[\dA-F]*) ?_ ?\{ ?(\d+) ?\}")
_ORDINAL = re.compile(r"^(\d+)(?:\^\{?)?~?(?:st|nd|rd|th)\b ?\}?")
_VALUE_END = re.compile(r"\d(?!\d)|[})\]]|\\pi(?![a-z])")
# Indic and Thai vowel signs and Arabic and Hebrew points are no letters to `re`.
_MARK = r"[\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0981-\u0e4e]"
_WORD = rf"(?:[^\W\d_](?:(?!\w){_MARK})*+\.?)++(?: ?\^\{{-?\d\}})?"
_PHRASE = re.compile(rf"[ ~]?\(?{_WORD}(?:[ ~/-]+{_WORD}){{0,7}} ?\)?")


class Quantity(NamedTuple):
    value: str
    unit: tuple[str, ...]
    """Its words, each spelled one way; empty where no unit is given."""


def read_quantity(text: str) -> Quantity:
    if numeral := _NUMERAL_WITH_BASE.fullmatch(text):
        return Quantity(numeral[1], (f"base {numeral[2]}",))
    unit = {name for symbol, name in _CURRENCIES.items() if symbol in text}
    text = re.sub(r"^\([A-E]\) ?(?=[\d\\-])", "", text)  # Contest solutions box `(C) 42`.
    text = _signs_as_words(re.sub(f"[{''.join(_CURRENCIES)}] ?", "", text))
    for end in _VALUE_END.finditer(text):
        value, rest = text[: end.end()], text[end.end() :]
        if _is_unit(rest, value):
            text, unit = value, unit | _spell_out(rest)
            break
    return Quantity(text.replace(UPRIGHT, " ").strip(), tuple(sorted(unit)))


def _signs_as_words(text: str) -> str:
    for gap in reversed(list(_BEFORE_WORD.finditer(text))):
        if scale := scale_at(text, gap.end()):
            text = rf"{text[: gap.start()]}\cdot10^{{{scale[0]}}}{text[scale[1] :]}"
    text = re.sub("[ ~]?%", f"{UPRIGHT}{PERCENT} ", _ORDINAL.sub(r"\1", text))
    text = re.sub(r"[ ~]?\\mu ?~", "~μ", text)
    text = re.sub(r"(?<=[a-zA-Z]) ?\\cdot ?~", UPRIGHT, text)
    text = re.sub(r" ?\\frac\{~([a-zA-Z]+) ?\}\{~([a-zA-Z]+ ?(?:\^\{\d\})?) ?\}$", r"~\1/\2", text)
    if not re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", text):
        text = re.sub(r" ?\^ ?\\circ(?=[ ~]?[CF]?$)", f"{UPRIGHT}degree ", text)
    return text.strip()


def _is_unit(text: str, value: str) -> bool:
    if not _PHRASE.fullmatch(text) or QUALIFIER.search(text):
        return False
    first = re.findall(r"[^\W\d_]+", text.replace(".", ""))[0]
    if first in ("squared", "cubed") or re.search(r"\btimes [a-z]\b", text):
        return False
    is_upright, is_spaced = text.startswith(UPRIGHT), text.startswith(" ")
    if "\u0400" <= first[0] <= "\ud7ff":  # No variable is written in these scripts.
        return True
    if len(first) == 1:
        # `2m` is twice m, and `2 m` is two metres.
        follows_number = is_spaced and read_number(value) is not None
        return first in (_ONE_LETTER_UNITS if is_upright else "mgsL" if follows_number else "")
    # `2 xy` and `2 abc` are products.
    is_word = len(first) > 2 and re.search("[aeiouà-ỹ]", first) and first not in ascii_lowercase
    return is_upright or first.lower() in _FULL_NAMES or (is_spaced and bool(is_word))


def _spell_out(unit: str) -> set[str]:
    """A unit as a set of words, so `square inches` equals `in^2`. Denominators keep their `per`."""
    unit = re.sub(r"(\w+) ?\^\{-(\d)\}", r"/\1^{\2}", unit.replace(".", ""))
    for sign, word in {"/": " per ", "^{1}": "", "^{2}": " square", "^{3}": " cubic"}.items():
        unit = unit.replace(sign, word)
    above, _, below = " ".join(map(_full_name, re.findall(rf"(?:\w|{_MARK})+", unit))).partition(
        " per "
    )
    return {*above.split(), *(f"per {word}" for word in below.split())}


def _full_name(word: str) -> str:
    lower = word if word == "M" else word.lower()
    if name := _FULL_NAMES.get(lower) or (len(word) > 2 and _FULL_NAMES.get(lower.rstrip("s"))):
        return name
    # Case tells mW from MW.
    return word if len(word) <= 2 else lower.removesuffix("s")
