"""LaTeX as MathML, which browsers draw without fonts or scripts of ours."""

import re
from collections.abc import Iterator, Mapping, Sequence
from html import unescape
from typing import Any

from latex2mathml.converter import convert_to_element

# The page cuts text by the same pattern. Prices stay text by Pandoc's rule: a closing dollar sign
# has no space before it and no digit after it. "$ x $", as some models write it, is maths too.
FORMULA = re.compile(
    r"\$\$[^$]{1,600}\$\$(?!\d)"
    r"|(?<![\\\d])\$(?![\d.,]+[\s.,?]+[A-Za-z]{2})"
    r"(?:(?!\s)[^$\n]{1,300}(?<![\s\\(])| (?![\d.,]+ [A-Za-z]{2})[^$\n]{1,300} )\$(?!\d)"
    r"|\\\([^\n]{1,300}?\\\)|\\\[[\s\S]{1,600}?\\\]|\\boxed\{(?:[^{}]|\{[^{}]*\}){0,200}\}"
)
_MOST_FORMULAS = 6000
_TAGS = (
    "math mrow mi mn mo mtext mspace mfrac msqrt mroot msub msup msubsup mover munder munderover "
    "mtable mtr mtd menclose mstyle"
)
_ATTRIBUTES = ("mathvariant", "stretchy", "linethickness", "accent")


def formulas(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """For each formula in the trajectories, its elements as [tag, attributes, children]. One that
    cannot be converted is left out, and so stays text."""
    found: dict[str, Any] = {}
    for formula in (match[0] for text in _texts(runs) for match in FORMULA.finditer(text)):
        if formula not in found and len(found) < _MOST_FORMULAS:
            bare = re.sub(r"^(?:\$+|\\[(\[])|(?:\$+|\\[)\]])$", "", formula)
            try:
                found[formula] = _tree(convert_to_element(bare))
            except Exception:  # Its errors share no base class, and models write anything.
                found[formula] = None
    return {formula: tree for formula, tree in found.items() if tree}


def _texts(runs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    outcomes = [each for run in runs if run["changes"] for each in run["changes"]["outcomes"]]
    sides = [side for outcome in outcomes for side in outcome["sides"]]
    for excerpt in [*sides, *(stage for run in runs for stage in run["stages"])]:
        for each in excerpt.get("trajectories", ()):
            yield each.get("question", "")
            yield from (span["text"] for span in each["spans"])


def _tree(element: Any) -> list[Any]:
    """An element as [tag, attributes, children], sanitised: LaTeX can name links and styles."""
    tag = element.tag if element.tag in _TAGS.split() else "mrow"
    attributes = {name: element.get(name) for name in _ATTRIBUTES if name in element.attrib}
    children = [unescape(element.text)] if element.text else list(map(_tree, element))
    return [tag, attributes, children]
