"""A rollout is a trajectory with its verdict. Search, RL and evaluation all make theirs here."""

import math
from collections.abc import Awaitable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.verifiers import Grader, Verdict


@dataclass(slots=True)
class Rollout:
    problem: Problem
    """With its gold answer, which the trajectory's may lack."""
    trajectory: Trajectory
    grading: Verdict | Future[Verdict]
    rewards: dict[str, float | None] = field(default_factory=dict)
    """In RL, the value of each reward function."""
    reward: float | None = None
    """Their weighted sum. None when it is not finite; the rollout is then left out of training."""

    @property
    def verdict(self) -> Verdict:
        return self.grading.result() if isinstance(self.grading, Future) else self.grading

    @property
    def correct(self) -> bool:
        return self.verdict.correct

    @property
    def score(self) -> float:
        """The verifier's score from 0 to 1. A verifier that failed gives 0."""
        return 0.0 if self.verdict.failure else self.verdict.reward

    def record(self) -> dict[str, Any]:
        """The rollout as JSON values, with its token ids, so that any stage can train on it."""
        return {
            **self.trajectory.record(),
            "question": self.problem.statement(),
            "gold": self.problem.answer,
            "answer": self.verdict.extracted,
            **self.verdict.record(),
            "rewards": self.rewards,
        }


async def roll_out(
    problem: Problem, writing: Awaitable[Trajectory] | Trajectory, grader: Grader, wait: bool = True
) -> Rollout:
    """Sample a trajectory and grade it. Unless `wait`, grading goes on while others are sampled."""
    trajectory = await writing if isinstance(writing, Awaitable) else writing
    if not isinstance(trajectory, Trajectory):
        raise StratagemError(
            f"A method's rollout returned {type(trajectory).__name__}. Return the Trajectory that "
            "writer.finish gives."
        )
    if (reward := trajectory.environment_reward) is not None:
        if not math.isfinite(reward):
            return Rollout(problem, trajectory, Verdict(None, "error", failure="get_reward"))
        return Rollout(
            problem, trajectory, Verdict(None, "correct" if reward >= 1 else "wrong", reward)
        )
    reply, cut_off = trajectory.reply, trajectory.cut_off
    if wait:
        return Rollout(problem, trajectory, await grader.verdict(problem, reply, cut_off))
    return Rollout(problem, trajectory, grader.submit(problem, reply, truncated=cut_off))
