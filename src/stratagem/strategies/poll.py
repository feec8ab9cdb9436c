"""Weighted voting over samples, with optional early stopping."""

from collections.abc import Awaitable, Callable, Sequence

from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Trajectory
from stratagem.strategies.attempt import Attempt, Outcome


async def poll(
    attempt: Attempt,
    cast: Callable[[int], Awaitable[Trajectory]],
    weights: Sequence[float],
    considered: Sequence[str] = (),
    confidence: float | None = None,
) -> Outcome:
    """Sample votes in order, stopping early once `settled`. Samples that are all needed before it
    could settle run concurrently, which costs no more tokens than one at a time."""
    confidence = attempt.config.confidence or confidence
    votes: list[Trajectory] = []
    while waiting := weights[len(votes) :]:
        needed = len(waiting)
        if confidence:
            leader, rival, *_ = *attempt.vote(votes, weights[: len(votes)]).tally.values(), 0, 0
            needed = next(
                count
                for count in range(len(waiting) + 1)
                if count == len(waiting)
                or settled(leader + sum(waiting[:count]), rival, sum(waiting[count:]), confidence)
            )
        if not needed:
            break
        votes += await all_of(map(cast, range(len(votes), len(votes) + needed)))
    weights = weights[: len(votes)]
    if attempt.config.scored:
        weights = [w * s for w, s in zip(weights, attempt.score("answer", votes), strict=True)]
    return Outcome(votes, weights, considered)


def settled(leader: float, rival: float, uncast: float, confidence: float) -> bool:
    """Whether the leading answer cannot be caught, or a Beta posterior on the top two puts it ahead
    with this confidence (Aggarwal et al., 2023)."""
    from scipy.special import betainc

    return leader > rival + uncast or bool(betainc(rival + 1, leader + 1, 0.5) >= confidence)
