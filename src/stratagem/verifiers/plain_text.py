"""Reads answers that are not maths: text without its LaTeX dressing, and the items of a list."""

import re
import unicodedata
from collections.abc import Hashable

from stratagem.verifiers.maths.brackets import (
    closing_positions,
    is_balanced,
    split_outside_brackets,
)
from stratagem.verifiers.maths.notation import LONGEST_ANSWER, compact, normalise
from stratagem.verifiers.maths.numbers import read_number

FENCE = re.compile(r"```(?:[\w+-]*+[ \r]*+\n|json)?(.+?)```", re.DOTALL)
"""A Markdown code block."""

_WRAPPER = re.compile(
    r"\\(?:text(?:rm|normal|bf|it|sf|tt)?|math(?:rm|bf|it|sf|tt)|mbox|operatorname|boldsymbol|bm"
    r"|emph|underline|boxed|fbox|ce)\s*\{"
)
_ENCLOSED = re.compile(
    r"(\$\$?|\*\*|`+)((?:(?!\1).)+)\1|\\\(((?:(?!\\\)).)+)\\\)|\\\[(.+)\\\]", re.DOTALL
)
_ESCAPES = {
    r" *\\\\\s*": "\n",
    r"\\(?:left|right)(?![a-zA-Z])|\\!": "",
    r"(?:\\[,;: ]|\\q?quad\b) *": " ",
    r"\\([{}_%&#$])": r"\1",
}
_SPELLINGS = {
    r"\\langle\b": "<",
    r"\\rangle\b": ">",
    r"\\(?:to|rightarrow)\b|\u2192": "->",
    r"[\u2010-\u2014\u2212]|(?<=\d)--(?=\d)": "-",
    r"[\u2018\u2019]": "'",
    r"[\u201c\u201d]": '"',
    r"(?<=\w)~(?=\w)": " ",
    r"([A-Z][a-z]?|\))_(?:\{(\d+)\}|(\d+))": r"\1\2\3",  # The subscripts of a chemical formula.
    r"(?<=[^.\s]) ?[.。]$": "",
    r"""^(["'])((?:(?!\1).)+)\1$""": r"\2",
}
_TRUTH = {"yes": "true", "true": "true", "no": "false", "false": "false"}
_SEPARATOR = r"[,;、]\s*(?:and\b)?|\n|->"
_DEEPEST = 8


def undressed(text: str) -> str:
    """`text` without LaTeX's wrappers, escapes and delimiters. Its case and spaces stay."""
    closing, characters = closing_positions(text), list(text)
    for wrapper in _WRAPPER.finditer(text):
        if (brace := wrapper.end() - 1) in closing:
            characters[wrapper.start() : brace + 1] = [""] * len(wrapper[0])
            characters[closing[brace]] = ""
    text = "".join(characters).strip()
    if found := _ENCLOSED.fullmatch(text):
        text = found[2] or found[3] or found[4]
    for pattern, replacement in _ESCAPES.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def plain(text: str) -> str:
    """Undressed, with one spelling of each mark, and no closing full stop or quotes around it."""
    # NFKC alone would turn 2² into 22.
    text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴-⁹]+", r"^\g<0>", undressed(text)))
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def text_key(text: str) -> str:
    """What two texts share if they are the same answer."""
    text = " ".join(plain(fenced[1] if (fenced := FENCE.fullmatch(text)) else text).split())
    if truth := _TRUTH.get(text.casefold().removesuffix("!")):
        return truth
    if re.fullmatch(r"(?:[^\W\d_](?:,? |,))+[^\W\d_]", text):  # Spelled out, as in R, R, D.
        text = re.sub("[, ]", "", text)
    # Case is part of a code, such as Co, NaCl or aB3, and not of a word.
    words = re.findall(r"[^\W_]+", text)
    if any(len(w) > 2 and w.isalpha() and (w[1:].islower() or w.isupper()) for w in words):
        text = re.sub(r"^(?:an?|the) (?=[a-z]{3})(?!and\b)", "", text.casefold())
        text = re.sub(r"(?<=[a-z]{2})-(?=[a-z]{2})|(?<=[^\W_])_(?=[^\W_])", " ", text)
        text = text.removesuffix("!").removesuffix("?")
    return re.sub(r"(?<!\w) | (?!\w)", "", text)


def list_items(text: str) -> list[str]:
    """The items of `[a, b]`, `a, b and c`, `a -> b` or `a b`."""
    text = plain(text)
    text = inside if (inside := _inside_brackets(text)) is not None else text
    if ", " in text:
        text = re.sub(r"(?<![\d,])\d{1,3}(?:,\d{3})+\b", lambda n: n[0].replace(",", ""), text)
    parts = split_outside_brackets(text, _SEPARATOR)
    last = split_outside_brackets(parts.pop(), r" and ")
    # With only spaces between the items, `and` may be one of them.
    if parts or (len(last) == 2 and len(text.split()) == 3):
        parts += last
    else:
        parts = split_outside_brackets(text, r"\s+")
    return [part.strip() for part in parts if part.strip()]


def item_keys(text: str, depth: int = 0) -> tuple[Hashable, ...]:
    """A list's items, each as a number, a text or a list of its own."""
    return tuple(_item_key(item, depth) for item in list_items(text))


def _item_key(item: str, depth: int) -> Hashable:
    item = plain(item)
    if depth < _DEEPEST and _inside_brackets(item) is not None:
        keys = item_keys(item, depth + 1)
        return frozenset(keys) if item[0] == "{" else keys
    if len(item) > LONGEST_ANSWER:
        return item
    if not re.match(r"0\d", item) and (number := read_number(normalise(item))) is not None:
        return number
    if "\\" in item:
        return compact(normalise(item))
    return item.casefold() if item.casefold() in _TRUTH else text_key(item)


def _inside_brackets(text: str) -> str | None:
    is_bracketed = text[:1] + text[-1:] in ("[]", "()", "{}") and is_balanced(text[1:-1])
    return text[1:-1].strip() if is_bracketed else None
