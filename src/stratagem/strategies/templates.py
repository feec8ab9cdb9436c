"""A vote among the nearest templates, with one rollout each."""

from stratagem.methods.templates.rollout import GuidanceConfig, Guided
from stratagem.strategies.attempt import Attempt, Outcome, Strategy
from stratagem.strategies.poll import poll


async def _write(attempt: Attempt) -> Outcome:
    library, problem = attempt.tools.library, attempt.problem
    assert library
    method = Guided(attempt.writer, library, GuidanceConfig(templates=attempt.budget))
    nearest = library.nearest(await method.complexity.of(problem, attempt.writer), attempt.budget)
    if method.complexity.unparsed:
        attempt.fallbacks["count"] += 1
    return await poll(
        attempt,
        lambda number: method.rollout(problem, number, attempt.seed(number)),
        [1] * attempt.budget,
        [template.name for template in nearest],
    )


STRATEGY = Strategy(_write, needs_library=True, keys=("confidence",))
