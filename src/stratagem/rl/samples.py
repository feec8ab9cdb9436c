"""Turns a group of rollouts into the flat samples that the trainer takes."""

from collections.abc import Callable, Sequence

from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span, Trajectory
from stratagem.rl.config import RolloutConfig
from stratagem.rl.rollouts import Group

Demonstrate = Callable[[Sequence[Trajectory], int], Sequence[Span]]
"""From a group and a seed to the spans of a right rollout on a like problem, if there is one."""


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


def demonstration(
    group: Group, demonstrate: Demonstrate, seed: int, weight: float, end_of_turn: int | None
) -> list[TrainingSample]:
    """One sample to imitate, for a rewarded group that has no right rollout of its own."""
    if any(each.verdict.correct for each in group) or all(each.reward is None for each in group):
        return []
    if not (spans := demonstrate([each.trajectory for each in group], seed)):
        return []
    end = [] if end_of_turn is None else [Span(role="cue", ids=(end_of_turn,))]
    return [TrainingSample.of([*spans, *end], imitation=weight)]
