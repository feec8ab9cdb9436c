"""The text that we write into a model's reply: cues, prefills and the marks of its thought."""

from dataclasses import replace

from stratagem.core.problem import Problem
from stratagem.core.prompt_format import PromptFormat
from stratagem.core.renderer import Renderer
from stratagem.core.thoughts import left_open, tag_left_open
from stratagem.core.trajectory import Role, Span, Trajectory


class CueWriter:
    def __init__(self, renderer: Renderer, format: PromptFormat) -> None:
        self.renderer, self.format = renderer, format

    def inject(self, text: str, role: Role, action: str | None = None) -> Span:
        return Span(role=role, ids=self.renderer.encode(text), text=text, action=action)

    def cue(self, problem: Problem) -> tuple[str, str]:
        return self.format.choose_cue(problem)

    def heal_token(self, cue: str) -> str:
        """Token healing: drop the cue's last bracket if the tokenizer joins it to a minus sign.

        A model knows "{-" only as one token, so after "{" it drops the sign.
        """
        alone, signed = self.renderer.encode(cue), self.renderer.encode(f"{cue}-1")
        return cue[:-1] if cue.endswith(tuple("{[(>")) and signed[: len(alone)] != alone else cue

    def prefill(self, prompt: Span, text: str) -> tuple[Span, ...]:
        """The prompt, and `text` as the start of the reply. The text may open the thought."""
        marks = prompt.marks
        if marks and marks.start == "open" and text.lstrip().startswith(marks.open):
            text = text.lstrip().removeprefix(marks.open).lstrip("\n")
        elif not (marks and (marks.start == "open" or marks.open in text)):
            prompt = replace(prompt, marks=left_open(text) or marks)
        return (prompt, self.inject(text, "cue")) if text else (prompt,)

    def into_thought(self, trajectory: Trajectory) -> Trajectory:
        """Open the thought, if the model would now do so itself."""
        marks = trajectory.marks
        if marks and marks.start == "expected" and not trajectory.last_turn:
            return trajectory.extended(self.inject(marks.opening, "cue"))
        return trajectory

    def past_thought(self, trajectory: Trajectory) -> Trajectory:
        """Close the thought that is open, or that the model would now open, so a reply follows."""
        written, marks = trajectory.last_turn, trajectory.marks
        if marks and marks.start == "expected" and not written:
            return trajectory.extended(self.inject(marks.opening + marks.closing, "cue"))
        # A model may write marks of which its tokenizer and its template say nothing.
        if not trajectory.thinking:
            marks = left_open(trajectory.reply) or tag_left_open(trajectory.reply)
        if marks:
            return trajectory.extended(self.inject(marks.closing, "cue"))
        return trajectory
