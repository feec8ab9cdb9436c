"""One spelling for the many ways to write the same thing."""

import re
import unicodedata
from functools import lru_cache

LONGEST_ANSWER = 1000
"""Characters. Longer answers are not read, which bounds all work outside the workers."""

UPRIGHT = "~"
"""Marks where `\\text{...}` began, because there a lone letter is a unit and not a variable."""

# Escaped, because these are hard to tell from their ASCII twins.
_SYMBOLS = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-")
    | dict.fromkeys("\u00d7\u00b7\u22c5\u2217", r"\cdot ")
    | dict.fromkeys("\u2044\u2215÷", "/")
    | dict.fromkeys("\u200b\ufeff`", "")
    | {"\u2019": "'", "\u222a": r"\cup ", "\u211d": r"\mathbb{R}", "°": r"^\circ ", "。": "."}
    | {"π": r"\pi ", "θ": r"\theta ", "∞": r"\infty ", "±": r"\pm ", "∅": r"\emptyset "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in ", "~": " "}
    | {"√": r"\sqrt ", "∛": r"\sqrt[3]"}
)
_WRAPPER = re.compile(
    r"\\(?:(?P<upright>text(?:rm|normal)?|mathrm|mbox)|text(?:bf|it|sf|tt)|math(?:bf|it|sf)"
    r"|boldsymbol|bm|emph|underline|boxed|fbox|framebox|(?:text)?color\{\w+\})\s*\{"
)
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\$", "¤"),
        (r"(?<!\\)\\[()\[\]]|\$|^\*+|\*+(?=\.?$)", ""),
        (r"(?<=[\w)])\*\*(?=[-\d(])", "^"),
        (r"\*\*", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf)(?![a-zA-Z])", ""),
        (r"(?<=\d)(?:\{,\}|,\\!\s*|\\[,; ]\s*)(?=\d{3}(?!\d))", ""),
        (r"\{,\}", ","),
        (r"\\!", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|\s", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(le|ge|ne)q(?:slant)?(?![a-z])", r"\\\1"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\times|\*", r"\\cdot "),
        (r"\\varnothing|\\\{ *\\\}", r"\\emptyset"),
        (r"\^ *\{ *\\circ *\}|\\degree", r"^\\circ"),
        (r"\\%|\bper ?cent\b", "%"),
        (r"\b(?:np|math)\.(?=[a-z])", ""),
        (r"(?<![\\a-zA-Z])(sqrt|pi|(?:arc)?(?:sin|cos|tan)|ln|log|exp)(?![a-zA-Z])", r"\\\1"),
        (r"(?i)\binf(?:inity)?\b", r"\\infty"),
        (r"(?<![\w)}])\+ *(?=\\infty)", ""),
        (r"(\\sqrt(?:\[\d\])?|\^) *\(([^()]*)\)", r"\1{\2}"),
        (r"(\\sqrt(?:\[\d\])?|\^) *(-?\d+(?:\.\d+)?)", r"\1{\2}"),
        (r"\\frac *(\d)", r"\\frac{\1}"),
        (r"(\\frac *\{[^{}]*\}) *(\d)", r"\1{\2}"),
        (r" +", " "),
        (r" ~ ?|~ ", UPRIGHT),
        (r"^[ ~]+|[ ~]*(?<!\.)[.,;]?[ ~]*$", ""),
        (r"^[\"“](.*)[\"”]$", r"\1"),
    ]
]


@lru_cache(maxsize=4096)
def normalise(text: str) -> str:
    """Drop styling and delimiters, and write Unicode and ASCII maths as LaTeX."""
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", text.strip())
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    text = _unwrap(text)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def compact(text: str) -> str:
    """Without the spaces and braces that carry no meaning: `1 1/2` is not `11/2`."""
    text = re.sub(r"([_^]) *\{ *(\w) *\}(?! *\d)", r"\1\2", text.replace(UPRIGHT, " "))
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def closing_braces(text: str) -> dict[int, int]:
    """For each `{` that is closed, the position of its `}`."""
    closing, opened = {}, []
    for token in re.finditer(r"\\[\\{}]|[{}]", text):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            closing[opened.pop()] = token.start()
    return closing


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Brackets of any shape pair up, as they do in `[0, 1)`."""
    pieces, start, depth = [], 0, 0
    for token in re.finditer(
        rf"(?P<open>[(\[{{]|\\begin)|(?P<close>[)\]}}]|\\end)|{separator}", text
    ):
        if token["open"] or token["close"]:
            depth += 1 if token["open"] else -1
        elif depth == 0:
            pieces.append(text[start : token.start()])
            start = token.end()
    return [piece.strip(" " + UPRIGHT) for piece in (*pieces, text[start:])]


def _unwrap(text: str) -> str:
    closing = closing_braces(text)
    characters = list(text)
    for wrapper in _WRAPPER.finditer(text):
        start, brace = wrapper.start(), wrapper.end() - 1
        if brace in closing:
            inside = text[brace + 1 : closing[brace]].strip()
            # Upright e and i are the constants.
            words = wrapper["upright"] and inside[:1].isalpha() and inside not in ("e", "i")
            characters[start : brace + 1] = [UPRIGHT if words else " "] + [""] * (brace - start)
            characters[closing[brace]] = " "
    return "".join(characters)
