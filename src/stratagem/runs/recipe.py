"""A recipe: a model, data, and named stages in order."""

import re
from typing import Any, Self

import tomlkit
from pydantic import Field, field_validator

from stratagem.core.config import Config, OneOrMore, parse
from stratagem.core.prompts import PromptFormat
from stratagem.models.devices import EngineConfig
from stratagem.stages.context import Source
from stratagem.stages.evaluation import EvalStage
from stratagem.stages.library import LibraryStage
from stratagem.stages.rl import RLStage
from stratagem.stages.scorer import ScorerStage
from stratagem.stages.sft import SFTStage
from stratagem.stages.synthesis import SynthesisStage
from stratagem.stages.trackers import TrackerName

FORMAT = 1

Stage = LibraryStage | SynthesisStage | SFTStage | RLStage | ScorerStage | EvalStage
STAGE_KINDS: dict[str, type[Stage]] = {
    "library": LibraryStage,
    "synthesis": SynthesisStage,
    "sft": SFTStage,
    "rl": RLStage,
    "scorer": ScorerStage,
    "eval": EvalStage,
}


class DataConfig(Config):
    train: Source = None
    """A source, or a list of them, for search, synthesis and training."""
    validation: Source = None
    """A source, or a list of them, for evaluation during training."""
    eval: Source = None
    """A source, or a list of them, for evaluation stages."""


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

    @classmethod
    def stored(cls, document: dict[str, Any], place: str) -> Self:
        """Read back what `document` gave, in this release or an earlier one."""
        tables = document["stages"].items()
        stages = {name: parse(STAGE_KINDS[table["kind"]], table, place) for name, table in tables}
        return parse(cls, document | {"stages": stages}, place)

    def document(self) -> dict[str, Any]:
        """Every key with its value, so that a later change of a default cannot change the run."""
        document = self.model_dump(mode="json", exclude_none=True, exclude={"stages"})
        stages = {
            name: s.model_dump(mode="json", exclude_none=True) for name, s in self.stages.items()
        }
        return document | {"stages": {n: {"kind": s["kind"], **s} for n, s in stages.items()}}

    def toml(self) -> str:
        return tomlkit.dumps(self.document())
