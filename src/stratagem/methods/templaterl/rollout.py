"""TemplateRL's rollouts, which follow templates retrieved from a library (Section 3.2)."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace

from pydantic import Field

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of, shared
from stratagem.core.trajectory import Trajectory
from stratagem.methods.plain import Plain
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.methods.templaterl.actions import follow_actions
from stratagem.methods.templaterl.growth import LibraryMethod
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.library_watcher import LibraryFileWatcher
from stratagem.methods.templaterl.retrieval import Embedder, RetrievalConfig, TemplateRetriever
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader


class GuidanceConfig(RetrievalConfig):
    templates: int = Field(default=2, ge=1)
    """How many retrieved templates share a problem's rollouts."""
    train_action_prompts: bool = False
    """Give injected action prompts the rollout's advantage too."""
    unaided: int = Field(default=0, ge=0)
    """Rollouts that try a problem unguided first. The others are guided only if all these fail."""


async def follow(
    writer: Writer, problem: Problem, library: Library, template: Template | None, seed: int
) -> Trajectory:
    """A rollout under a template, or an unguided one where the library has none for the problem."""
    names = template.actions if template else ()
    return await follow_actions(writer, problem, library.actions, names, seed)


class TemplateRL(LibraryMethod):
    def __init__(
        self,
        writer: Writer,
        library: Library,
        config: GuidanceConfig,
        miner: Writer | None = None,
        watcher: LibraryFileWatcher | None = None,
        *,
        encoder: Embedder | None = None,
        grader: Grader | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(writer, library, config, miner, watcher)
        self.config, self.grader, self.seed = config, grader, seed
        self.retriever = TemplateRetriever(config, self.updater.pcc, encoder)
        self._chosen: dict[str, list[Template]] = {}

    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        template = await self._choose_template(problem, index)
        trajectory = await follow(self.writer, problem, self.updater.library, template, seed)
        if self.config.train_action_prompts:
            spans = (replace(s, weight=1.0) if s.role == "action" else s for s in trajectory.spans)
            return replace(trajectory, spans=tuple(spans))
        return trajectory

    def group(self, problem: Problem, seeds: Sequence[int]) -> Sequence[Awaitable[Trajectory]]:
        """A problem's rollouts. With `unaided`, templates guide only if the unguided all fail."""
        if not (count := self.config.unaided):
            return super().group(problem, seeds)
        unaided, grader = Plain(self.writer), self.grader
        assert grader

        @shared
        async def try_unguided() -> list[Rollout]:
            writing = (unaided.rollout(problem, n, seeds[n]) for n in range(count))
            return await all_of(roll_out(problem, each, grader) for each in writing)

        async def member(index: int) -> Trajectory:
            first = await try_unguided()
            if index < count:
                return first[index].trajectory
            solved = any(each.correct for each in first)
            return await (unaided if solved else self).rollout(problem, index, seeds[index])

        return [member(index) for index in range(len(seeds))]

    def refresh(self) -> None:
        self._chosen.clear()
        super().refresh()

    async def _choose_template(self, problem: Problem, index: int) -> Template | None:
        # One draw for a problem and a step, so that a group's rollouts share their templates.
        key = problem.blind().key
        await self.updater.pcc.of(problem, self.writer)
        if key not in self._chosen:
            draw = derive_seed(self.seed, self.steps, key)
            self._chosen[key] = await self.retriever.choose(
                self.updater.library, problem, self.writer, self.config.templates, draw
            )
        chosen = self._chosen[key]
        return chosen[index % len(chosen)] if chosen else None
