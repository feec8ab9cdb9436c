"""Poses problems to a model, in the same way for the engines and the trainer."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from stratagem.core.cues import CueWriter
from stratagem.core.problem import Problem
from stratagem.core.prompt_format import PromptFormat, has_own_form
from stratagem.core.renderer import Renderer, TokenRenderer
from stratagem.core.sequences import common_length
from stratagem.core.tools import to_messages
from stratagem.core.trajectory import Messages, Span, Trajectory, context_ids
from stratagem.core.wording import request

if TYPE_CHECKING:
    from stratagem.core.images import ImageProcessor

_SYSTEM_FRAME_TOKENS = 64
_WORTH_SHARING = 64


class Prompter(CueWriter):
    """Makes a problem's chat, and has a renderer turn it into a prompt. A model without a
    tokenizer, such as an endpoint, is given its `Renderer` in the tokenizer's place."""

    def __init__(
        self,
        tokenizer: Any,
        format: PromptFormat,
        context_length: int,
        extra_eos_ids: Iterable[int | None] = (),
        image_processor: "ImageProcessor | None" = None,
    ) -> None:
        renderer = tokenizer
        if not isinstance(renderer, Renderer):
            renderer = TokenRenderer(tokenizer, format, extra_eos_ids, image_processor)
        super().__init__(renderer, format)
        self.context_length, self.image_processor = context_length, image_processor
        self.tokenizer, self.template = renderer.tokenizer, renderer.template
        self.eos_ids, self.end_of_turn = renderer.eos_ids, renderer.end_of_turn
        self.continues, self.sees = renderer.continues, renderer.sees

    @cached_property
    def vocabulary(self) -> int:
        """The vocabulary size. Higher ids only pad the embedding, and are never used."""
        return int(max(self.tokenizer.get_vocab().values())) + 1

    @cached_property
    def added_tokens(self) -> frozenset[str]:
        return frozenset(() if self.tokenizer is None else self.tokenizer.get_added_vocab())

    def but(self, **changes: Any) -> Self:
        """A copy with these changes to its prompt format."""
        changed = copy.copy(self)
        changed.format = self.format.but(**changes)
        if changed.format.chat_options != self.format.chat_options:
            changed.renderer = self.renderer.with_options(changed.format.chat_options)
            changed.template = changed.renderer.template
        return changed

    def without_answers(self) -> Self:
        """A copy for problems that have no final answer, as in RL with only a reward."""
        format = self.format.without_answers()
        return self.but(instruction=format.instruction, answer_cue=format.answer_cue)

    def instruction(self, problem: Problem) -> str:
        return self.format.choose_instruction(problem)

    def messages(self, problem: Problem) -> Messages:
        parts = [self.statement(problem), self.instruction(problem)]
        asked = {"role": "user", "content": "\n\n".join(filter(None, parts))}
        return self.in_chat(problem, [asked])

    def statement(self, problem: Problem) -> str:
        return self.renderer.untemplate(problem).statement()

    def in_chat(self, problem: Problem, messages: Messages) -> Messages:
        """`messages` under the problem's system message, with its earlier turns before the last."""
        problem = self.renderer.untemplate(problem)
        system = problem.system or (None if self.format.is_foreign(problem) else self.format.system)
        first = [{"role": "system", "content": system}] if system else []
        earlier, later = to_messages(problem.history), to_messages(problem.later_turns)
        return [*first, *messages[:-1], *earlier, messages[-1], *later]

    def request(self, name: str, problem: Problem, /, **fields: object) -> Messages:
        """A shipped request about a problem, in the problem's own chat."""
        return self.in_chat(problem, request(name, problem=self.statement(problem), **fields))

    def request_answer(self, name: str, problem: Problem, **fields: object) -> Messages:
        """A shipped request to solve a problem. A task with its own form is not asked for a box."""
        name += "-own-form" * has_own_form(problem)
        return self.request(name, problem, instruction=self.instruction(problem), **fields)

    def prompt(self, problem: Problem, messages: Messages | None = None) -> Span:
        """The prompt of a problem's own chat or of `messages`, with its images and tools."""
        tools = problem.tools.schemas if problem.tools else ()
        return self.renderer.chat(
            messages or self.messages(problem), problem.images, self.format, tools
        )

    def begin(self, problem: Problem, messages: Messages | None = None) -> Trajectory:
        """The start of a rollout: the prompt, or that of `messages`, and the data's prefill."""
        prompt = self.prompt(problem, messages)
        if not (messages or problem.images) and len(prompt.ids) >= 2 * _WORTH_SHARING:
            prompt = self._mark_common(prompt, problem)
        prefill = self.renderer.untemplate(problem).prefill
        return Trajectory(problem, self.prefill(prompt, prefill or ""))

    def _mark_common(self, prompt: Span, problem: Problem) -> Span:
        """Find the tokens before the question, such as a system message or worked examples. The
        embedded engine then stores them once for all problems."""
        other = self.prompt(replace(problem, question="\N{OBJECT REPLACEMENT CHARACTER}")).ids
        length = common_length(prompt.ids[:-1], other)
        return replace(prompt, common_length=length) if 2 * length > len(prompt.ids) else prompt

    def chat(self, messages: Messages, images: Sequence[str | bytes] = ()) -> Span:
        return self.renderer.chat(messages, images, self.format)

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add to `after`; some tokenizers drop a leading space otherwise."""
        whole = self.tokenizer.decode([*after[-4:], *ids], clean_up_tokenization_spaces=False)
        before = self.decode(after[-4:]) if after else ""
        return str(whole[len(before) :]) if whole.startswith(before) else self.decode(ids)

    def shortened(self, span: Span, text: str, after: Sequence[int]) -> Span:
        """The first tokens of a sampled span, as far as they lie within `text`."""
        count = len(span.ids)
        if span.logprobs is None:
            return replace(span, text=text)
        while not text.startswith(kept := self.decode(span.ids[:count], after)):
            count -= 1
        entropy = span.entropy and span.entropy * count / len(span.ids)
        ids, logprobs = span.ids[:count], span.logprobs[:count]
        return replace(span, ids=ids, text=kept, logprobs=logprobs, entropy=entropy)

    def too_long(self, problems: Sequence[Problem]) -> list[bool]:
        """Which prompts leave no room for an answer. An endpoint tells only when it is asked."""
        if self.tokenizer is None:
            return [False] * len(problems)
        room = self.context_length - self.format.answer_tokens
        # A token holds a byte or more, which clears most prompts without tokenising them.
        frame = len(self.chat([{"role": "user", "content": "?"}]).ids) + _SYSTEM_FRAME_TOKENS
        return [
            (
                bool(p.images or p.tools)
                or frame + sum(len(text.encode()) for text in self._texts(p)) >= room
            )
            and len(context_ids(self.begin(p).spans)) >= room
            for p in problems
        ]

    def _texts(self, problem: Problem) -> list[str]:
        return [*(message["content"] for message in self.messages(problem)), problem.prefill or ""]
