"""What a test-time strategy is given."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.templates.complexity import Complexity
from stratagem.methods.templates.library import Library
from stratagem.methods.writer import Writer


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    problem: Problem
    """Without its gold answer."""
    writer: Writer
    budget: int
    seed: int
    library: Library | None
    complexity: Complexity | None

    async def rollouts(self, method: Method) -> list[Trajectory]:
        """One for each unit of the budget."""
        seeds = [derive_seed(self.seed, index) for index in range(self.budget)]
        return await asyncio.gather(
            *(method.rollout(self.problem, index, seed) for index, seed in enumerate(seeds))
        )


@dataclass(frozen=True, slots=True)
class Strategy:
    write: Callable[[Attempt], Awaitable[list[Trajectory]]]
    """The answers of the trajectories that it returns are put to a vote."""
    takes_budget: bool = True
    needs_library: bool = False
    temperature: float | None = None
    """Set when the strategy fixes its own."""
