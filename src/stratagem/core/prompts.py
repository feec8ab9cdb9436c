"""Prompts: chat templates and tokenisation, shared by the engines and the trainer."""

import copy
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from stratagem.core.chat_template import ChatTemplate
from stratagem.core.config import Config
from stratagem.core.problem import Problem
from stratagem.core.thoughts import Marks, left_open, model_marks, tag_left_open
from stratagem.core.trajectory import Messages, Role, Span, Trajectory, context_ids
from stratagem.core.wording import request

if TYPE_CHECKING:
    from stratagem.core.images import ImageProcessor

logger = logging.getLogger(__name__)

_IMAGE_PROMPTS_KEPT = 256
# A prompt that names its own answer format gets a cue in that format: (cue, what closes it).
_CUES = {
    "answer_line": ("\n\nAnswer:", "\n"),
    "hashes": ("\n\n####", "\n"),
    "tag": ("\n\n<answer>", "</answer>"),
}
_SYSTEM_FRAME_TOKENS = 64


class PromptFormat(Config):
    system: str | None = None
    """A system message, for problems that bring none."""
    instruction: str = "Work it out, then put the final answer in \\boxed{}."
    """Follows the question, unless the problem already says how to answer."""
    answer_cue: str = "\n\nThe final answer is $\\boxed{"
    """Injected when a rollout has declared no answer. Empty turns cues off."""
    answer_stop: str = "}$"
    """Ends the answer after the cue."""
    answer_tokens: int = Field(default=32, ge=1)
    """The cap on the answer after the cue."""
    max_tokens: int = Field(default=1500, ge=1)
    """The cap on a rollout's sampled tokens before the cue, guided or not."""
    plans: bool | None = None
    """Whether the model has learned the plan tags; one that has not is asked for plans in words.
    By default, whether a stage trained it on plans or its tokenizer holds the tags."""
    chat_options: dict[str, bool | int | str] = Field(default_factory=dict)
    """Variables for the chat template, such as Qwen3's enable_thinking."""
    image_options: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the image processor, such as SmolVLM's do_image_splitting."""

    @property
    def most_tokens(self) -> int:
        """The most that one rollout samples, its cued answer included."""
        return self.max_tokens + self.answer_tokens * bool(self.answer_cue)


_DEFAULT = PromptFormat()


def has_own_form(problem: Problem) -> bool:
    """Whether the task says what an answer looks like, so that a box may be wrong."""
    takes_a_box = getattr(problem.verifier, "takes_a_box", False)
    return bool(problem.answer_pattern or (problem.verifier and not takes_a_box))


class Prompter:
    continues = True
    """Whether the model can be made to go on from the middle of its own reply."""
    template: ChatTemplate | None = None
    """None for a base model, and for an endpoint."""

    def __init__(
        self,
        tokenizer: Any,
        format: PromptFormat,
        context_length: int,
        extra_eos_ids: Iterable[int | None] = (),
        image_processor: "ImageProcessor | None" = None,
    ) -> None:
        self.image_processor = image_processor
        self._cached_image_prompt = lru_cache(_IMAGE_PROMPTS_KEPT)(self._image_prompt)
        self.tokenizer = tokenizer
        self.format = format
        self.context_length = context_length
        self._warned_of: set[str] = set()
        if tokenizer.chat_template:
            self.template = ChatTemplate(tokenizer, format.chat_options)
        found = {tokenizer.eos_token_id, self._turn_terminator(), *extra_eos_ids}
        self.eos_ids = frozenset(token for token in found if token is not None)

    @cached_property
    def vocabulary(self) -> int:
        """The vocabulary size. Higher ids only pad the embedding, and are never used."""
        return int(max(self.tokenizer.get_vocab().values())) + 1

    @cached_property
    def end_of_turn(self) -> int | None:
        """The token that ends a reply in SFT."""
        terminator = self._turn_terminator()
        return self.tokenizer.eos_token_id if terminator is None else terminator

    @cached_property
    def added_tokens(self) -> frozenset[str]:
        return frozenset(self.tokenizer.get_added_vocab())

    def but(self, **changes: Any) -> Self:
        """A copy with these changes to its prompt format."""
        changed = copy.copy(self)
        changed.format = self.format.but(**changes)
        return changed

    def instruction(self, problem: Problem) -> str:
        """How to give the answer. A task with its own form is not asked for the default box."""
        unwanted = has_own_form(problem) and self.format.instruction == _DEFAULT.instruction
        return "" if problem.answer_style or unwanted else self.format.instruction

    def messages(self, problem: Problem) -> Messages:
        parts = [self.statement(problem), self.instruction(problem)]
        asked = {"role": "user", "content": "\n\n".join(filter(None, parts))}
        return self.in_chat(problem, [asked])

    def statement(self, problem: Problem) -> str:
        return self._untemplated(problem).statement()

    def in_chat(self, problem: Problem, messages: Messages) -> Messages:
        """`messages` under the problem's system message, with its earlier turns before the last."""
        problem = self._untemplated(problem)
        system = problem.system or self.format.system
        first = [{"role": "system", "content": system}] if system else []
        earlier = [{"role": role, "content": content} for role, content in problem.history]
        return [*first, *messages[:-1], *earlier, messages[-1]]

    def request(self, name: str, problem: Problem, /, **fields: object) -> Messages:
        """A shipped request about a problem, in the problem's own chat."""
        return self.in_chat(problem, request(name, problem=self.statement(problem), **fields))

    def request_answer(self, name: str, problem: Problem, **fields: object) -> Messages:
        """A shipped request to solve a problem. A task with its own form is not asked for a box."""
        name += "-own-form" * has_own_form(problem)
        return self.request(name, problem, instruction=self.instruction(problem), **fields)

    def prompt(self, problem: Problem) -> Span:
        return self.chat(self.messages(problem), problem.images)

    def begin(self, problem: Problem, messages: Messages | None = None) -> Trajectory:
        """The start of a rollout: the prompt, or that of `messages`, and the data's prefill."""
        prompt = self.chat(messages, problem.images) if messages else self.prompt(problem)
        if prefill := self._untemplated(problem).prefill:
            marks = prompt.marks
            if marks and marks.start == "open" and prefill.lstrip().startswith(marks.open):
                prefill = prefill.lstrip().removeprefix(marks.open).lstrip("\n")
            elif not (marks and (marks.start == "open" or marks.open in prefill)):
                prompt = replace(prompt, marks=left_open(prefill) or marks)
        return Trajectory(problem, (prompt, self.inject(prefill, "cue")) if prefill else (prompt,))

    def into_thought(self, trajectory: Trajectory) -> Trajectory:
        """Open the thought, if the model would now do so itself."""
        marks = trajectory.marks
        if marks and marks.start == "expected" and not trajectory.response:
            return trajectory.extended(self.inject(marks.opening, "cue"))
        return trajectory

    def past_thought(self, trajectory: Trajectory) -> Trajectory:
        """Close the thought that is open, or that the model would now open, so a reply follows."""
        written, marks = trajectory.response, trajectory.marks
        if marks and marks.start == "expected" and not written:
            return trajectory.extended(self.inject(marks.opening + marks.closing, "cue"))
        # A model may write marks of which its tokenizer and its template say nothing.
        if not trajectory.thinking:
            marks = left_open(trajectory.reply) or tag_left_open(trajectory.reply)
        if marks:
            return trajectory.extended(self.inject(marks.closing, "cue"))
        return trajectory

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

    @property
    def sees(self) -> bool:
        return self.image_processor is not None

    def chat(self, messages: Messages, images: Sequence[str | bytes] = ()) -> Span:
        """Make a chat's prompt. Images go before the last message; a text model gets none."""
        if images and self.image_processor:
            *earlier, last = messages
            # Data sets mark an image's place with this, which is also one model's placeholder.
            placeholder = self.image_processor.placeholder
            words = last["content"].replace("<image>", "").replace(placeholder, "")
            parts = [*[{"type": "image"}] * len(images), {"type": "text", "text": words.strip()}]
            chat: list[Any] = [*earlier, last | {"content": parts}]
            prompt = self._cached_image_prompt(self._render(chat), tuple(images))
        else:
            chat, prompt = messages, self._plain(self._render(messages))
        marks = self.template.marks_after(chat, prompt.text) if self.template else self._bare_marks
        return replace(prompt, marks=marks) if marks else prompt

    def _image_prompt(self, text: str, images: tuple[str | bytes, ...]) -> Span:
        from stratagem.core.images import Images, read_images

        assert self.image_processor
        attached = Images(read_images(images), self._encode(text))
        attached.inputs = partial(
            self.image_processor.expand, text, attached, self.format.image_options
        )
        ids = tuple(attached.inputs()["input_ids"][0].tolist())
        return Span(role="prompt", ids=ids, text=text, images=attached)

    def _plain(self, text: str) -> Span:
        ids = self._encode(text)
        if self._bos is not None and ids[:1] != (self._bos,):
            ids = (self._bos, *ids)
        return Span(role="prompt", ids=ids, text=text)

    def inject(self, text: str, role: Role, action: str | None = None) -> Span:
        return Span(role=role, ids=self._encode(text), text=text, action=action)

    def cue(self, problem: Problem) -> tuple[str, str]:
        """The answer cue for this problem, and the text that closes the answer."""
        if self.format.answer_cue and problem.answer_style in _CUES:
            return _CUES[problem.answer_style]
        wants_box = problem.answer_style or "\\boxed" in self.instruction(problem)
        if (
            has_own_form(problem)
            and not wants_box
            and self.format.answer_cue == _DEFAULT.answer_cue
        ):
            return "", ""
        return self.format.answer_cue, self.format.answer_stop

    def before_sign(self, cue: str) -> str:
        """`cue` without its last bracket, if the tokenizer joins that to a minus sign.

        This is token healing. A model knows "{-" only as one token, so after "{" it drops the sign.
        """
        alone, signed = (self.inject(text, "cue").ids for text in (cue, f"{cue}-1"))
        return cue[:-1] if cue.endswith(tuple("{[(>")) and signed[: len(alone)] != alone else cue

    def decode(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `ids` add to `after`; some tokenizers drop a leading space otherwise."""
        whole = self.tokenizer.decode([*after[-4:], *ids], clean_up_tokenization_spaces=False)
        before = self.decode(after[-4:]) if after else ""
        return str(whole[len(before) :]) if whole.startswith(before) else self.decode(ids)

    def too_long(self, problems: Sequence[Problem]) -> list[bool]:
        """Which prompts leave no room for an answer."""
        room = self.context_length - self.format.answer_tokens
        # A token holds a byte or more, which clears most prompts without tokenising them.
        frame = len(self.chat([{"role": "user", "content": "?"}]).ids) + _SYSTEM_FRAME_TOKENS
        return [
            (bool(p.images) or frame + sum(len(text.encode()) for text in self._texts(p)) >= room)
            and len(context_ids(self.begin(p).spans)) >= room
            for p in problems
        ]

    def _texts(self, problem: Problem) -> list[str]:
        return [*(message["content"] for message in self.messages(problem)), problem.prefill or ""]

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    @cached_property
    def _bos(self) -> int | None:
        bos = self.tokenizer.bos_token_id
        return bos if self.tokenizer.encode("a")[0] == bos else None

    @cached_property
    def _bare_marks(self) -> Marks | None:
        return model_marks("", self.added_tokens, None)

    def _render(self, messages: list[Any]) -> str:
        if self.template:
            return self.template.render(messages)
        joined = "\n\n".join(message["content"] for message in messages)
        return f"Problem: {joined}\n\nSolution:\n"

    def _untemplated(self, problem: Problem) -> Problem:
        """Take apart a question that has already been through the model's chat template."""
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

    def _turn_terminator(self) -> int | None:
        """The special token that the chat template puts after a reply."""
        tokens = self._encode(self.template.after_reply()) if self.template else ()
        added = self.tokenizer.added_tokens_decoder
        return next((t for t in tokens if t in added and added[t].content.strip()), None)
