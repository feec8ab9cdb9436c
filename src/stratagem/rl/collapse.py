"""Tells a collapse of the reward from the noise of small batches."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

_WINDOW = 5
_RECENT = (3, 5, 10)
_LEAST_FALL = 0.1
_STANDARD_ERRORS = 3
_NEAR = 0.9


class Collapse(NamedTuple):
    peak_step: int
    """The last step whose window was about as good as the best."""
    peak: float
    now: float


def find_collapse(rewards: Sequence[float], batch: int) -> Collapse | None:
    """Whether the last steps' mean rewards are under half of an earlier peak, beyond the noise of
    `batch` problems a step. Rewards are scaled into 0 to 1, where their variance is bounded."""
    low, high = min(0.0, *rewards), max(1.0, *rewards)
    sums = [0.0, *accumulate((reward - low) / (high - low) for reward in rewards)]
    last = len(rewards)

    def mean(start: int, end: int) -> float:
        return (sums[end] - sums[start]) / (end - start)

    for recent in (count for count in _RECENT if count < last):
        now = mean(last - recent, last)
        for end in sorted(range(1, last - recent + 1), key=lambda e: -mean(max(e - _WINDOW, 0), e)):
            width = min(end, _WINDOW)
            peak = mean(end - width, end)
            if peak - now < _LEAST_FALL or 2 * max(now, mean(last - 1, last)) >= peak:
                break
            pooled = (peak * width + now * recent) / (width + recent)
            error = math.sqrt(pooled * (1 - pooled) * (1 / width + 1 / recent) / batch)
            if peak - now > _STANDARD_ERRORS * error:
                good = (e for e in range(end, last) if mean(max(e - _WINDOW, 0), e) >= _NEAR * peak)
                return Collapse(max(good), low + peak * (high - low), low + now * (high - low))
    return None
