"""Requests and replies in OpenAI's shapes."""

import inspect
import time
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from transformers import PreTrainedTokenizerBase

from stratagem.core.problem import Problem
from stratagem.core.tools import (
    Call,
    Toolbox,
    Turn,
    read_calls,
    read_schemas,
    to_messages,
    to_openai,
    to_turn,
)

_TYPES = {
    401: "authentication_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "server_error",
}
_UNSUPPORTED = (
    "functions",
    "logprobs",
    "logit_bias",
    "frequency_penalty",
    "presence_penalty",
)
# What to send, where pydantic would name only the first type that it tried.
_FORMS = {
    "stop": "Give a string, or a list of at most 4, each of 1 to 200 characters.",
    "content": "Give text, or a list of text parts and of images as data: URLs.",
    "chat_template_kwargs": "Give an object of booleans, integers and short strings.",
}
# These would replace the chat template, or change how it is applied.
_NOT_VARIABLES = inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)


class _Part(_Strict):
    type: Literal["text"]
    text: str


class _Address(_Strict):
    # Only data that the request carries: the server fetches nothing and opens no file.
    url: str = Field(pattern=r"^data:image/[\w.+-]+;base64,[A-Za-z0-9+/]+={0,2}$")


class _Image(_Strict):
    type: Literal["image_url"]
    image_url: _Address


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part | _Image] | None = None
    tool_calls: list[dict[str, Any]] | None = None

    def to_turn(self) -> Turn:
        if not self.tool_calls:
            return self.role, self.text
        try:
            return to_turn(self.text, read_calls(self.tool_calls))
        except ValueError as error:
            raise ApiError(400, f"messages: {error}", "messages") from None

    @property
    def text(self) -> str:
        parts = self.content or ""
        if isinstance(parts, str):
            return parts
        return "\n".join(part.text for part in parts if isinstance(part, _Part))

    @property
    def images(self) -> tuple[bytes, ...]:
        urls = [part.image_url.url for part in self.content or () if isinstance(part, _Image)]
        try:
            return tuple(b64decode(url.partition(",")[2]) for url in urls)
        except ValueError:
            raise ApiError(400, "An image is not valid base64.", "messages") from None


class _StreamOptions(_Strict):
    include_usage: bool | None = None


_Stop = Annotated[str, Field(min_length=1, max_length=200)]
_Variable = Annotated[str, Field(max_length=2000)]


class ChatRequest(_Strict):
    messages: list[_Message] = Field(min_length=1)
    model: str | None = None
    strategy: str | None = None
    budget: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=4)] | None = None
    n: int | None = Field(default=None, ge=1)
    chat_template_kwargs: dict[str, bool | int | _Variable] | None = None
    tools: list[dict[str, Any]] | None = Field(default=None, max_length=128)
    tool_choice: Literal["auto", "none"] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @classmethod
    def read(cls, body: bytes) -> "ChatRequest":
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            path = [str(part) for part in first["loc"]]
            path = path[: 3 if path[:1] == ["messages"] else 1]
            param, said = ".".join(path) or None, f"{first['msg'].replace('Input', 'It')}."
            said = _FORMS.get("".join(path[-1:]), said)
            raise ApiError(400, f"{param or 'The body'}: {said}", param) from None
        for at, message in enumerate(request.messages):
            if message.content is None and not message.tool_calls:
                raise ApiError(
                    400, f"messages.{at}.content: {_FORMS['content']}", f"messages.{at}.content"
                )
        extra = request.model_extra or {}
        refused = [name for name in _UNSUPPORTED if extra.get(name)]
        if extra.get("response_format") not in (None, {"type": "text"}):
            refused.append("response_format")
        variables = request.chat_template_kwargs or {}
        refused += [f"chat_template_kwargs.{name}" for name in variables if name in _NOT_VARIABLES]
        if refused:
            raise ApiError(400, f"{refused[0]} is not supported. Leave it out.", refused[0])
        return request

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    def problem(self) -> Problem:
        """The chat as a problem. A last message of the assistant's is the start of the reply."""
        earlier = list(self.messages)
        prefill = earlier.pop().text if earlier[-1].to_turn()[0] == "assistant" else ""
        later: list[Turn] = []
        while earlier and earlier[-1].to_turn()[0] in ("call", "tool"):
            later.insert(0, earlier.pop().to_turn())
        if later and (later[0][0], later[-1][0]) != ("call", "tool"):
            raise ApiError(400, "Follow each tool call with its result.", "messages")
        try:
            schemas = read_schemas(self.tools or ()) if self.tool_choice != "none" else ()
        except ValueError as error:
            raise ApiError(400, f"tools: {error}", "tools") from None
        if not earlier or (last := earlier.pop()).role != "user":
            fix = "End with the user's message, or with that and the start of a reply."
            raise ApiError(400, fix, "messages")
        if any(message.images for message in self.messages if message is not last):
            raise ApiError(400, "Only the user's last message may hold images.", "messages")
        system = "\n\n".join(m.text for m in earlier if m.role in ("system", "developer"))
        history = tuple(m.to_turn() for m in earlier if m.role not in ("system", "developer"))
        return Problem(
            id="",
            question=last.text,
            system=system or None,
            history=history,
            images=last.images,
            prefill=prefill or None,
            tools=Toolbox(schemas) if schemas else None,
            later_turns=tuple(later),
        )


class Choice(NamedTuple):
    text: str
    finish: str
    solution: dict[str, Any]
    calls: Sequence[Call] = ()

    def list_calls(self) -> list[dict[str, Any]]:
        """As OpenAI's `tool_calls`. Their ids have to differ from those of earlier turns."""
        message = to_openai(to_messages([to_turn("", self.calls)])[0])
        return [call | {"id": f"call_{uuid4().hex}"} for call in message["tool_calls"]]

    def to_message(self) -> dict[str, Any]:
        if not self.calls:
            return {"role": "assistant", "content": self.text}
        return {"role": "assistant", "content": self.text or None, "tool_calls": self.list_calls()}


@dataclass(frozen=True, slots=True)
class Reply:
    model: str
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, choices: Sequence[Choice]) -> dict[str, Any]:
        listed = [
            {"index": index, "finish_reason": choice.finish, "logprobs": None}
            | {"message": choice.to_message()}
            for index, choice in enumerate(choices)
        ]
        return self._framed("chat.completion", listed) | self.accounts(choices)

    def chunk(
        self, index: int, delta: dict[str, Any] | None, finish: str | None = None
    ) -> dict[str, Any]:
        choice = {"index": index, "delta": delta, "finish_reason": finish}
        return self._framed("chat.completion.chunk", [] if delta is None else [choice])

    def accounts(self, choices: Sequence[Choice]) -> dict[str, Any]:
        """The usage, with every plan, vote and verdict, and the details of the first choice."""
        solution = choices[0].solution
        read, written = (
            sum(sum(choice.solution[key].values()) for choice in choices)
            for key in ("prompt_tokens", "tokens")
        )
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        details = {key: v for key, v in solution.items() if key not in ("response", "execution")}
        return {"usage": usage, "stratagem": details}

    def _framed(self, kind: str, choices: list[Any]) -> dict[str, Any]:
        named = {"id": self.id, "object": kind, "created": self.created, "model": self.model}
        return named | {"choices": choices}
