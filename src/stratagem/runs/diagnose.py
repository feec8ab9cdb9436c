"""Diagnosing a model and its problems outside a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from stratagem.core import ranks
from stratagem.core.tasks import run_sync
from stratagem.evaluation.diagnosis import diagnose
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.templaterl.trials import Trials
from stratagem.methods.writer import Writer
from stratagem.models.devices import out_of_memory_explained
from stratagem.runs.datasets import split_seeds
from stratagem.runs.engines import check_engine, load_engine
from stratagem.runs.origin import find_origin
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.sources import Sources
from stratagem.verifiers import Grader


class _Settings(ModelSettings):
    limit: int = Field(default=24, ge=2)
    samples: int = Field(default=8, ge=2)
    temperature: float = Field(default=0.8, gt=0)
    top_p: float = Field(default=0.95, gt=0, le=1)


def run_diagnosis(
    model: str,
    data: Any,
    library: Path | None,
    named: Mapping[str, Any],
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Diagnose on problems drawn at random, with a library's actions or else the default ones."""
    settings, origin = read_settings(_Settings, named, overrides), find_origin(model)
    engine, seed = settings.engine, settings.seed
    check_engine(engine)
    known = load_library(file) if (file := library or origin.library) else None
    actions, templates = (known.actions, known.templates) if known else (DEFAULT_ACTIONS, ())
    prompter = origin.prompter(origin.prompt_with(settings.prompt), engine)
    with ranks.joined(engine.torch_device()), Grader() as grader, out_of_memory_explained():
        found = Sources(prompter, grader, seed).for_training(data)
        problems, _ = split_seeds(found.kept, settings.limit, seed)
        with load_engine(origin, prompter, engine, seed) as loaded:
            writer = Writer(loaded.engine, prompter, settings.temperature, settings.top_p)
            trials = Trials(writer, grader, actions, seed)
            return run_sync(
                diagnose(problems, trials, templates, settings.samples, loaded.concurrency)
            )
