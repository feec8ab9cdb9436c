"""Which answer type a gold calls for, where none is stated."""

import re
from typing import NamedTuple

from stratagem.core.problem import AnswerType, Problem
from stratagem.verifiers.choice import option_letter
from stratagem.verifiers.dates import read_date
from stratagem.verifiers.json_values import has_json_object
from stratagem.verifiers.listed_options import options_of
from stratagem.verifiers.maths.notation import LONGEST_ANSWER, normalise
from stratagem.verifiers.maths.numbers import read_number
from stratagem.verifiers.maths.structure import is_words
from stratagem.verifiers.plain_text import list_items, plain

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_OPTION = re.compile(r"[A-K]|\([A-Ka-k]\)")
_LABEL = re.compile(r"\(?[A-Za-z][.)]?|\([A-Za-z]\) .+|[A-Z][.):] .+")
_CODE = re.compile(
    r"\d+(?:[-/.]\d+){2,}(?:[ T][\d:.+Z-]+)?|\d+-\d+"  # Versions, scores, times.
    r"|[<> ]*[\[\](){}][\[\](){}<> ]*"
    r"|[A-Z]{2,}-\d+|[A-Z](?:-[A-Z]){2,}"
    r"|(?=.*[A-Z]{2}|.*[A-Z][a-z]?\d)(?:[A-Z][a-z]?\d*|\((?:[A-Z][a-z]?\d*)+\)\d){2,}(?<=\d)"
)
# Unlike `x_1`, `v_max` and `log_2`.
_SNAKE_CASE = re.compile(r"(?!log_\d)(?=[^\W\d_]{3}|.*[^\W\d_]{2}_[^\W\d_]{2})\w+_[\w-]+\??")
# As maths, `WHERE age = 30` would be an equation, which 30 answers.
_PROGRAM = re.compile(
    r"(?is)(?:select\s.*\b(?:from|where)|insert into|update \S+ set|delete from|with \w+ as"
    r"|(?:create|alter|drop) (?:table|index|view)|where \w\w+|def|return|import|const|var|int)\s"
    r"|```|[^\\]*?(?:==|=>\s*\{|&&|\w://| --?[a-z]{2,}=|\b[a-z]{2,}[._][a-z]{2,} ?=|= ?[\"'])"
)
_ELEMENT = "(?:[BCFHNOPS]|Cl|Br)"
# No formula is written so: a bond between atoms, or letters after a factor of 0 or 1.
_NO_FORMULA = re.compile(rf"{_ELEMENT}(?:[-=]{_ELEMENT})+|(?:0\d+|[01])[a-fABDE]")
_WORDS = re.compile(r"[^\W\d_](?:[^\d\\^_+=/<>(){}\[\]|*$,;\u0370-\u03ff])*")
_CALCULABLE = re.compile(r"\d{1,3}(?:\.\d{3})+|[\d.]+/[\d.]+|[\d.]+-[\d.]*[./][\d./]+")
_ASKS_FOR_ORDER = re.compile(
    r"\bsort(?:ed)?\b(?! of)|\balphabetical|\bin (?:\w+(?:ing|al) |that )?order\b(?! to| for)",
    re.IGNORECASE,
)


class Guess(NamedTuple):
    type: AnswerType
    sure: bool = True
    """If not, the other golds of the source may decide otherwise."""


def answer_type(problem: Problem) -> AnswerType:
    """The type by which a problem's answers are compared."""
    if problem.answer_type not in (None, "math"):
        return problem.answer_type
    if problem.answer_type is None:
        return guess_type(problem).type
    return "choice" if problem.choices or _names_option(problem) else "math"


def guess_type(problem: Problem) -> Guess:
    gold = problem.answer or ""
    if problem.choices:
        return Guess("choice")
    if has_json_object(gold):
        return Guess("json")
    if not gold or _NUMBER.fullmatch(gold) or len(gold) > 10 * LONGEST_ANSWER:
        return Guess("math")
    if _names_option(problem):
        return Guess("choice", bool(options_of(problem)) or "(" in gold)
    text = plain(gold)
    if read_date(text):
        return Guess("date")
    if _PROGRAM.match(gold) or _SNAKE_CASE.fullmatch(text):
        return Guess("choice" if option_letter(gold, options_of(problem)) else "exact")
    if re.fullmatch(r"(?:\\[{}]|\s)+", gold):  # The empty set.
        return Guess("math")
    if _CODE.fullmatch(text) and not _CALCULABLE.fullmatch(text):
        return Guess("exact", "_" not in gold)
    if _NO_FORMULA.fullmatch(text) and "$" not in problem.question and not re.search(r"\d\\", gold):
        return Guess("exact", sure=False)
    if "\\" in (maths := normalise(gold[:LONGEST_ANSWER])) and "->" not in text:
        return Guess("math")
    if read_number(maths) is not None or maths.lower() == "nan":
        return Guess("math")
    found = _as_list(text, problem.question) or _as_string(text, problem.question)
    if found and found.type == "exact" and option_letter(gold, options_of(problem)):
        return Guess("choice")
    return found or Guess("math", sure=False)


def _names_option(problem: Problem) -> bool:
    gold = normalise((problem.answer or "")[:LONGEST_ANSWER])
    if _OPTION.fullmatch(gold):
        return True
    # A bare `b` is an unknown where the options are (A) and (B), or are the parts of a task.
    is_label = _LABEL.fullmatch(gold) and not (len(gold) == 1 and _is_unknown(gold, problem))
    return bool(is_label and option_letter(gold, options_of(problem)))


def _is_unknown(letter: str, problem: Problem) -> bool:
    return bool(re.search(rf"(?<![\w(]){letter}(?![\w).:]| [a-z]{{2}})", problem.question))


def _as_list(text: str, question: str) -> Guess | None:
    items = [plain(item) for item in list_items(text)]
    if len(items) < 2 or "=" in text:
        return None
    ordered, has_commas = bool(_ASKS_FOR_ORDER.search(question)), bool(re.search("[,;]", text))
    if "->" in text:
        return Guess("list", sure="\\" not in text) if len(items) > 2 else None
    if text[0] == "[" and text[-1] == "]":
        is_interval = len(items) == 2 and not any(is_words(item) or "[" in item for item in items)
        return Guess("math" if is_interval else "list", sure=False)
    if text[0] in "({":
        return None
    if all(_NUMBER.fullmatch(item) for item in items):
        is_grouped = re.fullmatch(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?", text)  # 12 000
        is_spaced = not (has_commas or is_grouped) and len(items) == len(text.split())
        return Guess("list" if ordered or is_spaced else "math", sure=False)
    if not all(_WORDS.fullmatch(item) for item in items):
        are_plain = all(item.isalnum() for item in items) and any(map(is_words, items))
        return Guess("list", sure=ordered) if has_commas and are_plain else None
    if all(len(item) == 1 for item in items):
        # Several right options are listed once each, in order; moves and rankings are not.
        is_selection = has_commas and items == sorted(set(items)) and not ordered
        return Guess("math" if is_selection else "list", sure=False)
    is_sorted = len(items) > 2 and text.islower() and items == sorted(items)
    is_list = ordered or is_sorted or (has_commas and is_words(text))
    return Guess("list", sure=ordered) if is_list else None


def _as_string(text: str, question: str) -> Guess | None:
    if _WORDS.fullmatch(text) and is_words(text):
        return Guess("exact", sure=text.casefold() in ("true", "false"))
    letters = re.sub(r"\d", "", text)
    if not (text.isascii() and text.isalnum() and letters):
        return None
    # A product has its number first and each letter once, and seldom has many.
    if re.search(r"[A-Za-z]\d", text):
        return Guess("exact")
    if len(letters) == 1 or (text[0].isdigit() and not letters.isupper()):
        return None
    if len(letters) > 3 or len(set(letters)) < len(letters):
        return Guess("exact")
    are_unknowns = all(re.search(rf"\b{letter}\b", question) for letter in letters)
    are_usual = not question and len(letters) == 2 and set(letters) <= set("abxyz")
    is_product = "$" in question or are_usual or (letters.islower() and are_unknowns)
    return Guess("math" if is_product else "exact", sure=False)
