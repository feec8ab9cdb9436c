"""Diagnosing a model and its problems outside a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from stratagem.core.tasks import run_sync
from stratagem.data.holdout import interleave_kinds
from stratagem.evaluation.diagnosis import diagnose
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.templaterl.runner import TemplateRunner
from stratagem.runs.origin import find_origin
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.standalone import open_model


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
    """Diagnose on problems drawn evenly by kind, with a library's actions or the default ones."""
    settings, origin = read_settings(_Settings, named, overrides), find_origin(model)
    known = load_library(file) if (file := library or origin.library) else None
    actions, templates = (known.actions, known.templates) if known else (DEFAULT_ACTIONS, ())
    with open_model(origin, settings) as (models, sources):
        problems = interleave_kinds(sources.for_training(data).kept)[: settings.limit]
        with models.load() as loaded:
            writer = loaded.writer(settings.temperature, settings.top_p)
            runner = TemplateRunner(writer, sources.grader, actions, settings.seed)
            work = diagnose(problems, runner, templates, settings.samples, loaded.concurrency)
            return run_sync(work)
