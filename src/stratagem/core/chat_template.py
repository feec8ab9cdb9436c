"""A model's chat template: the form of message that it takes, and what it writes around one."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from stratagem.core import dates
from stratagem.core.call_syntax import BARE, TAGGED, write_tagged
from stratagem.core.errors import StratagemError
from stratagem.core.thoughts import Marks, marks_in, model_marks
from stratagem.core.tools import Call, Schema, read_calls, to_messages, to_turn
from stratagem.core.trajectory import Messages

_SYSTEM, _QUESTION, _REPLY, _THOUGHT = "Sample rule", "Sample question", "Stratagem", "Sample idea"
_ASKED = {"role": "user", "content": _QUESTION}
_ANSWERED = {"role": "assistant", "content": _REPLY}
_CALL, _RESULT = Call("sample_tool", {}), "Sample result"
_TOOL = {
    "type": "function",
    "function": {"name": _CALL.name, "description": "", "parameters": {"properties": {}}},
}
# A template that is given the wrong form of content may fail in Python's own operators.
_FAILURES = (TemplateError, TypeError, AttributeError, LookupError)
_SWITCHES = {
    "enable_thinking": False, "thinking": False, "thinking_budget": 0, "reasoning_effort": "none",
}  # fmt: skip
# Takes the place of transformers' function, which reads the clock. A template takes only data.
_KEPT_DATE = (
    "{% macro strftime_now(format) %}{% set ns = namespace(text=format) %}"
    "{% for code, text in kept_date %}{% set ns.text = ns.text.replace(code, text) %}{% endfor %}"
    "{{ ns.text }}{% endmacro %}\n"
)
_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "model": "assistant"}
_ROLE_LINE = re.compile(rf"({'|'.join(_ROLES)})(?:\n|\Z)")
_ROLE_TOKEN = re.compile(rf"[^\w/]*({'|'.join(_ROLES)}|inst)\W*", re.IGNORECASE)


class ChatTemplate:
    """Learns a template's ways by rendering sample chats. Refuses one that loses the question."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options
        self.source = str(tokenizer.get_chat_template(options.get("chat_template")))
        self.in_parts: set[str] = set()
        if not self._shows([_ASKED], _ASKED):
            raise StratagemError(
                "The model's chat template leaves the question out of the prompt, both as text and "
                f"as a list of parts{self._failure()}. Correct the template (chat_template.jinja), "
                "or prompt.chat_options."
            )
        self._shows([_ASKED, _ANSWERED, _ASKED], _ANSWERED)
        system = {"role": "system", "content": _SYSTEM}
        self.has_system = self._shows([system, _ASKED], system)

    def render(self, messages: list[Any], reply: bool = True, tools: Sequence[Schema] = ()) -> str:
        """The chat's text; with `reply`, up to where the model begins to write."""
        if any("tool_calls" in each for each in messages) and not self._shows_calls:
            messages = list(map(_with_calls_as_text, messages))
        if tools:
            return self._render_with_tools(messages, reply, tools)
        if not self.has_system and len(messages) > 1 and messages[0]["role"] == "system":
            system, first, *rest = messages
            kept = (
                [_joined([system, first])]
                if first["role"] == "user"
                else [_joined([system]), first]
            )
            messages = [*kept, *rest]
        try:
            return self._apply(messages, reply)
        except TemplateError:
            if len(messages) == 1:
                raise
            # Some templates take only turns that alternate.
            return self._apply([_joined(messages)], reply)

    def _render_with_tools(self, messages: list[Any], reply: bool, tools: Sequence[Schema]) -> str:
        try:
            text = self._apply(messages, reply, tools=list(tools))
        except _FAILURES as error:
            raise StratagemError(
                f"The model's chat template cannot render this chat with its tools ({error}). "
                "Check that each result follows its call, or choose another model."
            ) from None
        if not self._shows_tools:
            raise StratagemError(
                "The model's chat template leaves tools out of the prompt. Choose a model that "
                "calls tools, such as Granite 4, Qwen, Llama 3.1 or SmolLM3."
            )
        return text

    def write_calls(self, text: str, calls: Sequence[Call]) -> str:
        """A reply that calls tools, as the model is meant to write it."""
        if not self._shows_calls or "<tool_call>\n{" in self._sample_call:
            return write_tagged(text, calls)
        prompt, chat = self.render([_ASKED]), [_ASKED, *to_messages([to_turn(text, calls)])]
        return self.render(chat, reply=False).removeprefix(prompt).removesuffix(self.after_reply())

    def frame_results(self, count: int, end_of_turn: str) -> list[str]:
        """The texts around `count` results: from the end of the calling turn to the next reply."""
        turns = [to_turn("", [_CALL]), *[("tool", _RESULT)] * count]
        text = self.render([_ASKED, *to_messages(turns)], tools=[_TOOL])
        head, *rest = text.split(_RESULT)
        if len(rest) != count:
            raise StratagemError(
                "The model's chat template leaves tools' results out. Choose another model."
            )
        return [head.rpartition(_CALL.name)[2].partition(end_of_turn)[2], *rest]

    @cached_property
    def response_template(self) -> Mapping[str, Any]:
        """How to parse the model's calls: by its own template, or one that fits what it writes."""
        is_bare = self._shows_calls and '", "parameters": ' in self._sample_call
        return getattr(self._tokenizer, "response_template", None) or (BARE if is_bare else TAGGED)

    @cached_property
    def _sample_call(self) -> str:
        with suppress(*_FAILURES):
            return self._apply([_ASKED, *to_messages([to_turn("", [_CALL])])], reply=False)
        return ""

    @property
    def _shows_calls(self) -> bool:
        return _CALL.name in self._sample_call

    @cached_property
    def _shows_tools(self) -> bool:
        return _CALL.name in self._apply([_ASKED], reply=True, tools=[_TOOL])

    def marks_after(
        self, messages: list[Any], prompt: str, tools: Sequence[Schema] = ()
    ) -> Marks | None:
        """The model's marks, with the state in which the chat's `prompt` leaves its thought."""
        if not (marks := self.marks):
            return None
        chat = self.render(messages, False, tools)
        shared = next((at for at, c in enumerate(chat) if prompt[at : at + 1] != c), len(chat))
        # A template may begin the reply without being asked to.
        last = (mark for mark in (marks.open, marks.close) if prompt.rstrip().endswith(mark))
        return marks.after(next(last, prompt[shared:]))

    @cached_property
    def marks(self) -> Marks | None:
        tokens = self._tokenizer.get_added_vocab()
        marks = model_marks(self.source, tokens, self._around_reasoning())
        return replace(marks, start="expected") if marks and self._thinks(marks) else marks

    def after_reply(self) -> str:
        """The text that follows a chat's last reply."""
        _, found, ending = self._apply([_ASKED, _ANSWERED], reply=False).rpartition(_REPLY)
        return ending if found else ""

    def has_turn_tokens(self, text: str) -> bool:
        return bool(self._turn_token.search(text))

    def turns_in(self, text: str) -> Messages:
        """The chat behind a text that has been through this template. Empty if it is none."""
        turns: Messages = []
        for at, piece in enumerate(self._turn_token.split(text)):
            is_token = at % 2
            if named := _ROLE_TOKEN.fullmatch(piece) if is_token else _ROLE_LINE.match(piece):
                role = _ROLES.get(named[1].lower(), "user")
                turns.append({"role": role, "content": piece[named.end() :]})
            elif not is_token and turns:
                turns[-1]["content"] += piece
            elif not is_token and piece.strip():
                return []
        return [turn | {"content": turn["content"].strip()} for turn in turns]

    @cached_property
    def _turn_token(self) -> re.Pattern[str]:
        system = {"role": "system", "content": _SYSTEM}
        sample = self.render([system, _ASKED, _ANSWERED, _ASKED])
        tokens = [t for t in self._tokenizer.get_added_vocab() if t.strip() and t in sample]
        tokens = [t for t in tokens if re.search(r"[^\w\s]", t) and len(t) > 2 and not marks_in(t)]
        listed = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
        return re.compile(f"({listed or '(?!)'})")

    def _thinks(self, marks: Marks) -> bool:
        """Whether thinking is switched on, or asked for by the template's own system message.

        Marks alone are no sign: an instruct model often shares its tokenizer, and even its
        template, with one that thinks.
        """
        if "enable_thinking" in self._options:
            return bool(self._options["enable_thinking"])
        prompt = self._apply([_ASKED], reply=True)
        for key, off in _SWITCHES.items():
            with suppress(*_FAILURES):
                if self._apply([_ASKED], reply=True, **{key: off}) != prompt:
                    return True
        return marks.open in prompt

    def _around_reasoning(self) -> Marks | None:
        """The added tokens that the template puts around a message's reasoning."""
        thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        with suppress(*_FAILURES):
            text = self._apply([_ASKED, _ANSWERED | thought], reply=False)
            before, _, after = text.rpartition(_REPLY)[0].partition(_THOUGHT)
            tokens = self._tokenizer.get_added_vocab()
            opens = [t for t in tokens if t.strip() and before.rstrip().endswith(t)]
            if opens and after.strip():
                opening = before[before.rindex(max(opens, key=len)) :]
                if opening.strip() in after:
                    # A reply begins with the same token, so only the whole header tells them apart.
                    opening = before.removeprefix(self._apply([_ASKED], reply=True))
                return Marks(opening.strip(), after.strip(), opening, after)
        return None

    def _shows(self, chat: Messages, message: dict[str, str]) -> bool:
        """Whether `message` reaches the prompt. Notes a role whose content has to be in parts."""
        for _ in range(2):
            with suppress(*_FAILURES):
                text = self._apply(chat, reply=True)
                # Parts that are printed as a Python list have not been read.
                if message["content"] in text and f"'text': '{message['content']}'" not in text:
                    return True
            self.in_parts ^= {message["role"]}
        return False

    def _failure(self) -> str:
        try:
            self._apply([_ASKED], reply=True)
        except _FAILURES as error:
            return f" ({error})"
        return ""

    def _apply(self, messages: list[Any], reply: bool, **changes: Any) -> str:
        shaped = [
            each | {"content": _parts(each["content"])} if each["role"] in self.in_parts else each
            for each in messages
        ]
        options = {"tokenize": False, "add_generation_prompt": True, **self._options, **changes}
        options |= {} if reply else {"add_generation_prompt": False}
        if "strftime_now" in self.source:
            options |= {"chat_template": _KEPT_DATE + self.source, "kept_date": dates.directives()}
        return str(self._tokenizer.apply_chat_template(shaped, **options))


def _with_calls_as_text(message: dict[str, Any]) -> dict[str, Any]:
    """For a template, such as SmolLM3's, that expects the calls inside the content."""
    if "tool_calls" not in message:
        return message
    calls = read_calls(message["tool_calls"])
    return {"role": "assistant", "content": write_tagged(message["content"], calls)}


def _parts(content: Any) -> list[dict[str, str]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _joined(messages: list[Any]) -> dict[str, Any]:
    """One user message that holds them all. Only the last may have images."""
    *earlier, last = (message["content"] for message in messages)
    if isinstance(last, str):
        return {"role": "user", "content": "\n\n".join([*earlier, last])}
    *images, words = last
    return {"role": "user", "content": [*images, *_parts("\n\n".join([*earlier, words["text"]]))]}
