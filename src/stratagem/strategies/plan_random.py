"""One of the plans, drawn at random, is executed."""

from random import Random

from stratagem.strategies.attempt import PLAN_KEYS, Attempt, Outcome, Strategy


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    chosen = Random(attempt.seed("choice")).choice(plans)
    return Outcome([await attempt.execute(chosen)], considered=[plan.text for plan in plans])


STRATEGY = Strategy(_write, uses_plans=True, keys=PLAN_KEYS)
