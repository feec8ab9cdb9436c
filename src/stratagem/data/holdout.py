"""Holds validation problems out of training data, evenly by kind."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.sequences import take_turns
from stratagem.data.audit import overlap_key

FEWEST_TO_SPLIT = 48
_MOST_UNSPLIT = 256


def hold_out(
    problems: Sequence[Problem], count: int | None = None
) -> tuple[list[Problem], list[Problem]]:
    """Split into validation and training problems. No kind gives more than half of its own.

    Data that is too small to split, or a `count` of 0, is validated on its training problems.
    """
    distinct = list({overlap_key(problem): problem for problem in reversed(problems)}.values())
    count = default_count(len(distinct)) if count is None else count
    held = interleave_kinds(distinct, share=0.5)[:count]
    if not held:
        return interleave_kinds(distinct)[:_MOST_UNSPLIT], list(problems)
    taken = set(map(overlap_key, held))
    return held, [problem for problem in problems if overlap_key(problem) not in taken]


def default_count(rows: int) -> int:
    """A third up to 64 problems, then a fifth up to 256, and then a fiftieth up to 2,048."""
    if rows < FEWEST_TO_SPLIT:
        return 0
    return max(min(rows // 3, 64), min(rows // 5, 256), min(rows // 50, 2048))


def interleave_kinds(problems: Sequence[Problem], share: float = 1.0) -> list[Problem]:
    """Shuffle, and let the kinds take turns until each has given `share` of its problems.

    The order follows from the questions and from no seed, so every run holds out the same rows of a
    file, and a run that continues another does not validate on rows that its model has seen.
    """
    sizes, by_kind = Counter(problem.kind for problem in problems), defaultdict(list)
    for problem in sorted(problems, key=lambda each: derive_seed(each.question, each.choices)):
        by_kind[problem.kind if sizes[problem.kind] > 1 else None].append(problem)
    return take_turns(own[: int(share * len(own))] for own in by_kind.values())
