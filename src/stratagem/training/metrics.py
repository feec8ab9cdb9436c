"""What a step's rollouts looked like."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from stratagem.training.rollouts import Group


def describe(groups: Sequence[Group]) -> dict[str, Any]:
    rollouts = [rollout for group in groups for rollout in group]
    sampled = [span for each in rollouts for span in each.trajectory.spans if span.sampled]
    tokens = sum(len(span.ids) for span in sampled)
    hits = defaultdict(list)
    for rollout in rollouts:
        if rollout.trajectory.template:
            hits[rollout.trajectory.template].append(rollout.verdict.correct)
    return {
        "reward": _mean(each.reward for each in rollouts),
        "rewards": {
            name: _mean(each.rewards[name] for each in rollouts) for name in rollouts[0].rewards
        },
        "accuracy": fmean(each.verdict.correct for each in rollouts),
        "templates": {
            name: {"rollouts": len(found), "hit_rate": fmean(found)}
            for name, found in sorted(hits.items())
        },
        "no_signal": fmean(not any(each.advantage for each in group) for group in groups),
        "no_reward": fmean(each.reward is None for each in rollouts),
        "entropy": sum(span.entropy or 0.0 for span in sampled) / max(tokens, 1),
        "length": tokens / len(rollouts),
        "truncated": fmean(each.trajectory.truncated for each in rollouts),
        "no_answer": fmean(each.verdict.status == "no_answer" for each in rollouts),
        "timeouts": fmean(each.verdict.status == "timeout" for each in rollouts),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
