"""A vote among sampled chains (Wang et al., 2022)."""

from stratagem.core.trajectory import Trajectory
from stratagem.methods.plain import Plain
from stratagem.strategies.attempt import VOTE_KEYS, Attempt, Outcome, Strategy
from stratagem.strategies.poll import poll


async def vote_among_chains(attempt: Attempt) -> Outcome:
    async def chain(number: int) -> Trajectory:
        return await Plain(attempt.writer).rollout(attempt.problem, number, attempt.seed(number))

    return await poll(attempt, chain, [1] * attempt.budget)


STRATEGY = Strategy(vote_among_chains, keys=VOTE_KEYS)
