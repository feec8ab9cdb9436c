"""What a stage is: its keys, what it needs, and what it is given. No stage sees the recipe."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

from pydantic import PlainSerializer

from stratagem.core.config import Config
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.sampler import Engine
from stratagem.core.training import Metrics
from stratagem.methods.templaterl.retrieval import RetrievalConfig
from stratagem.methods.writer import Writer
from stratagem.models.devices import EngineConfig
from stratagem.stages.trackers import TrackerName
from stratagem.verifiers import Grader

IN_MEMORY = "(given in Python)"
"""What a stored recipe says of data or a model that came as an object."""

Callback = Callable[[Metrics], object]
Results = dict[str, Any]
"""What a stage adds to summary.json. A file that it made for later stages is named under the
artifact's key, by its path within the run folder."""
Artifact = Literal["model", "plans", "library", "examples", "trajectories", "scorer", "guides"]
"""What one stage leaves for another. `plans` is a model that knows the plan tags."""


class Data(NamedTuple):
    """Problems that a stage reads."""

    source: Any = None
    """None stands for data.train."""
    answers: bool = True
    """Whether problems that cannot be graded are left out."""
    replies: bool = False
    """Whether the rows are worked replies, so that a question may recur."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a run must load and check for a stage, before any stage starts."""

    data: Mapping[str, Data] = field(default_factory=dict)
    """By the stage's key that names the source. The one under `data` is what it learns from."""
    seeds: int = 0
    """How many problems of data.train are set aside for it alone."""
    split: Literal["eval", "validation"] | None = None
    """The problems that it evaluates on."""
    takes: Set[Artifact] = frozenset()
    makes: Set[Artifact] = frozenset()
    model: bool | str = True
    """Whether it samples from the run's model, or the name of another that it runs instead."""
    helpers: Sequence[str | None] = ()
    """Models that it runs beside that one."""
    scores: bool = False
    """Whether a learned scorer reads that model's states, which vLLM does not give."""
    alone: Sequence[str | None] = ()
    """Models that it runs while that one is not loaded."""
    runs: Sequence[str] = ()
    """Other run folders whose problems it learns from."""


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
    load_copy: Callable[[], Any] | None = None
    """Loads the model onto the device, where `model` lies elsewhere."""

    def on_device(self) -> Any:
        """The transformers model, for work on more than a few tokens."""
        return self.load_copy() if self.load_copy else self.model

    def writer(self, temperature: float = 0.0, top_p: float = 1.0) -> Writer:
        return Writer(self.engine, self.prompter, temperature, top_p)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()


class ModelLoader(Protocol):
    @property
    def prompter(self) -> Prompter: ...

    def load(self) -> LoadedModel:
        """Load the model into an engine."""

    def load_helper(self, name: str, alone: bool = False) -> LoadedModel:
        """Load a judge, merger, miner or teacher. If it runs `alone`, it may fill the device."""

    def at(self, folder: Path, format: PromptFormat) -> Self:
        """A loader for the model in another folder."""

    def save(self, folder: Path) -> None:
        """Write the model to a folder, in fp32."""


@dataclass(frozen=True, slots=True)
class StageContext:
    """Where and how a stage runs."""

    prompter: Prompter
    grader: Grader
    engine: EngineConfig
    folder: Path
    """The stage's own folder, which has the stage's name."""
    seed: int
    weights: str = ""
    """The folder or hub id of the model that the stage starts from."""
    trackers: Sequence[TrackerName] = ()
    callbacks: Sequence[Callback] = ()


@dataclass(frozen=True, kw_only=True)
class Artifacts:
    """What a stage works on: its problems, and what the stages before it have made."""

    model: ModelLoader
    problems: Mapping[str, Sequence[Problem]]
    """By the keys of `Needs.data`, or by source for a `split`. Examples that an earlier stage
    wrote are under `data`."""
    validation: Sequence[Problem]
    """What a stage that trains is judged on."""
    library: Path
    """The run's library file, which may not exist yet."""
    earlier: Mapping[str, Results]
    """The results of the stages that are done, by name."""
    seeds: Sequence[Problem] = ()
    """The problems that were set aside for search."""
    library_source: Path | None = None
    """The file that the library was copied from, which a user may edit too."""
    guidance: RetrievalConfig | None = None
    """How templates guide the run's model in use. None if it is used unguided."""
    scorer: Path | None = None
    seen: Set[str] = frozenset()
    """The `seen_key` of every problem that the run's model or scorer has learned from."""
    given: ModelLoader | None = None
    """For the last stage that trains: the model that the run was given."""

    def files(self, key: str) -> list[Path]:
        """The files that earlier stages' results name under `key`, in order."""
        return [self.library.parent / each[key] for each in self.earlier.values() if key in each]


class Stage(Config):
    """One step of a recipe. Its fields are its keys there."""

    kind: str = ""

    def needs(self, made: Set[Artifact]) -> Needs:
        """`made` is what the run has by then."""
        return Needs()

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        """Raise a StratagemError if the stage cannot run. No data or weights are loaded yet."""

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int | None:
        """An upper bound on the tokens that it samples for these problems, if one is known."""
        return None

    def document(self) -> dict[str, Any]:
        """Its table in a stored recipe."""
        return {"kind": self.kind} | self.model_dump(mode="json", exclude_none=True, by_alias=True)

    @abstractmethod
    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        """Do the work. After an interruption it is called again, and finds its folder as it was."""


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
