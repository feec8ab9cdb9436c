"""One attempt at one problem, as an evaluation stores it."""

from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.tools import has_failed_call
from stratagem.core.trajectory import Trajectory
from stratagem.evaluation.adherence import plan_figures
from stratagem.evaluation.config import Setting
from stratagem.methods.rollouts import roll_out
from stratagem.methods.templaterl.library_updater import LibraryUpdater
from stratagem.strategies import STRATEGIES, Attempt, Outcome, Tools

_REASONING = ("step", "plan", "execution", "revision")


async def solve_problem(
    problem: Problem,
    setting: Setting,
    tools: Tools,
    seed: int,
    rated: bool,
    updater: LibraryUpdater | None,
) -> dict[str, Any]:
    strategy = STRATEGIES[setting.strategy]
    attempt = Attempt(problem, tools, setting.config, setting.budget, seed)
    outcome = await strategy.write(attempt)
    vote, chosen = attempt.decide(outcome)
    learned = {"observations": await _observe(attempt, outcome, updater)} if updater else {}
    # Rating adherence is the evaluation's own cost, and not the strategy's.
    rater = Attempt(problem, tools, setting.config, 1, seed) if rated else None
    verdict = (await roll_out(problem, chosen, tools.grader)).verdict
    return {
        "answer": vote.answer,
        **verdict.record(),
        "tokens": dict(attempt.written),
        "prompt_tokens": dict(attempt.read),
        "fallbacks": dict(attempt.fallbacks),
        "plan": await plan_figures(chosen, strategy.uses_plans, rater),
        "endings": [find_ending(trajectory) for trajectory in outcome.trajectories],
        "considered": list(outcome.considered),
        **({"scores": list(outcome.scores)} if outcome.scores else {}),
        "chosen": list(outcome.trajectories).index(chosen),
        "trajectories": [trajectory.record() for trajectory in outcome.trajectories],
        **learned,
        **(_count_turns(chosen) if problem.tools else {}),
    }


def _count_turns(trajectory: Trajectory) -> dict[str, int]:
    """The turns that called tools, and those in which a call failed."""
    turns = [span.turns for span in trajectory.spans if span.turns]
    return {"turns": len(turns), "invalid": sum(map(has_failed_call, turns))}


async def _observe(
    attempt: Attempt, outcome: Outcome, updater: LibraryUpdater
) -> list[dict[str, Any]]:
    """Library observations, with the majority answer as pseudo-label if two or more agree."""
    winners = attempt.decide(outcome)[0].members
    if len(winners) < 2:
        return []
    seen = [
        await updater.observe(trajectory, at in winners, attempt.writer, attempt.tools.miner)
        for at, trajectory in enumerate(outcome.trajectories)
    ]
    if unparsed := sum(each.get("unparsed", False) for each in seen):
        attempt.fallbacks["mining"] += unparsed
    return seen


def find_ending(trajectory: Trajectory) -> str:
    """The finish reason of the reasoning, ignoring the few tokens after an answer cue."""
    steps = [span.finish for span in trajectory.spans if span.role in _REASONING and span.finish]
    return "length" if trajectory.truncated or not steps else steps[-1]
