"""Rollouts for E2C-RL, with weighted plan tokens (Explore-Execute Chain, Section 3.2.2)."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from stratagem.core.config import Config
from stratagem.core.plan_tags import knows_plans
from stratagem.core.problem import Problem
from stratagem.core.sampler import Memo
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.e2c.format import sections
from stratagem.methods.e2c.plan_weight import weight_plan_tokens
from stratagem.methods.e2c.planner import Planner
from stratagem.methods.writer import Writer


class PlanConfig(Config):
    weight: float = Field(default=1.0, ge=0)
    """The paper's lambda: it multiplies the advantage of plan tokens."""
    execution_temperature: float | None = Field(default=None, ge=0)
    """Executions are sampled, and scored, at this temperature; the stage's by default. At 0 each
    distinct plan is executed once, greedily, and only plans are trained."""


class ExploreExecute(Method):
    default_rewards = ("answer", "length", "instruction")

    def __init__(self, writer: Writer, config: PlanConfig) -> None:
        if not knows_plans(writer.prompter):
            writer = replace(writer, prompter=writer.prompter.but(plans=True))
        super().__init__(writer)
        self.config = config
        self.planner = Planner(writer, config.execution_temperature)

    def finish(self) -> dict[str, Any]:
        return {"plans": True}

    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        return await self._rollout(self.planner, problem, seed)

    def group(self, problem: Problem, seeds: Sequence[int]) -> Sequence[Awaitable[Trajectory]]:
        if self.config.execution_temperature != 0:
            return super().group(problem, seeds)
        # Copies of a plan would repeat its greedy execution, so they share one.
        writer = replace(self.writer, sampler=Memo(self.writer.sampler))
        return [self._rollout(replace(self.planner, writer=writer), problem, s) for s in seeds]

    async def _rollout(self, planner: Planner, problem: Problem, seed: int) -> Trajectory:
        plan = await planner.draft(problem, seed)
        assert plan.draft
        if sections(plan.draft).execution is None:
            # The model never ended its plan, so no token counts as one.
            return await planner.writer.finish(plan.draft, seed)
        if self.config.execution_temperature == 0:
            # One seed, so that asynchronous RL finds the execution whichever copy asks for it.
            done = await planner.execute(problem, plan, 0)
            # Greedy tokens are no sample of the policy, so they have no policy gradient.
            spans = (s if s.role == "plan" else replace(s, weight=0.0) for s in done.spans)
            done = replace(done, spans=tuple(spans))
        else:
            done = await planner.execute(problem, plan, seed)
        return weight_plan_tokens(done, self.config.weight)
