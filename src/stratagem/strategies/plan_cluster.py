"""Clustering-weighted voting over plans (Explore-Execute Chain, Section 3.3)."""

from stratagem.strategies.attempt import PLAN_KEYS, VOTE_KEYS, Attempt, Outcome, Strategy
from stratagem.strategies.clusters import clusters, weight
from stratagem.strategies.poll import poll


async def _write(attempt: Attempt) -> Outcome:
    plans = await attempt.plans()
    found = clusters(plans, attempt.config.clusters, attempt.tools.encoder, attempt.seed("k-means"))
    return await poll(
        attempt,
        lambda number: attempt.execute(found[number][0].plan, number),
        [weight(cluster) for cluster in found],
        [plan.text for plan in plans],
    )


STRATEGY = Strategy(_write, uses_plans=True, keys=(*PLAN_KEYS, "clusters", "encoder", *VOTE_KEYS))
