"""The result of one attempt, as the dict that `solve` and the server return."""

from typing import Any

from stratagem.core.plan_tags import has_tags
from stratagem.core.tools import to_messages
from stratagem.methods.e2c.format import sections
from stratagem.strategies.attempt import Attempt, Outcome


def describe(attempt: Attempt, outcome: Outcome, strategy: str | None) -> dict[str, Any]:
    """Summarise an attempt's outcome. `strategy` is None where the user gave the plan."""
    vote, chosen = attempt.decide(outcome)
    planned = chosen.plan is not None or has_tags(chosen.response)
    found = sections(chosen) if planned else None
    return {
        "answer": vote.answer,
        "response": chosen.last_turn,
        "strategy": strategy,
        "budget": attempt.budget if strategy else 1,
        "considered": list(outcome.considered),
        "scores": list(outcome.scores),
        "template": chosen.template,
        "plan": found.plan if found else None,
        "execution": found.execution if found else None,
        "votes": dict(vote.tally),
        "truncated": chosen.truncated,
        "tokens": dict(attempt.written),
        "prompt_tokens": dict(attempt.read),
        "fallbacks": dict(attempt.fallbacks),
        **(
            {"turns": to_messages(t for s in chosen.spans for t in s.turns)}
            if chosen.problem.tools
            else {}
        ),
    }
