"""Samples a plan, and an execution given a plan (Explore-Execute Chain, Section 3.1).

A model that has learned the tags writes both in one reply. Any other is asked for each in words.
In a thinking model they take the thought's place: it is closed before they begin.
"""

from dataclasses import dataclass, replace

from stratagem.core.plan_tags import (
    CLOSE_EXECUTION,
    CLOSE_PLAN,
    OPEN_EXECUTION,
    knows_plans,
    open_plan,
)
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Messages, Role, Trajectory
from stratagem.methods.e2c.format import find_missing_boundary, sections
from stratagem.methods.e2c.steps import numbered, parse_steps
from stratagem.methods.writer import Writer


@dataclass(frozen=True, slots=True)
class Plan:
    text: str
    draft: Trajectory | None = None
    """The reply so far, where the model wrote the plan between tags."""


@dataclass(frozen=True, slots=True)
class Planner:
    writer: Writer
    execution_temperature: float | None = None
    """The writer's own by default."""

    def open(self, problem: Problem) -> Trajectory:
        return open_plan(self.writer.start(problem), self.writer.prompter)

    async def draft(self, problem: Problem, seed: int, max_tokens: int | None = None) -> Plan:
        if not knows_plans(self.writer.prompter):
            asked = self.writer.prompter.request("plan", problem)
            return await self.ask_for_plan(problem, asked, seed, max_tokens)
        draft = await self.writer.step(
            self.open(problem),
            seed,
            max_tokens=max_tokens,
            stop=(CLOSE_PLAN, OPEN_EXECUTION),
            role="plan",
        )
        return Plan(sections(draft).plan, draft)

    async def ask_for_plan(
        self,
        problem: Problem,
        messages: Messages,
        seed: int,
        max_tokens: int | None = None,
        role: Role = "plan",
    ) -> Plan:
        """Prompt for a plan, and keep only the numbered lines of the reply."""
        reply = await self.sample_list(problem, messages, seed, max_tokens, role)
        return Plan(numbered(parse_steps(sections(reply).plan)))

    async def sample_list(
        self, problem: Problem, messages: Messages, seed: int, max_tokens: int | None, role: Role
    ) -> Trajectory:
        """Sample a reply, prefilled with "1." where the model supports prefill. Only an execution
        answers the problem, so only it begins with the data's prefill."""
        prompter = self.writer.prompter
        if role == "execution":
            begun = prompter.begin(problem, messages)
        else:
            prompt = prompter.prompt(problem, messages)
            begun = Trajectory(replace(problem, prefill=None), (prompt,))
        begun = prompter.past_thought(begun)
        if prompter.continues and not begun.reply:
            begun = begun.extended(prompter.inject("1.", "cue"))
        ends_plan = role != "execution" and knows_plans(prompter)
        stop = (CLOSE_PLAN, OPEN_EXECUTION) if ends_plan else ()
        return await self.writer.step(begun, seed, max_tokens=max_tokens, stop=stop, role=role)

    async def execute(self, problem: Problem, plan: Plan, seed: int) -> Trajectory:
        """Sample an execution, conditioned only on the problem and the plan."""
        writer, prompter = self.writer, self.writer.prompter
        if self.execution_temperature is not None:
            writer = writer.at(self.execution_temperature)
        if not knows_plans(prompter):
            asked = prompter.request_answer("execute", problem, plan=plan.text)
            done = await Planner(writer).sample_list(problem, asked, seed, None, "execution")
            return await writer.finish(replace(done, plan=plan.text), seed)
        so_far = plan.draft or self.open(problem).extended(
            prompter.inject(plan.text + CLOSE_PLAN, "plan")
        )
        if boundary := find_missing_boundary(so_far.response):
            so_far = so_far.extended(prompter.inject(boundary, "cue"))
        done = await writer.step(so_far, seed, stop=(CLOSE_EXECUTION,), role="execution")
        return await writer.finish(done, seed)
