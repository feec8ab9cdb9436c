"""Reading a chat completion: its text apart from its reasoning, and how it ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from unicodedata import east_asian_width

from stratagem.core.call_syntax import write_tagged
from stratagem.core.tools import read_calls
from stratagem.core.trajectory import Finish

_SHORTEST_ECHO = 8
_MOST_TOKENS = 2**22
_NATURAL_ENDS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_calls")
_AT_CAP = ("length", "max_tokens")
# A server without a reasoning parser leaves the thought in the text. The template may open it.
_INLINE_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)|(.*?)</think>", re.DOTALL)
_RUN_TOGETHER = re.compile(r"[\w.,:;!?)][^\s.,:;!?)\]}%'\u2019]")


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    reasoned: bool = False
    """It holds reasoning, or spent tokens on reasoning that the server does not show."""
    cut: bool = False
    """It reached the cap, or was broken off."""
    broken_by: str | None = None
    """A finish reason other than a natural end and the cap, such as content_filter."""
    stopped_by: tuple[Any, ...] = ()
    """The stop string or None, from a server that says which it was, as vLLM and SGLang do."""
    prompt_tokens: int | None = None
    written: int | None = None
    """Tokens, with those of reasoning. None where the server gives no count that can be right."""
    refusal: str = ""
    """What the server said, if it refused this one prompt as too long or as against its rules."""

    @classmethod
    def read(cls, body: Any) -> Self:
        choice, usage = body["choices"][0], _table(body.get("usage"))
        message, reason = choice["message"], str(choice.get("finish_reason") or "stop").lower()
        cut = reason not in _NATURAL_ENDS
        broken_by = reason if cut and reason not in _AT_CAP else None
        content = message.get("content")
        text = _text(content)
        chunks = content if isinstance(content, list) else ()
        thought = _text(message.get("reasoning") or message.get("reasoning_content")) or "".join(
            _text(chunk.get("thinking")) for chunk in chunks if isinstance(chunk, dict)
        )
        if inline := not thought and _INLINE_THOUGHT.match(text):
            thought, text = (inline[1] or inline[2] or "").strip(), text[inline.end() :]
        if listed := message.get("tool_calls"):
            # As text, so that an episode reads every model's calls alike.
            try:
                text = write_tagged(text, read_calls(listed))
            except ValueError:
                text += "<tool_call>?</tool_call>"
        hidden = _count(_table(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        read, wrote, total = (
            _count(usage.get(f"{part}_tokens")) for part in ("prompt", "completion", "total")
        )
        # Gemini counts thinking only in the total.
        if read is not None and total and total - read > (wrote or 0):
            hidden, wrote = hidden or wrote is not None, total - read
        if read is None and usage.get("prompt_tokens"):
            wrote = None
        read = None if wrote is None else read
        reasoned = bool(thought.strip() or hidden or (reason in _AT_CAP and not text))
        named = tuple(choice[key] for key in ("stop_reason", "matched_stop") if key in choice)
        # The blank line after a thought would meet a stop string.
        text = text.lstrip("\n") if reasoned or inline else text
        return cls(text, thought, reasoned, cut, broken_by, named, read, wrote)

    @property
    def only_reasoning(self) -> bool:
        return self.reasoned and not self.text.strip()

    def ending(self, text: str, stops: Sequence[str], sent: Sequence[str]) -> tuple[str, Finish]:
        """`text` up to the first of `stops`, and the finish reason. A stop string that the server
        cut is put back, as the other engines keep it."""
        if ends := [text.index(stop) + len(stop) for stop in stops if stop in text]:
            return text[: min(ends)], "stop"
        if self.cut:
            return text, "length"
        # Where the server does not say, the first is the likeliest ending.
        named = next(iter((*self.stopped_by, *sent)), None)
        return (f"{text}{named}", "stop") if named in sent else (text, "eos")


def remove_echo(begun: str, reply: str) -> str:
    """Strip the start of `reply` where it repeats the end of `begun`, as chat models often do."""
    begun, bare = begun.rstrip(), reply.lstrip()
    last_line = begun.rpartition("\n")[2].strip()
    shortest = max(min(_SHORTEST_ECHO, len(last_line)), 1)
    for length in range(min(len(begun), len(bare)), shortest - 1, -1):
        if begun.endswith(bare[:length]):
            return bare[length:]
    return reply


def add_space(opening: str, reply: str) -> str:
    """Put a space before a reply that would run into its opening: a message begins with none."""
    joint = opening[-1:] + reply[:1]
    spaceless_script = any(east_asian_width(character) in "WF" for character in joint)
    return f" {reply}" if _RUN_TOGETHER.fullmatch(joint) and not spaceless_script else reply


def _text(content: Any) -> str:
    """A string as it is, or the text chunks of a list."""
    if isinstance(content, dict):
        return _text(content.get("text")) if content.get("type", "text") == "text" else ""
    text = content if isinstance(content, str) else "".join(map(_text, content or ()))
    # JSON can hold half of a surrogate pair, which nothing can encode.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(value: Any) -> int | None:
    """A count of tokens, or None if `value` cannot be one."""
    try:
        return int(value) if 0 <= int(value) <= _MOST_TOKENS else None
    except (TypeError, ValueError, OverflowError):
        return None
