"""Rollouts that follow templates retrieved from a library."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from stratagem.core.config import Config
from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.templates.actions import act
from stratagem.methods.templates.complexity import Complexity
from stratagem.methods.templates.library import Library
from stratagem.methods.writer import Writer


class GuidanceConfig(Config):
    templates: int = Field(default=2, ge=1)
    """How many retrieved templates share a problem's rollouts."""
    train_action_prompts: bool = False
    """Give injected action prompts the rollout's advantage too."""


class Guided(Method):
    def __init__(
        self,
        writer: Writer,
        library: Library,
        config: GuidanceConfig,
    ) -> None:
        super().__init__(writer)
        self.library, self.config = library, config
        self.complexity = Complexity(library.pcc)

    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        pcc = await self.complexity.of(problem, self.writer)
        retrieved = self.library.nearest(pcc, self.config.templates)
        template = retrieved[index % len(retrieved)]
        trajectory = replace(self.writer.start(problem), template=template.name)
        for name in template.actions:
            trajectory = await act(self.writer, trajectory, name, self.library.actions[name], seed)
        trajectory = await self.writer.finish(trajectory, seed)
        if self.config.train_action_prompts:
            spans = (replace(s, weight=1.0) if s.role == "action" else s for s in trajectory.spans)
            return replace(trajectory, spans=tuple(spans))
        return trajectory

    async def observe(self, trajectory: Trajectory, correct: bool) -> Any:
        """The model's count of conditions, so that no other rank asks for it again."""
        key, replies = fingerprint(trajectory.problem.question), self.complexity.replies
        return {key: replies[key]} if key in replies else None

    def learn(self, observations: list[Any]) -> None:
        for replies in observations:
            self.complexity.replies.update(replies)

    def state(self) -> dict[str, Any]:
        return {"pcc": self.complexity.replies}

    def restore(self, state: dict[str, Any]) -> None:
        self.complexity.replies = state["pcc"]

    def metrics(self) -> dict[str, float]:
        return {"unparsed_pcc": self.complexity.unparsed} if self.library.pcc == "model" else {}
