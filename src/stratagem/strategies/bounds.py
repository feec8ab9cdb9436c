"""The most tokens that one attempt of each strategy can sample."""

from stratagem.core.prompts import PromptFormat
from stratagem.methods.templaterl.retrieval import MOST_RETRIEVAL_TOKENS
from stratagem.strategies.config import StrategyConfig


def most_tokens(strategy: str, budget: int, config: StrategyConfig, prompt: PromptFormat) -> int:
    chain, judge = prompt.most_tokens, config.judge_tokens
    plan = config.plan_cap(prompt.max_tokens)
    plans = budget * plan
    # The thoughts above the last level share one cap, and the last has a cap of its own.
    tree = budget * (prompt.max_tokens + chain + config.depth * judge)
    return {
        "greedy": chain,
        "sample": chain,
        "self-consistency": budget * chain,
        "templates": budget * chain + MOST_RETRIEVAL_TOKENS,
        "tree-of-thoughts": tree,
        "forest-of-thought": 2 * tree + judge,
        "plan-judge": plans + judge + chain,
        "plan-cluster": plans + min(budget, config.clusters) * chain,
        "plan-merge": plans + plan + chain,
        "plan-vote": plans + budget * chain,
        "plan-random": plans + chain,
        "plan-score": plans + chain,
        "plan-prompt": plans + chain,
        "plan-revise": plans + judge + chain + config.revisions * (plan + chain),
        "adaptive": plans + budget * chain,
    }[strategy]
