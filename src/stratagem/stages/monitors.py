"""Monitors: rules that read the metrics after each training step, and may warn or intervene.

They keep no state beyond the log of metrics, so a resumed stage decides as an unbroken one does.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from stratagem.core.errors import StratagemError
from stratagem.core.training import Metrics
from stratagem.rl.collapse import find_collapse

logger = logging.getLogger(__name__)

_NO_SIGNAL_STEPS_BEFORE_WARNING = 3
_MOST_STEPS_WITHOUT_REWARD = 5


class Decision(Enum):
    CONTINUE = auto()
    VALIDATE = auto()
    """Validate now, which stops the stage if the model has clearly fallen below its start."""


class CannotLearn(StratagemError):
    """Ends the run, as the last `steps` steps could not learn anything."""

    def __init__(self, message: str, steps: int) -> None:
        super().__init__(message)
        self.steps = steps


class Monitor(Protocol):
    def after_step(self, history: Sequence[Metrics], is_last: bool) -> Decision:
        """`history` has the metrics of every step so far."""


@dataclass(frozen=True)
class NoReward:
    """Ends a run whose steps keep going by without one finite reward."""

    names: Sequence[str]

    def after_step(self, history: Sequence[Metrics], is_last: bool) -> Decision:
        unrewarded = takewhile(lambda s: s["no_reward"] == s["no_signal"] == 1, reversed(history))
        count = len(list(unrewarded))
        if count >= _MOST_STEPS_WITHOUT_REWARD or (is_last and count == len(history)):
            raise CannotLearn(
                f"In {count} {'step' if count == 1 else 'steps in a row'} no rollout had a finite "
                f"reward from {', '.join(self.names)}, so the model learns nothing. Have it "
                "return a number, and run the same command again.",
                count,
            )
        return Decision.CONTINUE


@dataclass(frozen=True)
class NoSignal:
    """Warns when several steps in a row had only groups whose rewards were all equal."""

    rollouts: Path
    imitates: bool

    def after_step(self, history: Sequence[Metrics], is_last: bool) -> Decision:
        def is_idle(step: Metrics) -> bool:
            return step["no_signal"] == 1 and not (self.imitates and step["accuracy"])

        if len(list(takewhile(is_idle, reversed(history)))) == _NO_SIGNAL_STEPS_BEFORE_WARNING:
            logger.warning(
                "In the last %d steps all rollouts of each problem had the same reward, so the "
                "model learned nothing. Read %s; the problems may be too hard or too easy, or "
                "prompt.max_tokens too low.",
                *(_NO_SIGNAL_STEPS_BEFORE_WARNING, self.rollouts),
            )
        return Decision.CONTINUE


@dataclass(frozen=True)
class RewardCollapse:
    """Asks for a validation as the reward begins to collapse."""

    batch: int

    def after_step(self, history: Sequence[Metrics], is_last: bool) -> Decision:
        fall = find_collapse(history, self.batch)
        if not fall or find_collapse(history[:-1], self.batch):
            return Decision.CONTINUE
        logger.warning(
            "Training has collapsed: the reward fell from %.2f around step %d to %.2f. Try a "
            "lower lr.",
            *(fall.peak, fall.peak_step, fall.now),
        )
        return Decision.VALIDATE
