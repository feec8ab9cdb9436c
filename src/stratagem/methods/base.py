"""The rollout method interface. The RL step calls it; plain, E2C and TemplateRL implement it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.methods.writer import Writer


class Method(ABC):
    """A way to generate rollouts. Write it for one: the sampler batches concurrent calls."""

    default_rewards: tuple[str, ...] = ("answer",)

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    @abstractmethod
    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        """Write rollout number `index` of the problem's group. Span weights decide the loss."""

    def group(self, problem: Problem, seeds: Sequence[int]) -> Sequence[Awaitable[Trajectory]]:
        """A problem's rollouts in training, one for each seed. They may build on each other."""
        return [self.rollout(problem, index, seed) for index, seed in enumerate(seeds)]

    def refresh(self) -> None:  # noqa: B027
        """Called before each training step, on every rank."""

    async def observe(self, trajectory: Trajectory, correct: bool) -> Any:
        """What to learn from a graded rollout, as a JSON value; None for nothing."""
        return None

    def learn(self, observations: list[Any]) -> None:  # noqa: B027
        """Update from a step's `observe` results. Every rank gets all of them, in one order."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint should keep, as JSON values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Load what `state` returned."""

    def finish(self) -> dict[str, Any]:
        """Called once training has ended. Returns what the stage adds to its results."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Extra metrics to log with each training step."""
        return {}
