"""Unguided rollouts: the baseline."""

from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method


class Plain(Method):
    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        chain = await self.writer.step(self.writer.start(problem), seed)
        return await self.writer.finish(chain, seed)
