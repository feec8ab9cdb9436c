"""Turns a group of rollouts into the flat samples that the trainer takes."""

from collections.abc import Sequence

from stratagem.core.training import TrainingSample
from stratagem.rl.config import RolloutConfig
from stratagem.rl.rollouts import Group


def to_samples(
    group: Group, advantages: Sequence[float], config: RolloutConfig
) -> list[TrainingSample]:
    """A sample for each rollout, except unrewarded ones and, if masked, truncated ones."""
    return [
        TrainingSample.of(each.trajectory.spans, advantage, config.imitation * each.verdict.correct)
        for each, advantage in zip(group, advantages, strict=True)
        if each.reward is not None and not (config.mask_truncated and each.trajectory.truncated)
    ]
