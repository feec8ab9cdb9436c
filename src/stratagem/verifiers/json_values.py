"""Reads answers that are JSON, and finds one in a reply."""

import json
import re
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

from stratagem.verifiers.extraction.declarations import Declaration, boxes, tags
from stratagem.verifiers.plain_text import FENCE, undressed

_SET_APART = re.compile(r"(?:^|:[* ]*|\bis )`?(?=[\[{])", re.MULTILINE)


def json_key(text: str) -> Hashable | None:
    """What two JSON texts share if their values are equal. None if `text` is not JSON."""
    fenced = FENCE.fullmatch(text.strip())
    try:
        value = json.loads(fenced[1] if fenced else text, parse_float=Decimal, parse_int=Decimal)
        return _freeze(value)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def has_json_object(text: str) -> bool:
    """Whether `text` is a JSON object, or an array that starts with one."""
    return bool(re.match(r'(?:```\w*)?[\s\[]*\{\s*"', text)) and json_key(text) is not None


def find_json(reply: str) -> str | None:
    """The JSON that is all of a reply, or in its last fence, tag or box, or set apart in it."""
    fences = [Declaration(*fence.span(), fence[1]) for fence in FENCE.finditer(reply)]
    candidates = [reply]
    if enclosed := fences + tags(reply) + boxes(reply):
        last = max(enclosed).text
        # In a box, models escape the braces, or let those of the box stand for them.
        candidates += [last, undressed(last), f"{{{undressed(last)}}}"] if last else []
    elif start := _SET_APART.search(reply):
        candidates.append(reply[start.end() : max(map(reply.rfind, "]}")) + 1])
    return next((text.strip() for text in candidates if json_key(text) is not None), None)


def _freeze(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _freeze(item)) for key, item in value.items())
    # With its type, since Python takes true for 1.
    return type(value), tuple(map(_freeze, value)) if isinstance(value, list) else value
