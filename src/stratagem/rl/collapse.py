"""Tells a collapse of the reward from the noise of small batches."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

_WINDOW = 5
_RECENT = (3, 5, 10)
_LEAST_FALL = 0.1
_STANDARD_ERRORS = 3
_NEAR = 0.9
_RARELY = 0.05


class Collapse(NamedTuple):
    peak_step: int
    """The last step whose window was about as good as the best."""
    peak: float
    now: float


def find_collapse(steps: Sequence[Mapping[str, Any]], batch: int) -> Collapse | None:
    """Whether the last steps' mean rewards are under half of an earlier peak, beyond the noise of
    `batch` problems a step. Rewards are scaled into 0 to 1, where their variance is bounded.

    A model that begins to loop spends a budget of tokens in a step or two, so one step in which
    most rollouts reach the cap is evidence enough.
    """
    rewards, cut_off = ([step[key] or 0.0 for step in steps] for key in ("reward", "truncated"))
    low, high = min([0.0, *rewards]), max([1.0, *rewards])
    sums = [0.0, *accumulate((reward - low) / (high - low) for reward in rewards)]
    last = len(rewards)

    def mean(start: int, end: int) -> float:
        return (sums[end] - sums[start]) / (end - start)

    looping = _began_to_loop(cut_off, batch)
    for recent in (count for count in ((1,) if looping else _RECENT) if count < last):
        now = mean(last - recent, last)
        for end in sorted(range(1, last - recent + 1), key=lambda e: -mean(max(e - _WINDOW, 0), e)):
            width = min(end, _WINDOW)
            peak = mean(end - width, end)
            if peak - now < _LEAST_FALL or 2 * max(now, mean(last - 1, last)) >= peak:
                break
            if looping or _clearly_above(peak, width * batch, now, recent * batch):
                good = (e for e in range(end, last) if mean(max(e - _WINDOW, 0), e) >= _NEAR * peak)
                return Collapse(max(good), low + peak * (high - low), low + now * (high - low))
    return None


def _began_to_loop(cut_off: Sequence[float], batch: int) -> bool:
    """Whether most of the last step's rollouts were cut off, and few in the stage's first half."""
    first = cut_off[: len(cut_off) // 2]
    if not first or cut_off[-1] <= 0.5 or fmean(first) > _RARELY:
        return False
    return _clearly_above(cut_off[-1], batch, fmean(first), len(first) * batch)


def _clearly_above(share: float, problems: int, other: float, others: int) -> bool:
    pooled = (share * problems + other * others) / (problems + others)
    error = math.sqrt(pooled * (1 - pooled) * (1 / problems + 1 / others))
    return share - other > _STANDARD_ERRORS * error
