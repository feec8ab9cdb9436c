"""The learned scorer picks one plan, which is executed."""

from stratagem.strategies.attempt import PLAN_KEYS, Attempt, Outcome, Strategy


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    scores = attempt.score_plans(plans)
    done = await attempt.execute(plans[scores.index(max(scores))])
    return Outcome([done], considered=[plan.text for plan in plans], scores=scores)


STRATEGY = Strategy(_write, uses_plans=True, needs_scorer=True, keys=PLAN_KEYS)
