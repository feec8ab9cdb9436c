"""What a stage is given besides its own config. No stage sees the recipe."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from pydantic import PlainSerializer

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import Engine
from stratagem.core.training import Metrics
from stratagem.models.devices import EngineConfig
from stratagem.stages.trackers import TrackerName
from stratagem.verifiers import Grader

IN_MEMORY = "(given in Python)"
"""What a stored recipe says of data or a model that came as an object."""

Callback = Callable[[Metrics], object]


@dataclass(frozen=True, slots=True)
class StageContext:
    prompter: Prompter
    grader: Grader
    engine: EngineConfig
    folder: Path
    """The stage's own folder, which has the stage's name."""
    seed: int
    weights: str = ""
    """The folder or hub id of the model that the stage starts from."""
    validation: Sequence[Problem] = ()
    trackers: Sequence[TrackerName] = ()
    callbacks: Sequence[Callback] = ()


@dataclass
class LoadedModel:
    """A model loaded into an engine, for inference only."""

    name: str
    engine: Engine
    prompter: Prompter
    conditions: dict[str, Any]
    """Everything that affects a sample. Stored samples are reused only if it matches."""
    concurrency: int
    """The number of concurrent requests to aim for."""
    activate: Callable[[], None] = lambda: None
    """Call before each use: vLLM may hold another model, or a user's may have been trained."""
    model: Any = None
    """The transformers model; beside vLLM, a copy on the CPU. None for an endpoint."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()


class ModelLoader(Protocol):
    def load(self) -> LoadedModel:
        """The run's model, as the stages so far have left it."""

    def load_helper(self, name: str, alone: bool = False) -> LoadedModel:
        """Load a judge, merger, miner or writer. If it runs `alone`, it may fill the device."""


def describe_source(source: Any) -> str | list[str] | None:
    if _is_list_of_names(source):
        return [os.fspath(name) for name in source]
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return None if source is None else IN_MEMORY


def _is_list_of_names(source: Any) -> bool:
    is_list = isinstance(source, list | tuple) and bool(source)
    return is_list and all(isinstance(entry, str | os.PathLike) for entry in source)


Source = Annotated[Any, PlainSerializer(describe_source)]
