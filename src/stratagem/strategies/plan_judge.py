"""The judge picks one plan, which is executed."""

from stratagem.strategies.attempt import JUDGE_KEYS, PLAN_KEYS, Attempt, Outcome, Strategy
from stratagem.strategies.judging import best_plan


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    chosen = await best_plan(attempt, plans)
    return Outcome([await attempt.execute(chosen)], considered=[plan.text for plan in plans])


STRATEGY = Strategy(_write, uses_plans=True, keys=(*PLAN_KEYS, *JUDGE_KEYS))
