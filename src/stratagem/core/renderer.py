"""Renderers turn a chat into a prompt: token ids for a local model, messages for an endpoint."""

import copy
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

from stratagem.core.call_syntax import BARE, TAGGED, parse_calls
from stratagem.core.chat_template import ChatTemplate
from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.prompt_format import PromptFormat
from stratagem.core.thoughts import Marks, model_marks
from stratagem.core.tools import Call, Schema, Turn
from stratagem.core.trajectory import Messages, Span

if TYPE_CHECKING:
    from stratagem.core.images import ImageProcessor

logger = logging.getLogger(__name__)

_IMAGE_PROMPTS_KEPT = 256


class Renderer(ABC):
    """The defaults are those of a model whose tokens cannot be seen."""

    continues = True
    """Whether the model can be made to go on from the middle of its own reply."""
    sees = True
    """Whether it may be given images."""
    tokenizer: Any = None
    template: ChatTemplate | None = None
    """None for a base model, too."""
    eos_ids: frozenset[int] = frozenset()
    end_of_turn: int | None = None
    """The token that ends a reply in SFT."""

    @abstractmethod
    def chat(
        self,
        messages: Messages,
        images: Sequence[str | bytes],
        format: PromptFormat,
        tools: Sequence[Schema] = (),
    ) -> Span:
        """Make a chat's prompt. Images go before the last message."""

    def parse_calls(self, reply: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        """A reply's text, and its tool calls."""
        return parse_calls(reply, TAGGED, tools)

    def observe(self, turns: Sequence[Turn]) -> Span:
        """The span that gives the results of a call, which is the first of `turns`."""
        results = "\n".join(text for _, text in turns[1:])
        return Span(role="observation", ids=(), text=results, turns=tuple(turns))

    def encode(self, text: str) -> tuple[int, ...]:
        return ()

    def with_options(self, chat_options: Mapping[str, Any]) -> Self:
        """A renderer whose chat template is given these variables."""
        return self

    def untemplate(self, problem: Problem) -> Problem:
        """Take apart a question that has already been through the model's chat template."""
        return problem


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatSpan(Span):
    """A prompt that a server has yet to render, so it carries its format."""

    format: PromptFormat
    tools: Sequence[Schema] = ()


class EndpointRenderer(Renderer):
    """Makes no ids, as the server owns the tokenizer and the chat template."""

    def __init__(self, continues: bool) -> None:
        self.continues = continues

    def chat(
        self,
        messages: Messages,
        images: Sequence[str | bytes],
        format: PromptFormat,
        tools: Sequence[Schema] = (),
    ) -> Span:
        from stratagem.core.images import Images, read_images

        attached = Images(read_images(images)) if images else None
        text = "\n\n".join(message["content"] for message in messages)
        return ChatSpan(
            role="prompt",
            ids=(),
            text=text,
            messages=messages,
            images=attached,
            format=format,
            tools=tools,
        )


class TokenRenderer(Renderer):
    """Applies the chat template and tokenises. A text model is given no images."""

    def __init__(
        self,
        tokenizer: Any,
        format: PromptFormat,
        extra_eos_ids: Iterable[int | None],
        image_processor: "ImageProcessor | None",
    ) -> None:
        self.tokenizer, self.sees = tokenizer, image_processor is not None
        self._image_processor, self._image_options = image_processor, format.image_options
        self._cached_image_prompt = lru_cache(_IMAGE_PROMPTS_KEPT)(self._image_prompt)
        self._warned_of: set[str] = set()
        if tokenizer.chat_template:
            self.template = ChatTemplate(tokenizer, format.chat_options)
        terminator = self._find_turn_terminator()
        self.end_of_turn = tokenizer.eos_token_id if terminator is None else terminator
        found = {tokenizer.eos_token_id, terminator, *extra_eos_ids}
        self.eos_ids = frozenset(token for token in found if token is not None)

    def chat(
        self,
        messages: Messages,
        images: Sequence[str | bytes],
        format: PromptFormat,
        tools: Sequence[Schema] = (),
    ) -> Span:
        if images and self._image_processor:
            *earlier, last = messages
            # Data sets mark an image's place with this, which is also one model's placeholder.
            placeholder = self._image_processor.placeholder
            words = last["content"].replace("<image>", "").replace(placeholder, "")
            parts = [*[{"type": "image"}] * len(images), {"type": "text", "text": words.strip()}]
            chat: list[Any] = [*earlier, last | {"content": parts}]
            prompt = self._cached_image_prompt(self._render(chat, tools), tuple(images))
        else:
            chat, prompt = messages, self._text_prompt(self._render(messages, tools))
        marks = (
            self.template.marks_after(chat, prompt.text, tools)
            if self.template
            else self._bare_marks
        )
        return replace(prompt, marks=marks) if marks else prompt

    def _image_prompt(self, text: str, images: tuple[str | bytes, ...]) -> Span:
        from stratagem.core.images import Images, read_images

        assert self._image_processor
        attached = Images(read_images(images), self.encode(text))
        attached.inputs = partial(self._image_processor.expand, text, attached, self._image_options)
        ids = tuple(attached.inputs()["input_ids"][0].tolist())
        return Span(role="prompt", ids=ids, text=text, images=attached)

    def _text_prompt(self, text: str) -> Span:
        ids = self.encode(text)
        if self._bos is not None and ids[:1] != (self._bos,):
            ids = (self._bos, *ids)
        return Span(role="prompt", ids=ids, text=text)

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def parse_calls(self, reply: str, tools: Sequence[Schema]) -> tuple[str, list[Call]]:
        assert self.template
        template = self.template.response_template
        # A model's own response template may close a call with the end of the turn.
        ending = "" if template in (TAGGED, BARE) else self.tokenizer.decode([self.end_of_turn])
        return parse_calls(reply + ending, template, tools)

    def observe(self, turns: Sequence[Turn]) -> Span:
        """Only the frame is rendered, so the ids before it stay as they were sampled."""
        assert self.template
        end = self.tokenizer.decode([self.end_of_turn])
        first, *frames = self.template.frame_results(len(turns) - 1, end)
        # A cut inside each control token of a result keeps that token from forming.
        pieces = [first]
        for (_, result), frame in zip(turns[1:], frames, strict=True):
            start, *rest = self._inside_added_token.split(result)
            pieces = [*pieces[:-1], pieces[-1] + start, *rest]
            pieces[-1] += frame
        ids = tuple(token for piece in pieces for token in self.encode(piece))
        return Span(role="observation", ids=ids, text="".join(pieces), turns=tuple(turns))

    @cached_property
    def _inside_added_token(self) -> re.Pattern[str]:
        tokens = (
            token for token in self.tokenizer.get_added_vocab() if token.strip() and token[1:]
        )
        cuts = (f"(?<={re.escape(token[0])})(?={re.escape(token[1:])})" for token in tokens)
        return re.compile("|".join(cuts) or "(?!)")

    def with_options(self, chat_options: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed.template = self.template and ChatTemplate(self.tokenizer, chat_options)
        return changed

    @cached_property
    def _bos(self) -> int | None:
        bos = self.tokenizer.bos_token_id
        return bos if self.tokenizer.encode("a")[0] == bos else None

    @cached_property
    def _bare_marks(self) -> Marks | None:
        return model_marks("", self.tokenizer.get_added_vocab(), None)

    def _render(self, messages: list[Any], tools: Sequence[Schema]) -> str:
        if self.template:
            return self.template.render(messages, tools=tools)
        if tools:
            raise StratagemError(
                "Tools need a chat template, and this model has none. Choose another."
            )
        joined = "\n\n".join(message["content"] for message in messages)
        return f"Problem: {joined}\n\nSolution:\n"

    def untemplate(self, problem: Problem) -> Problem:
        if not (self.template and self.template.has_turn_tokens(problem.question)):
            return problem
        turns = [(t["role"], t["content"]) for t in self.template.turns_in(problem.question)]
        system = turns.pop(0)[1] if turns and turns[0][0] == "system" else problem.system
        begun = turns.pop()[1] if turns and turns[-1][0] == "assistant" else ""
        if not (turns and turns[-1][0] == "user" and turns[-1][1]):
            self._warn(problem, "They are no whole chat, so it goes into a user turn as it is")
            return problem
        self._warn(problem, "Its turns are taken apart, so that the template is applied once")
        # The template decides anew how the thought begins.
        if (marks := self.template.marks) and not marks.removed(begun).strip():
            begun = ""
        history, prefill = (*problem.history, *turns[:-1]), problem.prefill or begun or None
        return replace(
            problem, question=turns[-1][1], system=system, history=history, prefill=prefill
        )

    def _warn(self, problem: Problem, outcome: str) -> None:
        if outcome not in self._warned_of:
            self._warned_of.add(outcome)
            logger.warning(
                "%s holds the model's turn tokens. %s; the same goes for any like it. Give plain "
                "questions or lists of messages.",
                *(problem.place or "A question", outcome),
            )

    def _find_turn_terminator(self) -> int | None:
        """The special token that the chat template puts after a reply."""
        tokens = self.encode(self.template.after_reply()) if self.template else ()
        added = self.tokenizer.added_tokens_decoder
        return next((t for t in tokens if t in added and added[t].content.strip()), None)
