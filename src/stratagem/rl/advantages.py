"""Advantages: each rollout's reward against the others of its group."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain
from statistics import fmean, stdev

from stratagem.rl.config import Algorithm, RolloutConfig
from stratagem.rl.rollouts import Group

_EPSILON = 1e-4


def compute_advantages(group: Group, config: RolloutConfig, turn: int = 0) -> list[float]:
    """Each rollout's advantage, without the rewards of its turns before `turn`. One without a
    reward gets 0, and is not part of the baseline."""
    subgroups: dict[str | None, dict[int, float]] = defaultdict(dict)
    for at, rollout in enumerate(group):
        if rollout.reward is not None:
            template = rollout.trajectory.template if config.baseline == "template" else None
            subgroups[template][at] = rollout.reward - sum(rollout.trajectory.turn_rewards[:turn])
    found: dict[int, float] = {}
    for rewards in subgroups.values():
        values = advantages(list(rewards.values()), config.algorithm, config.min_std)
        found.update(zip(rewards, values, strict=True))
    return [found.get(at, 0.0) for at in range(len(group))]


def compute_span_advantages(group: Group, config: RolloutConfig) -> list[list[float]]:
    """The advantage of each span of each rollout. A turn gets no credit for earlier rewards."""
    turns = [list(accumulate(bool(s.turns) for s in each.trajectory.spans)) for each in group]
    by_turn = {turn: compute_advantages(group, config, turn) for turn in set(chain(*turns))}
    return [[by_turn[turn][at] for turn in own] for at, own in enumerate(turns)]


def has_nonzero_advantage(group: Group, config: RolloutConfig) -> bool:
    return any(compute_advantages(group, config))


def advantages(rewards: Sequence[float], algorithm: Algorithm, min_std: float = 0.0) -> list[float]:
    """Dr. GRPO (Liu et al., 2025) subtracts the mean. GRPO (Shao et al., 2024) also divides by the
    standard deviation. RLOO (Ahmadian et al., 2024) subtracts the mean of the other rewards."""
    # Sums of the same parts in another order differ by rounding, which is no signal.
    if not rewards or math.isclose(min(rewards), max(rewards), rel_tol=1e-9, abs_tol=1e-12):
        return [0.0] * len(rewards)
    mean, count = fmean(rewards), len(rewards)
    scale = {
        "dr_grpo": 1.0,
        "grpo": 1 / (max(stdev(rewards), min_std) + _EPSILON),
        "rloo": count / (count - 1),
    }[algorithm]
    return [(reward - mean) * scale for reward in rewards]
