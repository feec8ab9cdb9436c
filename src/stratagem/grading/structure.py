"""The shape of a normalised answer: its parts, its sides, and what kind of thing it is."""

import re
from typing import NamedTuple

from stratagem.grading.notation import UPRIGHT, compact, split_outside_brackets
from stratagem.grading.numbers import join_thousands

_SEPARATOR = r"[,;][ ~]*(?:(?:and|or)\b)?|\b(?:and|or)\b"
_BRACKETED = re.compile(r"(\\?\{|[(\[]|\\langle)(.*?)(\\?\}|[)\]]|\\rangle)")
_BRACKET_NAMES = {r"\{": "{", r"\}": "}", r"\langle": "(", r"\rangle": ")"}
_COLUMN = re.compile(r"\\begin\{[pb]matrix\}([^&]*)\\end\{[pb]matrix\}")
_NAME = re.compile(
    r"(?:\\(?!frac|sqrt|pi)[a-zA-Z]+|[^\W\d_]|['|]|\{[a-zA-Z]+\})+"
    r"(?:_(?:\w|\{[^{}]*\}))?(?:\^\{-1\})?(?:\([^()]*\))?|\([a-z](?:,[a-z])+\)"
)
_REGION = re.compile(r"[<>]|\\(?:le|ge|ne|cup|cap|setminus|mathbb\{R\})(?![a-zA-Z])")


class Collection(NamedTuple):
    parts: list[str]
    brackets: str
    """Such as `()`, `[)` or `{}`; empty for a bare list or a single value."""
    names: list[str]
    """The unknowns, where each part gives another one: `x = 1, y = 2`."""
    has_or: bool

    @property
    def is_single(self) -> bool:
        return len(self.parts) == 1 and not self.brackets

    @property
    def is_ordered(self) -> bool:
        return bool(self.names) or self.brackets not in ("", "{}")

    def lines_up_with(self, answer: "Collection") -> bool:
        """Whether the parts of `answer` may be held against those of this gold, in order."""
        if answer.has_or:
            return False
        if not self.is_ordered:
            return not self.brackets and not answer.brackets
        return (self.brackets or "()") == (answer.brackets or "()")


def read_collection(text: str) -> Collection:
    brackets = ""
    if column := _COLUMN.fullmatch(text):
        text = "(" + column[1].strip().removesuffix("\\\\").replace("\\\\", ",") + ")"
    found = _BRACKETED.fullmatch(text)
    if found and _is_balanced(found[2]) and ("," in found[2] or found[1] == r"\{"):
        brackets = "".join(_BRACKET_NAMES.get(end, end) for end in (found[1], found[3]))
        text = found[2]
    else:
        text = join_thousands(text)
    parts = split_outside_brackets(text, _SEPARATOR)
    if brackets in ("", "{}"):
        parts = [signed for part in parts for signed in _both_signs(part)]
    names = [compact(sides(part)[0]) for part in parts if len(sides(part)) > 1]
    if brackets or not 1 < len(parts) == len(set(names)):
        names = []
    if names:
        parts = [part for _, part in sorted(zip(names, parts, strict=True))]
    return Collection(parts, brackets, names, bool(re.search(r"\bor\b", text)))


def sides(text: str) -> list[str]:
    """The sides of an equation. An approximation counts only where no exact value is given."""
    exact, *approximations = split_outside_brackets(text, r"\\approx")
    if approximations and (not exact or is_name(exact)):
        exact = f"{exact}={approximations[0]}" if exact else approximations[0]
    return split_outside_brackets(exact, r"=|\\in(?![a-z])")


def is_name(text: str) -> bool:
    """Like `x`, `f(x)`, `a_1`, `\\angle ABC`, `area` or `(x, y)`."""
    return bool(_NAME.fullmatch(compact(text)))


def is_words(text: str) -> bool:
    """As a product of letters, `east` would equal `seat`."""
    return not re.search(r"[\\^_+=/<>]", text) and bool(
        re.search(r"(?i)(?=[a-z]{0,2}[aeiou])[a-z]{3}|[^\x00-\x7f]|^no$", text)
    )


def describes_region(text: str) -> bool:
    return bool(_REGION.search(text))


def _is_balanced(text: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[(\[{}\])]", text):
        depth += 1 if bracket in "([{" else -1
        if depth < 0:
            return False
    return depth == 0


def _both_signs(part: str) -> list[str]:
    if part.count(r"\pm") != 1 or re.search(r"\\pm[a-z]{2}|\\\{", part):
        return [part]
    return [re.sub(r"\\pm ?", sign, part).strip(UPRIGHT) for sign in "+-"]
