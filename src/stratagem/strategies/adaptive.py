"""Adaptive voting: executes distinct plans, largest clusters first, until the vote is settled."""

from stratagem.methods.e2c.planner import Plan
from stratagem.strategies.attempt import PLAN_KEYS, VOTE_KEYS, Attempt, Outcome, Strategy
from stratagem.strategies.clusters import clusters, distinct
from stratagem.strategies.poll import poll

_CONFIDENCE = 0.95
_LIKELY_RIGHT = 0.5


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    if attempt.config.scored:
        return await _by_score(attempt, plans)
    found = clusters(plans, attempt.config.clusters, attempt.tools.encoder, attempt.seed("k-means"))
    queue = [member for cluster in found for member in cluster]
    return await poll(
        attempt,
        lambda number: attempt.execute(queue[number].plan, number),
        # Greedy execution of a copy would only repeat the answer, so its vote comes free.
        [member.copies for member in queue],
        [plan.text for plan in plans],
        _CONFIDENCE,
    )


async def _by_score(attempt: Attempt, plans: list[Plan]) -> Outcome:
    """Execute the best-scored plans in turn, until an answer is more likely right than wrong."""
    scores = attempt.score_plans(plans)
    ranked = sorted(distinct(plans), key=lambda each: -scores[plans.index(each.plan)])
    votes, weights = [], []
    for number, (plan, _) in enumerate(ranked):
        votes.append(await attempt.execute(plan, number))
        weights += attempt.score("answer", votes[-1:])
        if weights[-1] > _LIKELY_RIGHT:
            break
    return Outcome(votes, weights, [plan.text for plan in plans], scores)


STRATEGY = Strategy(_write, uses_plans=True, keys=(*PLAN_KEYS, "clusters", "encoder", *VOTE_KEYS))
