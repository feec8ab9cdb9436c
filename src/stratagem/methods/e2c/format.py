"""The plan and execution format, and reading it from whatever a model wrote."""

import re
from dataclasses import dataclass, field, replace

from stratagem.core.plan_tags import (
    ANY_TAG,
    CLOSE_EXECUTION,
    CLOSE_PLAN,
    OPEN_EXECUTION,
    OPEN_PLAN,
    has_tags,
)
from stratagem.core.problem import Problem
from stratagem.core.prompts import has_own_form
from stratagem.core.trajectory import Trajectory
from stratagem.methods.e2c.steps import overlap, parse_steps
from stratagem.verifiers import extract, extract_answer
from stratagem.verifiers.extraction.thoughts import without_thought

_BOUNDARY = re.compile(f"{CLOSE_PLAN}|{OPEN_EXECUTION}")
# The first tag may lie in the prompt, and the authors' checkpoints may leave out the second.
_PROPER = re.compile(
    rf"\s*(?:{OPEN_PLAN})?(?:(?!{ANY_TAG.pattern}).)*(?:{CLOSE_PLAN}\s*)?"
    rf"{OPEN_EXECUTION}(?:(?!{ANY_TAG.pattern}).)*{CLOSE_EXECUTION}\s*",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Sections:
    plan: str
    execution: str | None
    """None when nothing marks the end of the plan."""
    tags_in_order: bool
    problem: Problem | None = field(default=None, compare=False)
    """It may have its own form of answer."""

    @property
    def well_formed(self) -> bool:
        """Whether there is a numbered plan, and then an execution that gives an answer."""
        if self.execution is None or not (self.tags_in_order and parse_steps(self.plan)):
            return False
        if self.problem and has_own_form(self.problem):
            return extract(self.problem, self.execution, False) is not None
        return extract_answer(self.execution) is not None

    @property
    def adherence(self) -> float:
        return overlap(self.plan, self.execution or "")


def parse(response: str) -> Sections:
    """Split a response into its plan, up to the first boundary tag, and its execution."""
    response = without_thought(response)
    in_order = bool(_PROPER.fullmatch(response))
    plan, *rest = _BOUNDARY.split(response, maxsplit=1)
    plan = strip_tags(plan.partition(OPEN_PLAN)[2] if OPEN_PLAN in plan else plan)
    execution = strip_tags(rest[0].partition(CLOSE_EXECUTION)[0]) if rest else None
    return Sections(plan, execution, in_order)


def sections(trajectory: Trajectory) -> Sections:
    reply = own_reply(trajectory)
    if trajectory.plan is None:
        return replace(parse(reply), problem=trajectory.problem)
    return Sections(trajectory.plan, reply.strip(), True, trajectory.problem)


def own_reply(trajectory: Trajectory) -> str:
    """The reply without the thought, and without the data's prefill, unless that begins a plan."""
    prefill = trajectory.problem.prefill or ""
    prefill = trajectory.marks.reply(prefill) if trajectory.marks else prefill
    return without_thought(trajectory.reply.removeprefix("" if has_tags(prefill) else prefill))


def strip_tags(text: str) -> str:
    return ANY_TAG.sub("", text).strip()


def find_missing_boundary(response: str) -> str:
    """What has to follow a plan to open its execution. The token that ends one tag may also hold
    the start of the next."""
    if OPEN_EXECUTION in response:
        return ""
    _, closed, after = response.rpartition(CLOSE_PLAN)
    if not closed:
        return CLOSE_PLAN + OPEN_EXECUTION
    return OPEN_EXECUTION.removeprefix(after)


def measure_plan(trajectory: Trajectory) -> dict[str, float]:
    """Whether a response is `well_formed`, and its `adherence`; nothing if it has no plan tags."""
    if not has_tags(trajectory.response):
        return {}
    found = sections(trajectory)
    return {"well_formed": found.well_formed, "adherence": found.adherence}
