"""Guides: ways to help a model answer a problem, and the file that names one for each kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field

from stratagem.core.config import Config, parse
from stratagem.core.errors import StratagemError, suggest
from stratagem.core.files import read_toml
from stratagem.core.formats import FORMAT
from stratagem.core.plugins import load_plugin
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.tools import Turn
from stratagem.core.trajectory import Trajectory
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.retrieval import RetrievalConfig, TemplateRetriever
from stratagem.methods.templaterl.rollout import follow
from stratagem.methods.writer import Writer
from stratagem.teaching.slips import has_slip

WORKED = ("examples", "teacher", "simpler", "tuned")
"""The guides that show a method which someone else has worked out."""
BUILT_IN = (*WORKED, "templates", "none", "answers", "own", "steps")
"""In the order in which they win a tie."""

_HEADER = """\
# The guide under which each kind of problem is sampled. To train with an edited copy, start a new
# run with --set stages.race.file=FILE. `race` gives each guide's [right, problems].
"""


class Guide(ABC):
    """A way to help the model. It may change the prompt, or write into the reply."""

    @abstractmethod
    async def rollout(self, writer: Writer, problem: Problem, seed: int) -> Trajectory:
        """Answer a problem, which has no gold. Training puts the reply after the bare prompt."""


class WorkedExample(Config):
    question: str
    solution: str
    turns: tuple[Turn, ...] = ()
    """The tool calls and results before the solution."""


@dataclass(frozen=True)
class PromptGuide(Guide):
    """Shows worked examples as earlier turns, and adds an instruction. It may have neither."""

    examples: Sequence[WorkedExample] = ()
    instruction: str = ""

    async def rollout(self, writer: Writer, problem: Problem, seed: int) -> Trajectory:
        own = writer.prompter.instruction(problem)
        instruction = " ".join(filter(None, [self.instruction, own]))
        turns = (
            turn
            for each in self.examples
            for turn in (
                ("user", f"{each.question}\n\n{own}".strip()),
                *each.turns,
                ("assistant", each.solution),
            )
        )
        posed = replace(problem, history=(*turns, *problem.history))
        if self.instruction:
            posed = replace(posed, instruction=instruction)
        return await Plain(writer).rollout(posed, 0, seed)


@dataclass(frozen=True)
class TemplateGuide(Guide):
    """Follows the library's best template for the problem."""

    library: Library

    async def rollout(self, writer: Writer, problem: Problem, seed: int) -> Trajectory:
        retriever = TemplateRetriever(RetrievalConfig(), PCCEstimator(self.library.pcc))
        found = await retriever.choose(self.library, problem, writer, 1, seed)
        return await follow(writer, problem, self.library, next(iter(found), None), seed)


class GuideChoice(Config):
    """One kind's guide, as the file holds it."""

    guide: str = "none"
    """A built-in guide, or `module:name` of a Guide class."""
    instruction: str = ""
    examples: tuple[WorkedExample, ...] = ()
    given_solutions: bool = False
    """Where the model fails a problem, train on its solution in the data."""
    race: dict[str, tuple[int, int]] = Field(default_factory=dict)
    questions: tuple[str, ...] = ()
    """For a kind that clustering found: some of its questions, to which others are matched."""

    @property
    def checks_sums(self) -> bool:
        """Whether a false sum marks a bad rollout. Not if the task's own examples have one."""
        return not any(has_slip(each.solution) for each in self.examples)

    def make(self, library: Library | None) -> Guide:
        if ":" in self.guide:
            return load_guide(self.guide)
        if self.guide not in BUILT_IN:
            hint = suggest(self.guide, [*BUILT_IN, "module:name"])
            raise StratagemError(f"There is no guide '{self.guide}'. {hint}")
        if self.guide == "tuned":
            # Its examples are trained on before the first round, and not shown.
            return PromptGuide()
        if self.guide != "templates":
            return PromptGuide(self.examples, self.instruction)
        if not library:
            raise StratagemError("The guide 'templates' needs a library. Add a library stage.")
        return TemplateGuide(library)


class GuideFile(Config):
    format: int = FORMAT
    kinds: dict[str, GuideChoice]

    def text(self) -> str:
        kinds = {
            n: _table(each.model_dump(exclude_defaults=True) | {"guide": each.guide})
            for n, each in self.kinds.items()
        }
        return _HEADER + tomlkit.dumps({"format": FORMAT, "kinds": kinds})


def read_guides(path: Path) -> GuideFile:
    return parse(GuideFile, read_toml(path, FORMAT), str(path))


def load_guide(name: str) -> Guide:
    found = load_plugin(name, "guide")
    guide = found() if isinstance(found, type) and issubclass(found, Guide) else found
    if not isinstance(guide, Guide):
        raise StratagemError(
            f"The guide '{name}' must be a subclass of stratagem.Guide with an async "
            "`rollout(self, writer, problem, seed)`."
        )
    return guide


def repeat_examples(choice: GuideChoice, like: Problem) -> list[Problem]:
    """A guide's worked examples as problems to train on, posed as `like` is. Those of `tuned` are
    repeated, so that a kind has about ten."""
    blank = replace(like.blind(), choices=(), history=(), images=(), prefill=None)
    problems = [
        replace(blank, question=e.question, solution=e.solution, solution_turns=e.turns)
        for e in choice.examples
    ]
    if choice.guide not in WORKED or not problems:
        return []
    return problems * (-(-10 // len(problems)) if choice.guide == "tuned" else 1)


def bare_answer(problem: Problem, prompter: Prompter) -> str | None:
    """The reply that gives only the gold answer, in the form that the prompt asks for."""
    if not problem.answer:
        return None
    cue, closing = prompter.cue(problem)
    return f"{cue}{' ' * cue.endswith((':', '#'))}{problem.answer}{closing}".strip()


def _table(value: Any) -> Any:
    """Texts of several lines are written as such, so that they can be read and edited."""
    if isinstance(value, dict):
        return {key: _table(value[key]) for key in sorted(value, key=lambda key: key != "guide")}
    if isinstance(value, list | tuple):
        return list(map(_table, value))
    is_text = isinstance(value, str) and "\n" in value and "\r" not in value and value[0] != "\n"
    return tomlkit.string(value, multiline=True) if is_text else value
