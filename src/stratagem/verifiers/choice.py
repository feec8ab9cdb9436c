"""Which option of a multiple-choice question an answer names."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

from stratagem.verifiers.maths.comparison import Comparison
from stratagem.verifiers.maths.languages import DOUBT
from stratagem.verifiers.maths.notation import LONGEST_ANSWER, UPRIGHT, normalise

_LETTER_FIRST = re.compile(
    r"(?i:(?:option|choice|letter) ?)?"
    r"(?P<label>[(\[] ?[A-Za-z] ?[)\]]|[A-Z]\b|[a-z](?=\)|$))(?P<mark> ?[.):,-]?) ?(?P<rest>.*)"
)
_LETTER_LAST = re.compile(r"(?P<text>.+?) ?\((?i:option )?(?P<letter>[A-Z])\)")
_SECOND_THOUGHT = re.compile(
    r"^\(?(?:(?i:or|wait|actually)\b|is (?:not|wrong|incorrect)\b|[A-Z]\)?(?:$|[,.]| or\b| and\b))"
    r"|\([A-Z]\)|[,;] ?[A-Z](?:[.)]|$)|^(?i:no), |\b(?i:it(?: is|'s)) [A-Z]\.?$"
    r"|(?:\b(?i:or|and|maybe|perhaps|possibly|be|also)|[/&]) ?(?:option )?[A-Z](?![\w'-]| [a-z])"
)
# `(A and C are solids)` explains a choice, unless it finds those options right as well.
_OTHER_OPTIONS = re.compile(
    r"\((?:options? )?[A-Z](?:(?:,|,? and) [A-Z])* (?:are|is|were|was|have|has|do|does)(?:n't)? "
    r"(?P<claim>[^()]*)\)"
)
_SEVERAL_OTHERS = re.compile(r"(?:options )?[A-Z](?:, [A-Z])*,? and [A-Z] [a-z][^()]*")
_STATEMENT = re.compile(r"(?P<subject>.+?) (?:is|are|was|were|has|have) (?P<claim>.+)")
_NEGATION = re.compile(r"(?i)n't\b|\b(?:not|no|never|cannot|wrong|incorrect|false|but)\b")
_ENDORSING = re.compile(
    r"(?i)(?<!not )\b(?:also|too|as well|correct|right|true|valid|fine|possible|plausible|likely"
    r"|acceptable|better|best|answers?|equally|maybe|perhaps|is the)\b"
)
_WITHOUT_ALGEBRA = Comparison(lambda *_: False, tolerance=None)


def option_letter(answer: str, choices: Sequence[str]) -> str | None:
    """The option that `answer` names by letter, text or both. None unless it names just one."""
    if len(answer) > LONGEST_ANSWER:
        return None
    options = tuple(zip(ascii_uppercase, choices, strict=False))
    plain = normalise(answer).replace(UPRIGHT, " ")
    found = _LETTER_FIRST.fullmatch(plain)
    letter = found["label"].strip("([ ])").upper() if found else ""
    if found and letter in dict(options) and not found["rest"]:
        return letter
    # The text goes before the letter, because `E. coli` is not option E.
    if quoted := _letters_with_text(answer, options):
        return quoted[0]
    last = _LETTER_LAST.fullmatch(plain)
    if last and last["letter"] in _letters_with_text(last["text"], options):
        return last["letter"]
    if found and letter in dict(options):
        if quoted := _letters_with_text(re.sub(r"^\((.*)\)$", r"\1", found["rest"]), options):
            return letter if letter in quoted else None
        if _stands_alone(found, dict(options)[letter]) and not _backs_another(
            found, letter, options
        ):
            return letter
    return None


def affirmed_option(line: str, choices: Sequence[str]) -> str | None:
    """The letter in `B: neon is the gas`, one clause that singles out that option's own text."""
    options = tuple(zip(ascii_uppercase, choices, strict=False))
    letter = option_letter(line, choices)
    found = letter and _LETTER_FIRST.fullmatch(normalise(line))
    if not found or letter not in _affirmed(found["rest"], options):
        return None
    if not re.search(r" (?:is|are) (?:the (?!first|next|last)|correct|right\b)", found["rest"]):
        return None
    others = (text for each, text in options if each != letter)
    goes_on = re.search(r"[.!;,] |\?", found["rest"]) or any(_names(line, text) for text in others)
    return None if goes_on else letter


def _affirmed(sentence: str, options: tuple[tuple[str, str], ...]) -> list[str]:
    """The options whose text is the subject of a sentence that denies nothing."""
    said = _STATEMENT.fullmatch(sentence)
    is_affirmed = said and not _NEGATION.search(said["claim"])
    return _letters_with_text(said["subject"], options) if said and is_affirmed else []


def _backs_another(found: re.Match[str], letter: str, options: tuple[tuple[str, str], ...]) -> bool:
    """Whether the label has another option's text, as in `B: salt is the only gas`."""
    rest = found["rest"]
    is_new_sentence = found["mark"].strip() == "." and rest[:1].isupper()
    backed = [] if is_new_sentence else _affirmed(rest, options)
    return bool(backed) and letter not in backed and not _names(rest, dict(options)[letter])


def _names(text: str, option: str) -> bool:
    words = re.escape(normalise(option))
    return bool(words and re.search(rf"(?i)(?<!\w){words}(?!\w)", text))


def as_option(answer: str, choices: Sequence[str]) -> str:
    """The option's letter, or the answer as it is."""
    return (option_letter(answer, choices) if choices else None) or answer


def _stands_alone(found: re.Match[str], option_text: str) -> bool:
    """Whether the letter is an option's label, unlike in `A patient`, `C - 1` or `(A) or (B)`."""
    mark, rest = found["mark"], found["rest"]
    # After a comma, `B, A and C are solids` could be a list of three.
    if mark.strip() in ("-", ":", ".", ")") and _SEVERAL_OTHERS.fullmatch(rest):
        if not _OTHER_OPTIONS.fullmatch(rest := f"({rest})"):
            return False
        mark = ":"
    set_apart = (
        len(found["label"]) > 1
        or mark.strip() in (".", ")", ":")
        or (mark.strip() and re.match(r"[^\W\d]{3}", rest))
        or (mark == " " and rest.startswith("("))
    )
    rest = rest.replace(normalise(option_text), "")
    if re.match(r" or\b", rest):
        return False
    if others := _OTHER_OPTIONS.search(rest):
        if _ENDORSING.search(others[0]) or f"({found['label']} " in others[0]:
            return False
        rest = rest.replace(others[0], others["claim"])
    return bool(set_apart) and not _SECOND_THOUGHT.search(rest) and not DOUBT.search(rest[:12])


@lru_cache(maxsize=4096)
def _letters_with_text(answer: str, options: tuple[tuple[str, str], ...]) -> list[str]:
    """The letters of the options whose text is `answer`. Empty if different texts fit."""
    texts = {
        letter: normalise(text.strip('" \n'))
        for letter, text in options
        if text.strip() and len(text) <= LONGEST_ANSWER
    }
    fitting = [letter for letter in texts if texts[letter] == normalise(answer)] or [
        letter for letter in texts if _WITHOUT_ALGEBRA.holds(texts[letter], answer)
    ]
    return fitting if len({texts[letter] for letter in fitting}) == 1 else []
