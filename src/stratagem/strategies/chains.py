"""Unguided chains: one, or a vote among several."""

from stratagem.core.trajectory import Trajectory
from stratagem.methods.plain import Plain
from stratagem.strategies.attempt import Attempt, Strategy


async def _chains(attempt: Attempt) -> list[Trajectory]:
    return await attempt.rollouts(Plain(attempt.writer))


GREEDY = Strategy(_chains, takes_budget=False, temperature=0.0)
SAMPLE = Strategy(_chains, takes_budget=False)
SELF_CONSISTENCY = Strategy(_chains)
