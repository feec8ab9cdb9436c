"""Sampling from an OpenAI-compatible chat endpoint, which takes messages and gives no ids."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field, field_validator

from stratagem.core.config import Config
from stratagem.core.errors import StratagemError
from stratagem.core.images import Images
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.renderer import ChatSpan, EndpointRenderer
from stratagem.core.sampler import Engine, SamplingParams
from stratagem.core.tools import to_messages, to_openai
from stratagem.core.training import Weights
from stratagem.core.trajectory import UNKNOWN_ID, Messages, Span
from stratagem.core.wording import worded
from stratagem.engines.completions import CAP_NAMES, Completions
from stratagem.engines.connection import Connection
from stratagem.engines.replies import Reply, add_space, remove_echo

_MOST_STOPS = 4
_BYTES_IN_A_TOKEN = 4
# Our default is left to the server too, as Claude takes only one of top_p and temperature.
_UNSENT_TOP_P = (0.95, 1)
_NOTHING = Span(role="step", ids=(), finish="length", context_tokens=0)


class EndpointConfig(Config):
    model: str | None = None
    """Needed where the server has several."""
    key_env: str | None = None
    """The variable that holds the key. OPENAI_API_KEY is the default only for OpenAI."""
    concurrency: int = Field(default=16, ge=1)
    retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=600, gt=0)
    continues: bool = False
    """The server honours `continue_final_message`, as vLLM, SGLang and llama.cpp do."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Fields to add to every request. None leaves a field out."""

    @field_validator("extra_body")
    @classmethod
    def _check_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            if name in ("model", "messages") or (name == "stream" and value):
                raise ValueError(f"'{name}' cannot be set here. Take it out.")
            if name in (*CAP_NAMES, "stop") and value is not None:
                raise ValueError(
                    f"'{name}' differs from request to request, so it can only be null here. The "
                    "cap is prompt.max_tokens."
                )
        return fields


class EndpointPrompter(Prompter):
    def __init__(self, format: PromptFormat, config: EndpointConfig) -> None:
        super().__init__(EndpointRenderer(config.continues), format, context_length=2**31)


class EndpointEngine(Engine):
    def __init__(self, url: str, config: EndpointConfig) -> None:
        limits = (config.concurrency, config.retries, config.timeout)
        self.connection = Connection(url, config.key_env, *limits)
        self.config, self.model = config, config.model
        self._completions = Completions(self.connection, config.extra_body)
        self._warn_once = self._completions.warn_once
        self._reasons = self._probed = False
        self._probing: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    def update_weights(self, weights: Weights, version: int) -> None:
        raise StratagemError("An endpoint cannot be trained. Set model to a hub id or a folder.")

    def token_counts(self) -> dict[str, int]:
        return {}

    def release(self) -> None:
        return None

    def close(self) -> None:
        return None

    async def find_model(self) -> str:
        if self.model is None:
            names = [entry["id"] for entry in await self.connection.models("/models")]
            if len(names) > 1:
                raise StratagemError(
                    f"{self.connection.url} has several models. Add ::model=NAME to the URL, with "
                    f"one of: {', '.join(names[:10])}."
                )
            self.model = str(names[0])
        return self.model

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        format = context[0].format if isinstance(context[0], ChatSpan) else PromptFormat()
        steps, context = [span for span in context if span.sampled], _fold_turns(context)
        if params.role == "answer" and steps and all(span.only_reasoning for span in steps):
            # The cue would pose the whole problem again, and pay for the same thought twice.
            return _NOTHING
        begun = "".join(span.text for span in context[1:])
        asks_again = bool(begun) and not await self._can_continue(context, params, format)
        body = await self._body(context, begun, asks_again, params, format)
        repeated = len(context[-1].text) // 2 if asks_again and not context[-1].sampled else 0
        cap = params.max_tokens + repeated
        # Reasoning counts against the cap, so a step gets all that is left of its rollout's.
        spent = 0 if params.role == "answer" else sum(len(span.ids) for span in steps)
        roomy = max(cap, format.max_tokens - spent)
        # A stop inside the text that the model is asked to repeat would end the reply at once.
        stops = [stop for stop in params.stop if not (asks_again and stop in begun)][:_MOST_STOPS]

        again, read, wrote = self._reasons, 0, 0
        if not again:
            sent = body | ({"stop": stops} if stops else {})
            reply, left_out = await self._completions.create(sent, cap)
            self._reasons |= reply.reasoned
            # Servers also look for stop strings inside the thought.
            spoilt = (reply.cut and roomy > cap) or bool(stops and reply.only_reasoning)
            if again := reply.reasoned and spoilt:
                read, wrote = self._usage(reply, context)
        if again:
            reply, left_out = await self._completions.create(body, roomy)
        if reply.refusal:
            if not steps and params.role != "answer":
                self._warn_once(
                    f"refused {context[0].text[:60]!r}, which gets no reply: {reply.refusal:.300}"
                )
            return _NOTHING

        if begun and not asks_again and reply.only_reasoning and not reply.cut:
            # A parser that waits for the end of a thought takes a whole continuation for one.
            reply = replace(reply, text=reply.reasoning, reasoning="")
        if reply.broken_by:
            self._warn_once(
                f"broke off a reply with the reason {reply.broken_by!r:.40}. Such replies count "
                "as cut off."
            )
        if reply.only_reasoning:
            self._warn_once(
                "gave a reply with reasoning and no text. Reasoning counts against the cap, so "
                f"raise prompt.max_tokens (--max-tokens) from {format.max_tokens}."
            )
        # An answer that ends by itself is closed as if it had met its stop.
        unsent = (again or "stop" in left_out) and params.role != "answer"
        # llama.cpp returns the text that it continued.
        text = remove_echo(begun, reply.text) if asks_again else reply.text.removeprefix(begun)
        if asks_again and text == reply.text and not context[-1].sampled:
            text = add_space(begun, text)
        text, finish = reply.ending(
            text, params.stop, () if unsent or reply.only_reasoning else stops
        )
        if (marks := context[0].marks) and marks.is_open(begun) and reply.reasoning and text:
            # A prefill opened the thought, and its closing mark went with the reasoning.
            text = marks.closing + text
        usage = self._usage(reply, context)
        return Span(
            role="step",
            ids=(UNKNOWN_ID,) * (wrote + usage[1]),
            text=text,
            temperature=params.temperature,
            finish=finish,
            reasoning=reply.reasoning,
            only_reasoning=reply.only_reasoning,
            left_out=left_out,
            context_tokens=read + usage[0],
        )

    async def _can_continue(
        self, context: Sequence[Span], params: SamplingParams, format: PromptFormat
    ) -> bool:
        """Whether to send the reply so far as a prefill. A chat template closes the thought before
        one, so a guided rollout would not think where an unguided one does."""
        if not (self.config.continues and context[1].role == "action" and params.role != "answer"):
            return self.config.continues
        async with self._probing[asyncio.get_running_loop()]:
            if not (self._reasons or self._probed):
                body = await self._body(context[:1], "", False, params, format)
                reply, _ = await self._completions.create(body, format.max_tokens)
                self._reasons |= reply.reasoned
                self._probed = not reply.refusal
        return not self._reasons

    async def _body(
        self,
        context: Sequence[Span],
        begun: str,
        asks_again: bool,
        params: SamplingParams,
        format: PromptFormat,
    ) -> dict[str, Any]:
        body = {"model": await self.find_model(), **_messages(context, begun, asks_again)}
        body |= {"temperature": params.temperature, "seed": params.seed % 2**31}
        if params.temperature and params.top_p not in _UNSENT_TOP_P:
            body["top_p"] = params.top_p
        if attached := context[0].images:
            at = max(
                n for n, each in enumerate(context[0].messages or ()) if each["role"] == "user"
            )
            body["messages"] = _with_images(body["messages"], at, attached)
        if isinstance(context[0], ChatSpan) and context[0].tools:
            body |= {"tools": list(context[0].tools)}
        return body | ({"chat_template_kwargs": format.chat_options} if format.chat_options else {})

    def _usage(self, reply: Reply, context: Sequence[Span]) -> tuple[int, int]:
        if reply.written is None:
            self._warn_once("reports no usage that can be right, so tokens are estimated.")
        texts = ("".join(span.text for span in context), reply.reasoning + reply.text)
        read, wrote = (-(-len(text.encode()) // _BYTES_IN_A_TOKEN) for text in texts)
        return reply.prompt_tokens or read, wrote if reply.written is None else reply.written


def _fold_turns(context: Sequence[Span]) -> Sequence[Span]:
    """Move an episode's finished turns into the prompt's messages."""
    if not (observed := [at for at, span in enumerate(context) if span.turns]):
        return context
    turns = to_messages(turn for span in context for turn in span.turns)
    prompt = replace(context[0], messages=[*(context[0].messages or ()), *turns])
    return [prompt, *context[observed[-1] + 1 :]]


def _messages(context: Sequence[Span], begun: str, asks_again: bool) -> dict[str, Any]:
    messages = list(map(to_openai, context[0].messages or ()))
    reply = {"role": "assistant", "content": begun}
    if not begun:
        return {"messages": messages}
    if not asks_again:
        flags = {"continue_final_message": True, "add_generation_prompt": False}
        return {"messages": [*messages, reply], **flags}
    if context[-1].sampled:
        return {"messages": [*messages, reply, _user(worded("continue-reply"))]}
    opening = worded("begin-reply", opening=context[-1].text.strip())
    if earlier := begun.removesuffix(context[-1].text):
        return {"messages": [*messages, reply | {"content": earlier}, _user(opening)]}
    if messages[-1]["role"] == "tool":
        return {"messages": [*messages, _user(opening)]}
    return {"messages": [*messages[:-1], _user(f"{messages[-1]['content']}\n\n{opening}")]}


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _with_images(messages: Messages, at: int, attached: Images) -> list[Any]:
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in attached.data_urls()]
    content = [*parts, {"type": "text", "text": messages[at]["content"]}]
    return [*messages[:at], {"role": "user", "content": content}, *messages[at + 1 :]]
