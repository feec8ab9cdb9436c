"""Which option of a multiple-choice question an answer names."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

from stratagem.grading.comparison import Comparison
from stratagem.grading.notation import LONGEST_ANSWER, UPRIGHT, normalise

_LETTERED = re.compile(
    r"(?i:(?:option|choice|letter) *)?"
    r"(?:[(\[] ?(?P<enclosed>[A-Za-z]) ?[)\]]|(?P<marked>[A-Z])(?= ?[.):,(-]| )|(?P<bare>[A-Za-z])\)?$)"
    r"(?P<mark> ?[.):,-]?) *(?P<rest>.*)"
)
_ANOTHER_LETTER = re.compile(
    r"^(?:\(?[A-Z]\)?(?:$|,| or\b| and\b)|\([A-Z]\))|(?:\b(?:[Oo]r|and|maybe|perhaps|possibly|be|also)"
    r"|[/&]) *(?:option |choice )?(?:\([A-Z]\)|[A-Z](?![\w'-]| [a-z]))"
)
_WITHOUT_ALGEBRA = Comparison(lambda *_: False, tolerance=None)


def option_letter(answer: str, choices: Sequence[str]) -> str | None:
    """By its letter, its text or both. None if it names no option, or more than one."""
    if len(answer) > LONGEST_ANSWER:
        return None
    letters = list(ascii_uppercase[: len(choices)])
    found = _LETTERED.fullmatch(normalise(answer).replace(UPRIGHT, " "))
    letter = (found["enclosed"] or found["marked"] or found["bare"]).upper() if found else None
    if found and letter in letters and not found["rest"]:
        return letter
    # The text goes first, because `E. coli` is not option E.
    if quoted := _quoted_options(answer, tuple(choices)):
        return quoted[0]
    if not found or letter not in letters:
        return None
    rest = found["rest"]
    if quoted := _quoted_options(re.sub(r"^\((.*)\)$", r"\1", rest), tuple(choices)):
        return letter if letter in quoted else None
    set_apart = found["enclosed"] or found["mark"].strip() or rest.startswith("(")
    rest = rest.replace(normalise(choices[letters.index(letter)]), "")
    withdrawn = re.match(r"(?:or|is (?:not|wrong|incorrect))\b", rest)
    return letter if set_apart and not withdrawn and not _ANOTHER_LETTER.search(rest) else None


def same_option(first: str, second: str, choices: Sequence[str]) -> bool:
    """Some questions list one option twice."""
    texts = dict(zip(ascii_uppercase, map(str.strip, choices), strict=False))
    return first == second or texts[first] == texts[second] != ""


@lru_cache(maxsize=4096)
def _quoted_options(answer: str, choices: tuple[str, ...]) -> list[str]:
    """The letters of the option with this text; none if different options fit equally well."""
    options = [
        (letter, normalise(text.strip('" \n')))
        for letter, text in zip(ascii_uppercase, choices, strict=False)
        if text.strip() and len(text) <= LONGEST_ANSWER
    ]
    fitting = [option for option in options if option[1] == normalise(answer)] or [
        option for option in options if _WITHOUT_ALGEBRA.holds(option[1], answer)
    ]
    return [letter for letter, _ in fitting] if len({text for _, text in fitting}) == 1 else []
