"""Rollouts: sampling a group for each problem, and starting to verify each as it ends."""

from collections.abc import Awaitable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.verifiers import Grader, Verdict


@dataclass(slots=True)
class Rollout:
    trajectory: Trajectory
    grading: Future[Verdict]
    rewards: dict[str, float | None] = field(default_factory=dict)
    reward: float | None = None
    """None when there is no finite reward; the rollout is then left out of training."""

    @property
    def verdict(self) -> Verdict:
        return self.grading.result()

    def record(self) -> dict[str, Any]:
        return {
            **self.trajectory.record(),
            "question": self.trajectory.problem.statement(),
            "gold": self.trajectory.problem.answer,
            "answer": self.verdict.extracted,
            **self.verdict.record(),
            "rewards": self.rewards,
        }


Group = list[Rollout]


async def sample_groups(
    method: Method, grader: Grader, problems: Mapping[int, Problem], count: int, seed: int
) -> list[Group]:
    """Sample `count` rollouts for each problem. Its key, its index in the batch, sets its seeds."""
    return await all_of(
        sample_group(method, grader, problem, group_seeds(seed, slot, count))
        for slot, problem in problems.items()
    )


def group_seeds(seed: int, slot: int, count: int) -> list[int]:
    return [derive_seed(seed, slot, number) for number in range(count)]


async def sample_group(
    method: Method, grader: Grader, problem: Problem, seeds: Sequence[int]
) -> Group:
    """Grading starts as each rollout ends, and is not awaited: timing must not shape batches."""

    async def graded(writing: Awaitable[Trajectory]) -> Rollout:
        trajectory = await writing
        if not isinstance(trajectory, Trajectory):
            raise StratagemError(
                f"{type(method).__name__}.rollout returned {type(trajectory).__name__}. Return "
                "the Trajectory that writer.finish gives."
            )
        grading = grader.submit(problem, trajectory.reply, truncated=trajectory.cut_off)
        return Rollout(trajectory, grading)

    rollouts = await all_of(map(graded, method.group(problem, seeds)))
    if len(rollouts) != len(seeds):
        raise StratagemError(
            f"{type(method).__name__}.group gave {len(rollouts)} rollouts for {len(seeds)} seeds. "
            "Return one awaitable for each seed."
        )
    return rollouts
