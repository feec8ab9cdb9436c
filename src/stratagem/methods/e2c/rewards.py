"""E2C's rewards for plans (Explore-Execute Chain, Section 3.2.2), and one of ours."""

from collections.abc import Callable

from stratagem.methods.e2c.format import sections
from stratagem.methods.e2c.steps import has_calculation
from stratagem.methods.rollouts import Rollout

_INSTRUCTION_WEIGHT = 0.1


def _adherence(rollout: Rollout) -> float:
    return sections(rollout.trajectory).adherence


def _working_in_plan(rollout: Rollout) -> float:
    return -1.0 if has_calculation(sections(rollout.trajectory).plan) else 0.0


PLAN_REWARDS: dict[str, Callable[[Rollout], float]] = {
    "instruction": lambda rollout: _INSTRUCTION_WEIGHT * (_adherence(rollout) - 1),
    "adherent_answer": lambda rollout: rollout.verdict.reward * _adherence(rollout),
    "working_in_plan": _working_in_plan,
}
