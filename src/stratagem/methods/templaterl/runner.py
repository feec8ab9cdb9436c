"""Rolls out action sequences outside training: to search, validate and diagnose templates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.methods.templaterl.actions import Action, follow_actions
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader

Actions = tuple[str, ...]
"""The names of a template's actions, in order. The empty one is the unguided model."""


@dataclass(frozen=True, slots=True)
class TemplateRunner:
    writer: Writer
    grader: Grader
    actions: Mapping[str, Action]
    seed: int

    async def run(self, problem: Problem, template: Actions, number: int = 0) -> Rollout:
        seed = derive_seed(self.seed, problem.key, template, number)
        writing = follow_actions(self.writer, problem, self.actions, template, seed)
        return await roll_out(problem, writing, self.grader)

    async def run_all(self, problems: Sequence[Problem], template: Actions) -> list[Rollout]:
        return await all_of(self.run(problem, template) for problem in problems)
