"""The prompt format: a run's settings for how problems are posed and answers are cued."""

from typing import Any, Self

from pydantic import Field

from stratagem.core.config import Config
from stratagem.core.problem import BOXED_INSTRUCTION, Problem

_BOXED_CUE = "\n\nThe final answer is $\\boxed{"
# A prompt that names its own answer format gets a cue in that format: (cue, what closes it).
_CUES = {
    "answer_line": ("\n\nAnswer:", "\n"),
    "hashes": ("\n\n####", "\n"),
    "tag": ("\n\n<answer>", "</answer>"),
}


class PromptFormat(Config):
    system: str | None = None
    """A system message, for problems that bring none."""
    instruction: str = BOXED_INSTRUCTION
    """Follows the question, unless the problem already says how to answer."""
    answer_cue: str = _BOXED_CUE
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

    def choose_instruction(self, problem: Problem) -> str:
        """How to give the answer. A task with its own form is not asked for the default box."""
        if problem.instruction is not None:
            return problem.instruction
        unwanted = has_own_form(problem) and self.instruction == BOXED_INSTRUCTION
        return "" if problem.answer_style or unwanted else self.instruction

    def choose_cue(self, problem: Problem) -> tuple[str, str]:
        """The answer cue for this problem, and the text that closes the answer."""
        if self.answer_cue and problem.answer_style in _CUES:
            return _CUES[problem.answer_style]
        if self.is_foreign(problem):
            return _BOXED_CUE, "}$"
        wants_box = problem.answer_style or "\\boxed" in self.choose_instruction(problem)
        if has_own_form(problem) and not wants_box and self.answer_cue == _BOXED_CUE:
            return "", ""
        return self.answer_cue, self.answer_stop if self.answer_cue else ""

    def is_foreign(self, problem: Problem) -> bool:
        """Whether a problem is from another task, such as a benchmark, and keeps its own prompt."""
        return problem.instruction == BOXED_INSTRUCTION != self.instruction

    def without_answers(self) -> Self:
        """The format for problems that have no final answer: the default instruction and cue are
        dropped. The cue stays if the user's own instruction asks for a box."""
        instruction = "" if self.instruction == BOXED_INSTRUCTION else self.instruction
        keeps_cue = self.answer_cue != _BOXED_CUE or "\\boxed" in instruction
        return self.but(instruction=instruction, answer_cue=self.answer_cue if keeps_cue else "")


def has_own_form(problem: Problem) -> bool:
    """Whether the task says what an answer looks like, so that a box may be wrong."""
    takes_a_box = getattr(problem.verifier, "takes_a_box", False)
    has_verifier = problem.verifier and not takes_a_box
    return bool(
        problem.answer_pattern or has_verifier or problem.episode or problem.answer_type == "json"
    )
