"""Normalise a cell's value: to clean text, or to the list or dict that a string encodes."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

from stratagem.data.fields.numbers import float_text
from stratagem.data.rows import excerpt

MAX_TEXT_CHARACTERS = 1_000_000
_CONTROL = re.compile(r"[\x00\x08\t\x0c\r]")
# What JSON makes of \boxed, \frac, \times or \right when the backslash was not doubled.
_LOST_BACKSLASH = re.compile(r"[\x08\x0c](?=[a-z]{2})|\t(?=imes|heta|ext\{)|\r(?=ight)")
_ESCAPES = {"\x08": r"\b", "\x0c": r"\f", "\t": r"\t", "\r": r"\r"}
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_LIST_OF_STRINGS = re.compile(rf"\[\s*(?:(?:{_STRING})\s*,?\s*)*+\]", re.DOTALL)


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, list | tuple | dict) and not value)


def text_of(value: Any) -> str:
    """Convert a scalar cell to trimmed NFC text, restoring LaTeX backslashes lost to JSON."""
    if isinstance(value, str):
        return _clean(value).strip()
    if is_empty(value):
        return ""
    if isinstance(value, float):
        return float_text(value)
    if isinstance(value, Mapping | list | tuple | bytes):
        raise ValueError(
            f"expected text but found {excerpt(value)}. Name the column that holds the text, "
            "as in ::question=COLUMN or ::answer=COLUMN.KEY."
        )
    return str(value)


def block_of(value: Any, is_reply: bool = False) -> str:
    """Like `text_of`, but the first line of an indented block keeps its indentation."""
    text = text_of(value)
    if not (text and isinstance(value, str) and value[0].isspace()):
        return text
    whole = _clean(value)
    indent = whole[: len(whole) - len(whole.lstrip())].rpartition("\n")[2]
    # A stray space is no indentation. A reply may be a function's body of one line.
    width = len(indent.expandtabs(4))
    is_block = (width > 1 and re.search(r"\n[ \t]++\S", text)) or (is_reply and width > 3)
    return indent + text if is_block else text


def unpacked(value: Any) -> Any:
    """Parse a string that encodes a list or dict. Return any other value unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text[:1] + text[-1:] not in ("[]", "{}") or len(text) > MAX_TEXT_CHARACTERS:
        return value
    # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
    if _LIST_OF_STRINGS.fullmatch(text):
        text = f"[{','.join(re.findall(_STRING, text, re.DOTALL))}]"
    for parse in (json.loads, _python_literal):
        try:
            parsed = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return parsed if isinstance(parsed, list | dict) else value
    return value


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # LaTeX is full of invalid escapes.
        return ast.literal_eval(text)


def _clean(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(
            f"a text of {len(text):,} characters is over the limit of {MAX_TEXT_CHARACTERS:,}. "
            "Shorten or remove it."
        )
    if _CONTROL.search(text):
        text = _LOST_BACKSLASH.sub(lambda found: _ESCAPES[found[0]], text)
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\x00", "")
    if not text.isascii():
        text = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
        text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text
