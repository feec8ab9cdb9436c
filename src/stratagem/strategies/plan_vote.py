"""Every plan is executed, and the answers vote."""

from stratagem.strategies.attempt import PLAN_KEYS, VOTE_KEYS, Attempt, Outcome, Strategy
from stratagem.strategies.poll import poll


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    texts = [plan.text for plan in plans]
    return await poll(attempt, lambda n: attempt.execute(plans[n], n), [1] * len(plans), texts)


STRATEGY = Strategy(_write, uses_plans=True, keys=(*PLAN_KEYS, *VOTE_KEYS))
