"""The rule that chooses a stage's model from validation scores.

Two models are compared problem by problem, and a lead is counted in standard errors. Checkpoints
are compared on a few watched problems. The chosen one then has to lead the starting model; where
the watched problems leave that in doubt, the others are measured too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

Scores = Mapping[str, Sequence[float | None]]
"""For each measure, most important first, its value on each problem. None where it has none."""

LEAD_TO_KEEP = 1.0
"""What a trained model needs over its start. It is also the lead that is no tie."""
CLEAR_LEAD = 2.5
"""What the watched problems settle alone. A stage that trails its start by this much stops."""

_LOWER_IS_BETTER = ("loss",)
_FORM, _LEARNED = "well_formed", 0.9


def find_measure(first: Scores, second: Scores) -> str:
    """The most important measure in which two models differ at all. Between two that have both
    learned a format, the few replies that miss it do not outweigh accuracy."""
    shared = [name for name in first if name in second]
    if shared[1:] and shared[0] == _FORM:
        forms = (average(each[_FORM]) or 0 for each in (first, second))
        shared = shared[1:] if min(forms) >= _LEARNED else shared
    return next((n for n in shared if any(_differences(first, second, n))), shared[0])


def compute_lead(first: Scores, second: Scores) -> float:
    """By how many standard errors `first` is better. For scores of 0 or 1 it is McNemar's z."""
    differences = _differences(first, second, find_measure(first, second))
    return sum(differences) / (math.sqrt(sum(d * d for d in differences)) or 1)


def choose_checkpoint(checkpoints: Sequence[Scores]) -> int:
    """The index of the best checkpoint. Of several that tie within the noise, the latest."""
    top = chosen = 0
    for at, scores in enumerate(checkpoints):
        lead = compute_lead(scores, checkpoints[top])
        top, chosen = (at if lead >= 0 else top), (at if lead > -LEAD_TO_KEEP else chosen)
    return chosen


def count_stalled(checkpoints: Sequence[Scores]) -> int:
    """How many of the last checkpoints in a row did not beat the best before them."""
    top = 0
    for at, scores in enumerate(checkpoints):
        top = at if compute_lead(scores, checkpoints[top]) > 0 else top
    return max(len(checkpoints) - 1 - top, 0)


def has_fallen(trained: Scores, start: Scores) -> bool:
    return compute_lead(trained, start) <= -CLEAR_LEAD


def judge(
    trained: Scores, start: Scores, measure_rest: Callable[[], tuple[Scores, Scores]]
) -> tuple[bool, Scores, Scores]:
    """Whether the trained model replaces its start, with the scores that decided it."""
    differ = any(_differences(trained, start, find_measure(trained, start)))
    if differ and 0 <= compute_lead(trained, start) < CLEAR_LEAD:
        trained, start = map(_join, (trained, start), measure_rest())
    return compute_lead(trained, start) >= LEAD_TO_KEEP, trained, start


def average(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _differences(first: Scores, second: Scores, name: str) -> list[float]:
    sign = -1 if name in _LOWER_IS_BETTER else 1
    pairs = zip(first[name], second[name], strict=False)
    return [sign * (a - b) for a, b in pairs if a is not None and b is not None]


def _join(first: Scores, more: Scores) -> Scores:
    return {name: [*values, *more.get(name, ())] for name, values in first.items()}
