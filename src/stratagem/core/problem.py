"""A question with a checkable answer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from stratagem.core.errors import StratagemError
from stratagem.core.seeds import fingerprint
from stratagem.core.tools import Toolbox, Turn

AnswerStyle = Literal["boxed", "answer_line", "hashes", "tag"]
"""How a prompt asks for the answer: `\\boxed{x}`, `Answer: x`, `#### x`, `<answer>x</answer>`."""
AnswerType = Literal["math", "exact", "choice", "list", "set", "date", "json"]

BOXED_INSTRUCTION = "Work it out, then put the final answer in \\boxed{}."


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    id: str
    """Unique within its source."""
    question: str
    """Without the options, which the prompt lists from `choices`."""
    answer: str | None = None
    """The gold answer; the letter for multiple choice."""
    choices: tuple[str, ...] = ()
    solution: str | None = None
    thought: str | None = None
    """The reasoning that comes before the solution, where the data keeps the two apart."""
    images: tuple[str | bytes, ...] = ()
    """Paths or encoded files."""
    system: str | None = None
    """A system message that came with the data."""
    instruction: str | None = None
    """How to answer, if its source says. None leaves it to the run's prompt format."""
    history: tuple[Turn, ...] = ()
    """The (role, text) of each chat turn before the question."""
    untaught_turns: frozenset[int] = frozenset()
    """The places in `history` of replies that SFT must not teach."""
    answer_style: AnswerStyle | None = None
    """Set when the question or system message already says how to give the answer."""
    tolerance: float | None = None
    """An absolute error that the data allows on a numeric answer."""
    scorer: Callable[[str], float] | None = field(default=None, compare=False, repr=False)
    """The task's own check of an extracted answer; 1.0 means correct. A worker process calls it."""
    answer_type: AnswerType | None = None
    """How answers are compared. None leaves it to the gold."""
    answer_pattern: str | None = None
    """A regular expression for the task's own answer line. Its first group is the answer."""
    aliases: tuple[str, ...] = ()
    """Other answers that are as right as the gold."""
    verifier: Any = field(default=None, compare=False, repr=False)
    """`f(problem, response)`, a class of that form, or its `module:name`. It needs no gold."""
    prefill: str | None = None
    """Text from the data that the reply begins with."""
    tools: Toolbox | None = field(default=None, compare=False, repr=False)
    solution_turns: tuple[Turn, ...] = ()
    """The tool calls and results that lead to `solution`."""
    later_turns: tuple[Turn, ...] = ()
    """The tool calls and results that have followed the question, where a client runs the tools."""
    kind: str | None = field(default=None, compare=False)
    """Its kind of task. Results are given, and templates validated, for each kind."""
    place: str = field(default="", compare=False)
    """Where it was read, for messages: 'train.csv, row 12'."""
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The source row, which reward functions may read."""

    @property
    def key(self) -> str:
        """A hash of the content, the same whichever file or row the problem came from."""
        parts = (self.question, self.choices, self.answer, self.system, self.images)
        return fingerprint(*parts, *self.history, *filter(None, [self.prefill, self.episode]))

    @property
    def episode(self) -> str:
        """Names its episode, if an environment gives the reward. It then needs no gold."""
        return self.tools.episode if self.tools else ""

    @property
    def checkable(self) -> bool:
        has_gold = self.answer and self.answer.strip()
        return bool(self.verifier or self.scorer or has_gold or self.episode)

    def blind(self) -> "Problem":
        """A copy without anything that gives the answer away."""
        return replace(
            self,
            answer=None,
            aliases=(),
            solution=None,
            solution_turns=(),
            thought=None,
            scorer=None,
            columns={},
        )

    def statement(self) -> str:
        """The question with its options."""
        options = zip(ascii_uppercase, self.choices, strict=False)
        listed = "\n".join(f"({letter}) {choice}" for letter, choice in options)
        return "\n\n".join(filter(None, [self.question, listed]))


def refuse_tools(problems: Iterable[Problem], work: str) -> None:
    """For work that would answer without calling them."""
    if any(problem.tools for problem in problems):
        raise StratagemError(
            f"{work} calls no tools, and these problems have some. Use `stratagem teach`, or an "
            "SFT or RL stage."
        )
