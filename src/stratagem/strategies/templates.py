"""A vote among the nearest templates, with one rollout each."""

from stratagem.core.trajectory import Trajectory
from stratagem.methods.templates.rollout import GuidanceConfig, Guided
from stratagem.strategies.attempt import Attempt, Strategy


async def _guided(attempt: Attempt) -> list[Trajectory]:
    assert attempt.library
    config = GuidanceConfig(templates=attempt.budget)
    return await attempt.rollouts(
        Guided(attempt.writer, attempt.library, config, attempt.complexity)
    )


TEMPLATES = Strategy(_guided, needs_library=True)
