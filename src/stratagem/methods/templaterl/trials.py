"""Graded rollouts outside training, by which templates are searched, validated and diagnosed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Trajectory
from stratagem.methods.templaterl.actions import Action, follow_actions
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader, Verdict

Path = tuple[str, ...]
"""The names of a sequence of actions. The empty one is the unguided model."""

_LEVEL = 0.05


class Trial(NamedTuple):
    trajectory: Trajectory
    verdict: Verdict

    @property
    def correct(self) -> bool:
        return self.verdict.correct


@dataclass(frozen=True, slots=True)
class Trials:
    writer: Writer
    grader: Grader
    actions: Mapping[str, Action]
    seed: int

    async def one(self, problem: Problem, path: Path, number: int = 0) -> Trial:
        seed = derive_seed(self.seed, problem.key, path, number)
        written = await follow_actions(self.writer, problem, self.actions, path, seed)
        return Trial(written, await self.grader.verdict(problem, written.reply, written.cut_off))

    async def each(self, problems: Sequence[Problem], path: Path, number: int = 0) -> list[Trial]:
        return await all_of(self.one(problem, path, number) for problem in problems)


def beats(guided: Sequence[Trial], unguided: Sequence[Trial]) -> bool:
    """The one-sided sign test at 5%, over the problems that only one of the two got right."""
    changes = [a.correct - b.correct for a, b in zip(guided, unguided, strict=True)]
    won, lost = changes.count(1), changes.count(-1)
    as_extreme = sum(math.comb(won + lost, fewer) for fewer in range(lost + 1))
    return as_extreme / (1 << (won + lost)) < _LEVEL
