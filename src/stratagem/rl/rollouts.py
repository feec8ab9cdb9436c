"""Samples a group of rollouts for each problem of an RL step."""

from collections.abc import Mapping, Sequence

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.methods.base import Method
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.verifiers import Grader

Group = list[Rollout]


async def sample_groups(
    method: Method, grader: Grader, problems: Mapping[int, Problem], count: int, seed: int
) -> list[Group]:
    """Sample `count` rollouts for each problem. Its key, its index in the batch, sets its seeds."""
    return await all_of(
        sample_group(method, grader, problem, derive_group_seeds(seed, slot, count))
        for slot, problem in problems.items()
    )


def derive_group_seeds(seed: int, slot: int, count: int) -> list[int]:
    return [derive_seed(seed, slot, number) for number in range(count)]


async def sample_group(
    method: Method, grader: Grader, problem: Problem, seeds: Sequence[int]
) -> Group:
    """Sample a rollout for each seed. Verdicts are not awaited: timing must not shape batches."""
    writing = method.group(problem, seeds)
    rollouts = await all_of(roll_out(problem, each, grader, wait=False) for each in writing)
    if len(rollouts) != len(seeds):
        raise StratagemError(
            f"{type(method).__name__}.group gave {len(rollouts)} rollouts for {len(seeds)} seeds. "
            "Return one awaitable for each seed."
        )
    return rollouts
