"""Methods that update a library as they train."""

from collections.abc import Awaitable, Sequence
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_updater import LibraryUpdater
from stratagem.methods.templaterl.library_watcher import LibraryFileWatcher
from stratagem.methods.templaterl.retrieval import RetrievalConfig
from stratagem.methods.writer import Writer


class LibraryMethod(Method):
    """A method that updates its library from each step's verdicts and from a user's edits."""

    def __init__(
        self,
        writer: Writer,
        library: Library,
        config: RetrievalConfig,
        miner: Writer | None = None,
        watcher: LibraryFileWatcher | None = None,
    ) -> None:
        super().__init__(writer)
        self.updater, self.miner = LibraryUpdater(library, config), miner or writer
        self.watcher, self.steps = watcher, 0

    def refresh(self) -> None:
        if self.watcher:
            self.updater.library = self.watcher.apply_edits(self.updater.library)
            self.updater.pcc.estimator = self.updater.library.pcc

    async def observe(self, trajectory: Trajectory, correct: bool) -> Any:
        return await self.updater.observe(trajectory, correct, self.writer, self.miner)

    def learn(self, observations: list[Any]) -> None:
        self.steps += 1
        self.updater.learn(observations, "training")

    def state(self) -> dict[str, Any]:
        files = self.watcher.texts if self.watcher else {}
        return self.updater.state() | {"steps": self.steps, "files": files, "inner": {}}

    def restore(self, state: dict[str, Any]) -> None:
        self.updater.restore(state)
        self.steps, library = state["steps"], self.updater.library
        if self.watcher:
            self.updater.library = self.watcher.resume(library, state["files"], self.steps)

    def finish(self) -> dict[str, Any]:
        if self.watcher:
            self.updater.library = self.watcher.hand_back(self.updater.library, self.steps)
        return {"templates": len(self.updater.library.templates)}

    def metrics(self) -> dict[str, float]:
        return self.updater.metrics()


class LibraryGrowth(LibraryMethod):
    """Wraps another method, which writes the rollouts. The library only learns from them."""

    def __init__(self, inner: Method, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.inner = inner

    async def rollout(self, problem: Problem, index: int, seed: int) -> Trajectory:
        return await self.inner.rollout(problem, index, seed)

    def group(self, problem: Problem, seeds: Sequence[int]) -> Sequence[Awaitable[Trajectory]]:
        return self.inner.group(problem, seeds)

    def refresh(self) -> None:
        super().refresh()
        self.inner.refresh()

    async def observe(self, trajectory: Trajectory, correct: bool) -> Any:
        seen = await super().observe(trajectory, correct)
        return seen | {"inner": await self.inner.observe(trajectory, correct)}

    def learn(self, observations: list[Any]) -> None:
        super().learn(observations)
        self.inner.learn([each["inner"] for each in observations if each["inner"] is not None])

    def state(self) -> dict[str, Any]:
        return super().state() | {"inner": self.inner.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.inner.restore(state["inner"])

    def finish(self) -> dict[str, Any]:
        return super().finish() | self.inner.finish()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | self.inner.metrics()
