"""How models write tool calls. transformers parses them, by a response template."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from stratagem.core.tools import MALFORMED, Call, Schema, read_calls

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_TEXT = {"content": {"content": "text", "repeats": True}}

TAGGED: Mapping[str, Any] = {
    "start_anchor": "assistant",
    "fields": {
        "tool_calls": {
            "open": _OPEN,
            "close": _CLOSE,
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        }
    }
    | _TEXT,
}
"""JSON between tags, as Granite, Qwen and SmolLM3 write it."""
BARE: Mapping[str, Any] = {
    "start_anchor": "assistant",
    "fields": {
        "tool_calls": {
            "open_pattern": r'^\s*(?:<\|python_tag\|>)?\{(?:"type": "function", )?"name": '
            r'"(?P<name>[^"]*)", "parameters":',
            "close_pattern": r"\}\s*\Z",
            "repeats": True,
            "content": "json",
            "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
        }
    }
    | _TEXT,
}
"""One JSON object as the whole reply, as Llama 3 writes it."""


def parse_calls(
    reply: str, template: Mapping[str, Any], schemas: Sequence[Schema]
) -> tuple[str, list[Call]]:
    """A reply's text, and its calls."""
    from transformers.utils.chat_parsing import parse_response

    try:
        message = parse_response(reply, dict(template), prefix="", tools=list(schemas))
        said = message.get("content") or ""
        text = said if isinstance(said, str) else "\n".join(filter(None, said))
        return text, read_calls(message.get("tool_calls") or ())
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return "", [MALFORMED]


def write_tagged(text: str, calls: Sequence[Call]) -> str:
    tags = (
        f"{_OPEN}\n{json.dumps(call._asdict(), ensure_ascii=False)}\n{_CLOSE}" for call in calls
    )
    return "\n".join(filter(None, [text, *tags]))
