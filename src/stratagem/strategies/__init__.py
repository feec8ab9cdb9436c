"""Test-time strategies."""

from stratagem.strategies import (
    adaptive,
    forest_of_thought,
    greedy,
    plan_cluster,
    plan_judge,
    plan_merge,
    plan_prompt,
    plan_random,
    plan_revise,
    plan_score,
    plan_vote,
    sample,
    self_consistency,
    templates,
    tree_of_thoughts,
)
from stratagem.strategies.attempt import Attempt, Outcome, Strategy, Tools
from stratagem.strategies.config import StrategyConfig

STRATEGIES = {
    "greedy": greedy.STRATEGY,
    "sample": sample.STRATEGY,
    "self-consistency": self_consistency.STRATEGY,
    "tree-of-thoughts": tree_of_thoughts.STRATEGY,
    "forest-of-thought": forest_of_thought.STRATEGY,
    "plan-judge": plan_judge.STRATEGY,
    "plan-cluster": plan_cluster.STRATEGY,
    "plan-merge": plan_merge.STRATEGY,
    "plan-vote": plan_vote.STRATEGY,
    "plan-random": plan_random.STRATEGY,
    "plan-prompt": plan_prompt.STRATEGY,
    "plan-revise": plan_revise.STRATEGY,
    "plan-score": plan_score.STRATEGY,
    "adaptive": adaptive.STRATEGY,
    "templates": templates.STRATEGY,
}

__all__ = ["STRATEGIES", "Attempt", "Outcome", "Strategy", "StrategyConfig", "Tools"]
