"""Turns a group of rollouts into the flat samples that the trainer takes."""

from collections.abc import Sequence

from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span
from stratagem.rl.config import RolloutConfig
from stratagem.rl.rollouts import Group


def to_samples(
    group: Group, advantages: Sequence[float], config: RolloutConfig, end_of_turn: int | None = None
) -> list[TrainingSample]:
    """A sample for each rollout, except unrewarded ones and, if masked, truncated ones."""
    samples = []
    for each, advantage in zip(group, advantages, strict=True):
        if each.reward is None or (config.mask_truncated and each.trajectory.truncated):
            continue
        spans, imitation = each.trajectory.spans, config.imitation * each.verdict.correct
        # We ended this rollout. A model that imitates it without an end repeats its answer.
        if imitation and spans[-1].finish == "stop" and end_of_turn is not None:
            spans = (*spans, Span(role="cue", ids=(end_of_turn,)))
        samples.append(TrainingSample.of(spans, advantage, imitation))
    return samples
