"""A recipe: a model, data, and named stages in order."""

import re
from inspect import isabstract
from typing import Any

import tomlkit
from pydantic import Field, field_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.core.errors import StratagemError, suggest
from stratagem.core.formats import FORMAT
from stratagem.core.plugins import load_plugin
from stratagem.core.prompts import PromptFormat
from stratagem.methods.templaterl.retrieval import RetrievalConfig
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import Source, Stage
from stratagem.stages.evaluation import EvalStage
from stratagem.stages.library import LibraryStage
from stratagem.stages.race import RaceStage
from stratagem.stages.rl import RLStage
from stratagem.stages.rounds import RoundsStage
from stratagem.stages.scorer import ScorerStage
from stratagem.stages.sft import SFTStage
from stratagem.stages.synthesis import SynthesisStage
from stratagem.stages.trackers import TrackerName
from stratagem.stages.training import TrainingStage

STAGE_KINDS: dict[str, type[Stage]] = {
    "library": LibraryStage,
    "synthesis": SynthesisStage,
    "race": RaceStage,
    "rounds": RoundsStage,
    "sft": SFTStage,
    "rl": RLStage,
    "scorer": ScorerStage,
    "eval": EvalStage,
}


def find_stage_class(kind: Any, place: str) -> type[Stage]:
    """The class of a stage's `kind`: one of ours, `module:name`, or a class given in Python."""
    if isinstance(kind, str) and ":" not in kind:
        if kind not in STAGE_KINDS:
            hint = suggest(kind, [*STAGE_KINDS, "module:name"])
            raise StratagemError(f"{place} is {repr(kind) if kind else 'missing'}. {hint}")
        return STAGE_KINDS[kind]
    found = load_plugin(kind, "stage") if isinstance(kind, str) else kind
    if not (isinstance(found, type) and issubclass(found, Stage)) or isabstract(found):
        raise StratagemError(
            f"{place} must name a subclass of stratagem.Stage with `run(self, context, inputs)`."
        )
    return found


class DataConfig(Config):
    train: Source = None
    """A source, or a list of them, for search, synthesis and training."""
    validation: Source = None
    """A source, or a list of them, on which stages that train choose their model."""
    held_out: int | None = Field(default=None, ge=0)
    """Without that, how many training problems are held out for it; by default about a fifth."""
    eval: Source = None
    """A source, or a list of them, for evaluation stages."""
    held_out_test: int = Field(default=0, ge=0)
    """How many problems of data.train are held out as a further evaluation source."""


class Recipe(Config):
    format: int = FORMAT
    model: str = Field(min_length=1)
    """A hub id, which `::revision=REV` pins, a model folder or a run folder."""
    seed: int = 0
    """Every random choice is derived from it."""
    data: DataConfig = DataConfig()
    prompt: PromptFormat = PromptFormat()
    engine: EngineConfig = EngineConfig()
    trackers: OneOrMore[TrackerName] | None = None
    """Where each training step's figures also go."""
    stages: dict[str, Stage]

    @field_validator("stages")
    @classmethod
    def _check_stages(cls, stages: dict[str, Stage]) -> dict[str, Stage]:
        if not stages:
            raise ValueError("there is none. Add a table such as [stages.rl].")
        for name in stages:
            # A stage's name is that of its folder, on file systems that ignore case too.
            if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
                raise ValueError(f"the name '{name}' may hold only a-z, 0-9, _ and -.")
        if sum(isinstance(stage, LibraryStage) for stage in stages.values()) > 1:
            raise ValueError("a run has one library. Keep one stage of that kind.")
        return stages

    @property
    def training(self) -> dict[str, TrainingStage]:
        return {n: stage for n, stage in self.stages.items() if isinstance(stage, TrainingStage)}

    @property
    def guidance(self) -> RetrievalConfig | None:
        """How templates guide the trained model in use, or None if the run does not ship its
        library. It does unless the first evaluation after training is unguided."""
        after: list[EvalStage] = []
        for stage in self.stages.values():
            after = [] if isinstance(stage, TrainingStage) else after
            after += [stage] if isinstance(stage, EvalStage) else []
        if not after:
            return RetrievalConfig()
        keys = RetrievalConfig.model_fields.keys() - {"growth", "miner"}
        return RetrievalConfig(**after[0].model_dump(include=keys)) if after[0].is_guided else None

    def document(self) -> dict[str, Any]:
        """Every key with its value, so that a later change of a default cannot change the run."""
        document = self.model_dump(mode="json", exclude_none=True, exclude={"stages"})
        return document | {"stages": {n: stage.document() for n, stage in self.stages.items()}}

    def toml(self) -> str:
        return tomlkit.dumps(self.document())
