"""Unguided rollouts: the baseline."""

from stratagem.core.plan_tags import knows_plans, open_plan
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.writer import Writer


def begin_chain(writer: Writer, problem: Problem) -> Trajectory:
    """Start a trajectory, with the opening plan tag if the model was trained on plans."""
    begun = writer.start(problem)
    return open_plan(begun, writer.prompter) if knows_plans(writer.prompter) else begun


class Plain(Method):
    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        chain = await self.writer.step(begin_chain(self.writer, problem), seed)
        return await self.writer.finish(chain, seed)
