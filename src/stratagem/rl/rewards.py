"""Reward functions: the built-in ones, users' own, and their weighted sum."""

import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import NamedTuple

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.interrupts import OutOfTime, call_with_limit
from stratagem.core.prompts import Prompter
from stratagem.core.trajectory import Trajectory
from stratagem.methods.rollouts import Rollout
from stratagem.rl.config import RolloutConfig
from stratagem.rl.trl_compat import UserReward, load_reward

logger = logging.getLogger(__name__)

NEED_ANSWERS = ("answer", "adherent_answer")
_SECONDS_BEFORE_NOTICE = 60

# Not async, since a user's function may start an event loop of its own.
RewardFn = Callable[[Sequence[Rollout]], list[float | None]]
"""Scores a step's rollouts as one batch. None means that it does not apply to that rollout."""


class Reward(NamedTuple):
    function: RewardFn
    weight: float


def load_rewards(
    config: RolloutConfig, prompter: Prompter, more: Mapping[str, Callable[[Rollout], float]] = {}
) -> dict[str, Reward]:
    """The stage's rewards, by the names that they are logged under. A method may offer `more`."""
    half = max(prompter.format.max_tokens // 2, 1)
    valid = half if config.length_valid is None else config.length_valid
    built_in: dict[str, Callable[[Rollout], float]] = {
        "answer": lambda rollout: rollout.verdict.reward,
        "length": partial(length_penalty, valid=valid, buffer=config.length_buffer or half),
        **more,
    }
    rewards: dict[str, Reward] = {}
    for at, spec in enumerate(config.rewards):
        if not isinstance(spec, str) or ":" in spec:
            own = load_reward(spec, config.reward_format)
            name = own.name
            function: RewardFn = partial(_call_user, own, prompter, config.reward_timeout)
        elif spec in built_in:
            name, function = spec, partial(_each, built_in[spec])
        else:
            hint = suggest(spec, [*built_in, "module:name"])
            raise StratagemError(f"There is no reward '{spec}'. {hint}")
        weight = config.reward_weights[at] if config.reward_weights else 1.0
        rewards[f"{name}_{at + 1}" if name in rewards else name] = Reward(function, weight)
    return rewards


def assign_rewards(rollouts: Sequence[Rollout], rewards: dict[str, Reward]) -> None:
    """Set each rollout's `rewards`, and their weighted sum `reward`."""
    columns = [reward.function(rollouts) for reward in rewards.values()]
    for rollout, values in zip(rollouts, zip(*columns, strict=True), strict=True):
        pairs = zip(rewards.values(), values, strict=True)
        parts = [reward.weight * value for reward, value in pairs if value is not None]
        rollout.reward = _finite(sum(parts)) if parts else None
        rollout.rewards = dict(zip(rewards, map(_finite, values), strict=True))
    if missing := sum(rollout.reward is None for rollout in rollouts):
        logger.warning(
            "%d of %d rollouts have no finite reward and are left out of this step.",
            *(missing, len(rollouts)),
        )


def length_penalty(rollout: Rollout, valid: int, buffer: int) -> float:
    """E2C's length reward: 0 up to `valid` sampled tokens, falling to -1 over `buffer` more."""
    return 0.0 - min(max((rollout.trajectory.sampled_tokens - valid) / buffer, 0.0), 1.0)


def _each(score: Callable[[Rollout], float], rollouts: Sequence[Rollout]) -> list[float | None]:
    return list(map(score, rollouts))


def _call_user(
    reward: UserReward, prompter: Prompter, seconds: float, rollouts: Sequence[Rollout]
) -> list[float | None]:
    written = [rollout.trajectory for rollout in rollouts]
    call = partial(
        reward,
        # In validation, a trajectory's own problem has no gold and no columns.
        [rollout.problem for rollout in rollouts],
        [prompter.messages(each.problem) for each in written],
        list(map(_sampled_text, written)),
        [[token for span in each.spans if span.sampled for token in span.ids] for each in written],
    )
    notice = threading.Timer(_SECONDS_BEFORE_NOTICE, _announce_wait, [reward.name])
    try:
        notice.start()
        return list(call_with_limit(call, seconds))
    except OutOfTime:
        raise StratagemError(
            f"The reward function '{reward.name}' did not return in {seconds:g} s. Fix it, "
            "or raise the stage's reward_timeout; the same command resumes."
        ) from None
    finally:
        notice.cancel()


@cache
def _announce_wait(name: str) -> None:
    logger.warning("Still waiting for the reward function '%s'.", name)


def _sampled_text(trajectory: Trajectory) -> str:
    """What the model wrote. A thought that it began inside of gets its opening mark."""
    text = "".join(span.text for span in trajectory.spans if span.sampled)
    marks = trajectory.marks
    lead = list(takewhile(lambda span: not span.sampled, trajectory.spans))
    if not (marks and marks.is_open("".join(span.text for span in lead[1:]))):
        return text
    return (marks.opening if marks.opening in "".join(s.text for s in lead) else marks.open) + text


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
