"""Gathering votes, perhaps only until the outcome is settled."""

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
    """Voters are heard in order. Those who must all be heard before the vote could be settled work
    at the same time, which spends what one at a time would."""
    confidence = attempt.config.confidence or confidence
    heard: list[Trajectory] = []
    while waiting := weights[len(heard) :]:
        needed = len(waiting)
        if confidence:
            leader, rival, *_ = *attempt.vote(heard, weights[: len(heard)]).tally.values(), 0, 0
            needed = next(
                count
                for count in range(len(waiting) + 1)
                if count == len(waiting)
                or settled(leader + sum(waiting[:count]), rival, sum(waiting[count:]), confidence)
            )
        if not needed:
            break
        heard += await all_of(map(cast, range(len(heard), len(heard) + needed)))
    return Outcome(heard, weights[: len(heard)], considered)


def settled(leader: float, rival: float, uncast: float, confidence: float) -> bool:
    """The leader cannot be caught, or a Beta posterior on the two leading answers puts it ahead
    with this confidence (Aggarwal et al., 2023)."""
    from scipy.special import betainc

    return leader > rival + uncast or bool(betainc(rival + 1, leader + 1, 0.5) >= confidence)
