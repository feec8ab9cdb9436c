"""Parse prompts and solutions that are stored as lists of chat messages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stratagem.core.tools import Call, Turn, read_calls, to_turn
from stratagem.data.fields.cells import block_of, is_empty, text_of, unpacked
from stratagem.data.rows import excerpt

_OTHER_FORM = "tool calls are read only in OpenAI's form. Write `tool_calls`, and `tool` messages."
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
    "tool": "tool",
}
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_TAUGHT_KEYS = ("weight", "loss", "loss_mask", "train", "training", "trainable")


class Exchange(NamedTuple):
    """A question and its reply, with what came before them."""

    user: str = ""
    assistant: str = ""
    thought: str = ""
    system: str = ""
    images: tuple[Any, ...] = ()
    history: tuple[Turn, ...] = ()
    untaught: frozenset[int] = frozenset()
    """The places in `history` of masked replies."""
    continues: bool = False
    """Whether the reply is marked as one to continue."""
    calls: tuple[Turn, ...] = ()
    """The tool calls and results between the question and the reply."""


@dataclass
class _Turn:
    role: str
    text: str = ""
    thought: str = ""
    images: list[Any] = field(default_factory=list)
    is_masked: bool = False
    calls: list[Call] = field(default_factory=list)

    @property
    def is_reply(self) -> bool:
        return self.role == "assistant" and not self.calls

    def to_turn(self) -> Turn:
        return to_turn(self.text, self.calls) if self.calls else (self.role, self.text)

    def add(self, message: Mapping[str, Any]) -> None:
        if not is_empty(unpacked(message.get("function_call"))):
            raise ValueError(_OTHER_FORM)
        if not is_empty(listed := unpacked(message.get("tool_calls"))):
            self.calls += read_calls(listed)
        is_reply = self.role == "assistant"
        is_off = any(message.get(key) in (0, "0") for key in _TAUGHT_KEYS)
        self.is_masked |= is_reply and (is_off or message.get("masked") is True)
        content = message.get("content", message.get("value"))
        if self.role == "tool" and not isinstance(content, str | list):
            content = json.dumps(content, ensure_ascii=False, default=str)
        thought = next(filter(None, map(message.get, _THOUGHT_KEYS)), None)
        self.thought = _join(self.thought, text_of(thought) if isinstance(thought, str) else "")
        for part in content if isinstance(content, list) else [content]:
            part = part if isinstance(part, Mapping) else {"text": part}
            if str(part.get("type")).startswith(("tool", "function")):
                raise ValueError(_OTHER_FORM)
            if image := part.get("image") or part.get("image_url"):
                self.images.append(image)
            elif part.get("type") in _THOUGHT_KEYS:
                self.thought = _join(
                    self.thought, text_of(part.get(part["type"]) or part.get("text"))
                )
            else:
                self.text = _join(self.text, block_of(part.get("text"), is_reply))


def as_exchange(value: Any, keep_question: bool = False) -> Exchange | None:
    """Parse a chat. Return None if the value is not a list of messages.

    A chat whose last reply is masked ends at its last taught reply, unless `keep_question`.
    """
    if not (messages := as_messages(value)):
        return None
    system, turns = _read_turns(messages)
    if turns and turns[-1].is_masked:
        taught = [at for at, t in enumerate(turns) if t.role == "assistant" and not t.is_masked]
        turns = turns[: taught[-1] + 1] if taught and not keep_question else turns[:-1]
    images = tuple(image for turn in (system, *turns) for image in turn.images)
    reply = turns.pop() if turns and turns[-1].is_reply else _Turn("assistant")
    calls: list[_Turn] = []
    while turns and (turns[-1].calls or turns[-1].role == "tool"):
        calls.insert(0, turns.pop())
    if any(turn.is_masked for turn in calls):
        raise ValueError("a tool call is masked, and its reply is not. Mask both, or neither.")
    return Exchange(
        user=turns.pop().text if turns else "",
        assistant=reply.text,
        thought=reply.thought,
        system=system.text,
        images=images,
        history=tuple(turn.to_turn() for turn in turns),
        calls=tuple(turn.to_turn() for turn in calls),
        untaught=frozenset(at for at, turn in enumerate(turns) if turn.is_masked),
        continues=any(messages[-1].get(flag) is True for flag in ("prefix", "partial")),
    )


def as_messages(value: Any) -> list[Mapping[str, Any]]:
    """The messages of a chat; none if the value is something else."""
    if isinstance(value, str) and value.startswith("[{"):
        value = unpacked(value)
    return list(value) if isinstance(value, list | tuple) and all(map(_is_message, value)) else []


def read_history(cell: Any) -> list[Mapping[str, Any]]:
    """The messages of a `history` column, which may also hold Alpaca's pairs."""
    pairs = [] if is_empty(cell) else unpacked(cell)
    if messages := as_messages(pairs):
        return messages
    is_list = isinstance(pairs, list | tuple)
    if not (is_list and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs)):
        raise ValueError(
            f"the history {excerpt(cell)} is neither messages nor [question, reply] pairs. "
            "Correct it, or add ::history=none to the source."
        )
    roles = ("user", "assistant")
    return [{"role": r, "content": c} for pair in pairs for r, c in zip(roles, pair, strict=True)]


def _read_turns(messages: list[Mapping[str, Any]]) -> tuple[_Turn, list[_Turn]]:
    """Return the system message and the turns. Consecutive messages of one role are one turn."""
    system = _Turn("system")
    turns: list[_Turn] = []
    for message in messages:
        written = message.get("role") or message.get("from")
        if (role := _ROLES.get(str(written).lower())) is None:
            raise ValueError(
                f"a chat message has the role {excerpt(written)}. Keep only system, user, "
                "assistant and tool messages."
            )
        if role == "tool" and not (turns and (turns[-1].calls or turns[-1].role == "tool")):
            raise ValueError(
                "a message with the role 'tool' follows no call. Add the call, or remove it."
            )
        if role == "tool" or (role != "system" and not (turns and turns[-1].role == role)):
            turns.append(_Turn(role))
        (system if role == "system" else turns[-1]).add(message)
    return system, turns


def _join(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _is_message(value: Any) -> bool:
    """Extracted JSON may have a `role` or a `from` too, but then no speaker and no content."""
    if not (isinstance(value, Mapping) and value.keys() & {"role", "from"}):
        return False
    speaker = str(value.get("role") or value.get("from")).lower()
    return speaker in _ROLES or bool(value.keys() & {"content", "value"})
