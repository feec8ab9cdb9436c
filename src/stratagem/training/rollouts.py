"""Sampling a step's groups, and scoring them."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.seeds import derive_seed
from stratagem.core.trajectory import Trajectory
from stratagem.grading import Grader, Verdict, load_reward
from stratagem.methods.base import Method
from stratagem.training.advantages import advantages
from stratagem.training.config import RLConfig
from stratagem.training.rows import Row, to_row

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Rollout:
    trajectory: Trajectory
    grading: Future[Verdict]
    rewards: dict[str, float | None] = field(default_factory=dict)
    reward: float | None = None
    """None when there is no finite reward; the rollout is then left out of training."""
    advantage: float = 0.0

    @property
    def verdict(self) -> Verdict:
        return self.grading.result()

    def record(self) -> dict[str, Any]:
        return {
            **self.trajectory.record(),
            "answer": self.verdict.extracted,
            "status": self.verdict.status,
            "rewards": self.rewards,
            "advantage": self.advantage,
        }


Group = list[Rollout]


async def sample_groups(
    method: Method, grader: Grader, problems: Sequence[Problem], count: int, seed: int
) -> list[Group]:
    """Grading starts as each rollout ends, and is not awaited: timing must not shape batches."""

    async def rollout(slot: int, index: int) -> Rollout:
        problem = problems[slot]
        trajectory = await method.rollout(problem, index, derive_seed(seed, slot, index))
        if not isinstance(trajectory, Trajectory):
            raise StratagemError(
                f"{type(method).__name__}.rollout returned {type(trajectory).__name__}. Return "
                "the Trajectory that writer.finish gives."
            )
        grading = grader.submit(problem, trajectory.response, truncated=trajectory.cut_off)
        return Rollout(trajectory, grading)

    slots = range(len(problems))
    flat = await asyncio.gather(*(rollout(slot, index) for slot in slots for index in range(count)))
    return [flat[slot * count : (slot + 1) * count] for slot in slots]


class Rewards:
    def __init__(self, config: RLConfig, prompter: Prompter) -> None:
        self.config, self.prompter = config, prompter
        self.functions = [None if r == "answer" else load_reward(r) for r in config.rewards]
        self.weights = config.reward_weights or [1.0] * len(self.functions)
        self.names: list[str] = []
        for number, function in enumerate(self.functions, 1):
            name = function.name if function else "answer"
            self.names.append(f"{name}_{number}" if name in self.names else name)

    def score(self, groups: Sequence[Group]) -> list[list[Row]]:
        """Give each rollout its reward and advantage, and return each group's rows to train."""
        rollouts = [rollout for group in groups for rollout in group]
        columns = [self._column(function, rollouts) for function in self.functions]
        for rollout, values in zip(rollouts, zip(*columns, strict=True), strict=True):
            pairs = zip(self.weights, values, strict=True)
            parts = [weight * value for weight, value in pairs if value is not None]
            rollout.reward = _finite(sum(parts)) if parts else None
            rollout.rewards = dict(zip(self.names, map(_finite, values), strict=True))
        if missing := sum(rollout.reward is None for rollout in rollouts):
            logger.warning(
                "%d of %d rollouts have no finite reward and are left out of this step.",
                *(missing, len(rollouts)),
            )
        return [self._rows([each for each in group if each.reward is not None]) for group in groups]

    def _column(self, function: Any, rollouts: Sequence[Rollout]) -> list[float | None]:
        if function is None:
            return [float(rollout.verdict.correct) for rollout in rollouts]
        written = [rollout.trajectory for rollout in rollouts]
        return function(
            [each.problem for each in written],
            [self.prompter.messages(each.problem) for each in written],
            [each.response for each in written],
            [[token for span in each.spans[1:] for token in span.ids] for each in written],
        )

    def _rows(self, group: Group) -> list[Row]:
        peers = defaultdict(list)
        for rollout in group:
            by_template = self.config.baseline == "template"
            peers[rollout.trajectory.template if by_template else None].append(rollout)
        for rollouts in peers.values():
            values = advantages([each.reward or 0.0 for each in rollouts], self.config.algorithm)
            for rollout, advantage in zip(rollouts, values, strict=True):
                rollout.advantage = advantage
        return [
            to_row(rollout.trajectory, rollout.advantage)
            for rollout in group
            if not (self.config.mask_truncated and rollout.trajectory.truncated)
        ]


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
