"""What SFT teaches for a plan: the plan with its execution, or the plan alone."""

from dataclasses import dataclass

from stratagem.core.plan_tags import CLOSE_EXECUTION, CLOSE_PLAN, OPEN_EXECUTION, OPEN_PLAN, in_plan
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.seeds import fingerprint
from stratagem.core.trajectory import Trajectory
from stratagem.methods.e2c.steps import as_plan
from stratagem.methods.solutions import Piece, skip_thought, teach


@dataclass(frozen=True, slots=True)
class PlanExample:
    problem: Problem
    plan: str = ""
    execution: str = ""

    @classmethod
    def of(cls, problem: Problem) -> "PlanExample":
        """Build an example from the `plan` and `execution` columns of the problem's row."""
        cells = {str(name).strip().casefold(): cell for name, cell in problem.columns.items()}
        plan, execution = (_text(cells.get(name)) for name in ("plan", "execution"))
        return cls(problem, as_plan(plan), execution)

    @property
    def key(self) -> str:
        return fingerprint(self.problem.key, self.problem.solution, self.plan, self.execution)

    def pieces(self, plan_only: bool = False) -> list[Piece]:
        """The reply's parts; empty if the row lacks one."""
        if not (self.plan and (plan_only or self.execution)):
            return []
        plan: list[Piece] = [
            ("cue", OPEN_PLAN),
            ("plan", self.plan + CLOSE_PLAN),
            ("cue", OPEN_EXECUTION),
        ]
        return plan if plan_only else [*plan, ("execution", self.execution + CLOSE_EXECUTION)]


def teach_plan(problem: Problem, prompter: Prompter, plan_only: bool = False) -> Trajectory:
    """Tokenise a row's plan and execution."""
    begun = prompter.begin(problem)
    if pieces := PlanExample.of(problem).pieces(plan_only):
        pieces = pieces[1:] if in_plan(begun) else [*skip_thought(begun, prompter), *pieces]
    # A plan alone does not end the turn, or the model would learn to stop after planning.
    return teach(begun, pieces, prompter, ends_turn=not plan_only)


def _text(cell: object) -> str:
    """A cell's text. A list of steps is joined into lines."""
    lines = cell if isinstance(cell, list | tuple) else [cell]
    return "\n".join(line for line in lines if isinstance(line, str)).strip()
