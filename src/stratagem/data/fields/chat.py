"""Parse prompts and solutions that are stored as lists of chat messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stratagem.data.fields.cells import block_of, is_empty, text_of, unpacked
from stratagem.data.rows import excerpt

NO_TOOLS = "tool calls are not supported yet. Remove the rows that have tools or tool calls."
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model"), "assistant"),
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
    history: tuple[tuple[str, str], ...] = ()
    untaught: frozenset[int] = frozenset()
    """The places in `history` of masked replies."""
    continues: bool = False
    """Whether the reply is marked as one to continue."""


@dataclass
class _Turn:
    role: str
    text: str = ""
    thought: str = ""
    images: list[Any] = field(default_factory=list)
    is_masked: bool = False

    def add(self, message: Mapping[str, Any]) -> None:
        is_reply = self.role == "assistant"
        is_off = any(message.get(key) in (0, "0") for key in _TAUGHT_KEYS)
        self.is_masked |= is_reply and (is_off or message.get("masked") is True)
        content = message.get("content", message.get("value"))
        thought = next(filter(None, map(message.get, _THOUGHT_KEYS)), None)
        self.thought = _join(self.thought, text_of(thought) if isinstance(thought, str) else "")
        for part in content if isinstance(content, list) else [content]:
            part = part if isinstance(part, Mapping) else {"text": part}
            if str(part.get("type")).startswith(("tool", "function")):
                raise ValueError(NO_TOOLS)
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
    reply = turns.pop() if turns and turns[-1].role == "assistant" else _Turn("assistant")
    return Exchange(
        user=turns.pop().text if turns else "",
        assistant=reply.text,
        thought=reply.thought,
        system=system.text,
        images=images,
        history=tuple((turn.role, turn.text) for turn in turns),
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
        if not all(is_empty(unpacked(message.get(k))) for k in ("tool_calls", "function_call")):
            raise ValueError(NO_TOOLS)
        written = message.get("role") or message.get("from")
        if (role := _ROLES.get(str(written).lower())) is None:
            raise ValueError(
                f"a chat message has the role {excerpt(written)}. Keep only system, user and "
                "assistant messages: tool calls are not supported yet."
            )
        if role != "system" and not (turns and turns[-1].role == role):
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
