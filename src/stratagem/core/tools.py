"""The tools that a problem gives the model, and the chat turns in which it calls them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Schema = dict[str, Any]
"""A tool as chat templates and OpenAI's API describe it."""
Turn = tuple[str, str]
"""A role and its text. A reply that calls tools has the role `call`, and is written by `to_turn`.
Each result follows it under the role `tool`."""

MAX_TURNS, TIMEOUT, MAX_OUTPUT = 8, 30.0, 4000


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


MALFORMED = Call("malformed", {})
"""Stands for a call that could not be parsed."""


@dataclass(frozen=True, slots=True)
class Toolbox:
    """A problem's tools. Without functions or an environment, someone else runs the calls."""

    schemas: tuple[Schema, ...]
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    environment: Callable[[], Any] | None = None
    """Makes the object whose public methods are the tools of one episode."""
    row: Mapping[str, Any] = field(default_factory=dict)
    """What the environment is reset with."""
    opening: str = ""
    """What that reset returns. The question ends with it."""
    episode: str = ""
    """A hash of the row, if the environment gives the reward. Such rows may share a question."""
    max_turns: int = MAX_TURNS
    timeout: float = TIMEOUT
    max_output: int = MAX_OUTPUT

    @property
    def is_runnable(self) -> bool:
        return bool(self.functions or self.environment)

    def __reduce__(self) -> tuple[Any, ...]:
        """A verifier's worker process needs no function, and many cannot be pickled."""
        return Toolbox, (self.schemas,)


def to_turn(text: str, calls: Sequence[Call]) -> Turn:
    return "call", json.dumps({"text": text, "calls": calls}, ensure_ascii=False)


def read_turn(written: str) -> tuple[str, list[Call]]:
    found = json.loads(written)
    return found["text"], [Call(*each) for each in found["calls"]]


def has_failed_call(turns: Iterable[Turn]) -> bool:
    return any(role == "tool" and text.startswith("Error: ") for role, text in turns)


def read_calls(listed: Any) -> list[Call]:
    """Read a message's `tool_calls`, in OpenAI's form or transformers'."""
    try:
        calls = []
        for each in listed:
            function = each.get("function") or each
            given = function.get("arguments") or {}
            arguments = json.loads(given) if isinstance(given, str) else given
            if not (isinstance(function["name"], str) and isinstance(arguments, Mapping)):
                raise TypeError
            calls.append(Call(function["name"], dict(arguments)))
        # A lone surrogate is valid JSON, and no tokenizer takes it.
        to_turn("", calls)[1].encode()
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise ValueError("a tool call needs a name, and its arguments as a JSON object.") from None
    return calls


def read_schemas(listed: Iterable[Mapping[str, Any]]) -> tuple[Schema, ...]:
    """Tools' descriptions, with or without OpenAI's wrapper."""
    functions = [each.get("function") or each for each in listed]
    if not all(isinstance(f, Mapping) and isinstance(f.get("name"), str) for f in functions):
        raise ValueError("each tool needs a name. Describe it as OpenAI's `tools` do.")
    return tuple({"type": "function", "function": dict(each)} for each in functions)


def to_messages(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    """A chat's messages. Each result gets the id of its call."""
    messages: list[dict[str, Any]] = []
    waiting: list[str] = []
    count = 0
    for role, text in turns:
        if role == "call":
            content, calls = read_turn(text)
            # Mistral's template takes only ids of nine characters.
            waiting = [f"call{number:05}" for number in range(count, count + len(calls))]
            count += len(calls)
            listed = [
                {"id": name, "type": "function", "function": call._asdict()}
                for name, call in zip(waiting, calls, strict=True)
            ]
            messages.append({"role": "assistant", "content": content, "tool_calls": listed})
        else:
            answers = {"tool_call_id": waiting.pop(0)} if role == "tool" and waiting else {}
            messages.append({"role": role, "content": text, **answers})
    return messages


def to_openai(message: dict[str, Any]) -> dict[str, Any]:
    """A message for OpenAI's API, which takes a call's arguments as a string of JSON."""
    calls = [
        call | {"function": own | {"arguments": json.dumps(own["arguments"], ensure_ascii=False)}}
        for call in message.get("tool_calls", ())
        for own in [call["function"]]
    ]
    return message | {"tool_calls": calls} if calls else message
