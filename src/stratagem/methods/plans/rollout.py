"""Rollouts for E2C-RL: plan tokens carry their own weight."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field

from stratagem.core.config import Config
from stratagem.core.problem import Problem
from stratagem.core.tasks import shared
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.plans.format import knows_plans, parse
from stratagem.methods.plans.planner import Plan, Planner
from stratagem.methods.writer import Writer


class PlanConfig(Config):
    weight: float = Field(default=1.0, ge=0)
    """The paper's lambda: it multiplies the advantage of plan tokens."""
    execution_temperature: float | None = Field(default=None, gt=0)
    """Executions are sampled, and scored, at this temperature; the stage's by default."""
    executions: int = Field(default=1, ge=1)
    """Rollouts that share a plan. Above 1, a plan is credited with their mean advantage."""


class Planned(Method):
    def __init__(self, writer: Writer, config: PlanConfig) -> None:
        if not knows_plans(writer.prompter):
            writer = replace(writer, prompter=writer.prompter.but(plans=True))
        super().__init__(writer)
        self.config = config
        # A greedy writer, as in validation, stays greedy.
        self.planner = Planner(writer, config.execution_temperature if writer.temperature else None)

    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        return await self.carry_out(problem, partial(self.planner.draft, problem, seed), seed)

    def group(self, problem: Problem, seeds: Sequence[int]) -> Sequence[Awaitable[Trajectory]]:
        each = self.config.executions
        plans = [shared(partial(self.planner.draft, problem, seed)) for seed in seeds[::each]]
        return [self.carry_out(problem, plans[at // each], seed) for at, seed in enumerate(seeds)]

    async def carry_out(
        self, problem: Problem, drafting: Callable[[], Awaitable[Plan]], seed: int
    ) -> Trajectory:
        plan = await drafting()
        assert plan.draft
        if parse(plan.draft.response).execution is None:
            # The model never ended its plan, so no token counts as one.
            return await self.writer.finish(plan.draft, seed)
        done = await self.planner.execute(problem, plan, seed)
        weight = self.config.weight
        spans = (replace(s, weight=weight) if s.role == "plan" else s for s in done.spans)
        fork = len(plan.draft.spans) if self.config.executions > 1 else None
        return replace(done, spans=tuple(spans), fork=fork)
