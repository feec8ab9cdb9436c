"""The metrics of a step's rollouts, gathered over all ranks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from stratagem.methods.rollouts import Rollout


class Summary(NamedTuple):
    """The part of a rollout that is gathered from other ranks to compute metrics."""

    reward: float | None
    rewards: dict[str, float | None]
    status: str
    template: str | None
    truncated: bool
    sampled: list[tuple[str, int, float]]
    """The role, length and summed entropy of each sampled span."""
    figures: dict[str, float]
    """Further figures, such as whether its plan is well formed. A missing one counts as 0."""


def summarize(rollout: Rollout, figures: dict[str, float]) -> Summary:
    written = rollout.trajectory
    return Summary(
        rollout.reward,
        rollout.rewards,
        rollout.verdict.status,
        written.template,
        written.truncated,
        [(span.role, len(span.ids), span.entropy or 0.0) for span in written.spans if span.sampled],
        figures,
    )


def measure_rollouts(groups: Sequence[Sequence[Summary]]) -> dict[str, Any]:
    rollouts = [rollout for group in groups for rollout in group]
    sampled = [span for each in rollouts for span in each.sampled]
    hits = defaultdict(list)
    for rollout in rollouts:
        if rollout.template:
            hits[rollout.template].append(rollout.status == "correct")
    errors = fmean(each.status == "error" for each in rollouts)
    named = dict.fromkeys(name for each in rollouts for name in each.figures)
    return {
        "reward": _mean(each.reward for each in rollouts),
        "rewards": {
            name: _mean(each.rewards[name] for each in rollouts) for name in rollouts[0].rewards
        },
        "accuracy": fmean(each.status == "correct" for each in rollouts),
        **{name: fmean(each.figures.get(name, 0) for each in rollouts) for name in named},
        "templates": {
            name: {"rollouts": len(found), "hit_rate": fmean(found)}
            for name, found in sorted(hits.items())
        },
        **({"reward_by_guidance": _by_guidance(rollouts)} if hits else {}),
        "no_reward": fmean(each.reward is None for each in rollouts),
        "entropy": _entropy(sampled),
        "entropy_by_role": {
            role: _entropy([span for span in sampled if span[0] == role])
            for role in sorted({role for role, _, _ in sampled})
        },
        "length": sum(length for _, length, _ in sampled) / len(rollouts),
        "truncated": fmean(each.truncated for each in rollouts),
        "no_answer": fmean(each.status == "no_answer" for each in rollouts),
        **({"verifier_errors": errors} if errors else {}),
        "timeouts": fmean(each.status == "timeout" for each in rollouts),
    }


def _by_guidance(rollouts: Sequence[Summary]) -> dict[str, float | None]:
    return {
        "guided": _mean(each.reward for each in rollouts if each.template),
        "unguided": _mean(each.reward for each in rollouts if not each.template),
    }


def _entropy(spans: Sequence[tuple[str, int, float]]) -> float:
    return sum(span[2] for span in spans) / max(sum(span[1] for span in spans), 1)


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
