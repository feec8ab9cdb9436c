"""Building and extending libraries outside a recipe."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import Field

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.tasks import for_each, run_sync
from stratagem.core.trajectory import Span, Trajectory
from stratagem.data import expand_sources, load_problems
from stratagem.methods.e2c.examples import PlanExample
from stratagem.methods.solutions import worked_solution
from stratagem.methods.templaterl.changes import add_mined
from stratagem.methods.templaterl.library import STARTER
from stratagem.methods.templaterl.library_file import (
    check_free,
    parse_library,
    read_library_text,
    save_library,
)
from stratagem.methods.templaterl.library_updater import LibraryUpdater
from stratagem.methods.templaterl.retrieval import RetrievalConfig
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.runs.datasets import split_seeds
from stratagem.runs.origin import find_origin
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.standalone import open_model
from stratagem.stages.base import Source
from stratagem.stages.library import search

logger = logging.getLogger(__name__)


class _Settings(ModelSettings, SearchConfig):
    examples: Source = None


def build_library(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    tokenizer: Any = None,
    limit: int | None = None,
    max_tokens: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Search `limit` problems of `data` for templates, and write the library to the file `out`.

    `overrides` takes `seed`, a library stage's keys, and a recipe's `prompt.` and `engine.`.
    An interrupted call resumes.
    """
    check_free(file := Path(out))
    named = {"seeds": limit, "prompt.max_tokens": max_tokens}
    settings = read_settings(_Settings, named, overrides or {})
    with open_model(find_origin(model, tokenizer), settings) as (models, sources):
        found = sources.for_training(data, need_answers=settings.needs_answers)
        seeds, _ = split_seeds(found.kept, settings.seeds, settings.seed)
        given = settings.examples
        worked = () if given is None else sources.for_teaching(given, ()).kept
        with models.load() as loaded:
            journal = file.with_suffix(".search.jsonl")
            library = search(
                loaded, seeds, settings, sources.grader, settings.seed, journal, worked
            )
        ranks.on_rank_zero(lambda: save_library(library, file))
    return file


class _UpdateSettings(ModelSettings):
    max_templates: int = Field(default=RetrievalConfig().max_templates, ge=1)


def update_library(
    file: Path | None,
    data: Sequence[str],
    out: Path,
    model: str | None,
    overrides: Mapping[str, Any],
) -> tuple[int, int]:
    """Mine the data's plans, or else its solutions: by `model`, or by keywords without one.
    Returns how many were mined, and how many templates are new."""
    check_free(out, file)
    settings = read_settings(_UpdateSettings, {}, overrides)
    texts = [read_library_text(file)] if file else []
    library = parse_library(texts[0], file) if file else STARTER.but(templates=())
    if library.pcc == "model" and not model:
        raise StratagemError(f'{file} has pcc = "model", so a model has to count. Add --model.')
    problems = [p for entry in data for name in expand_sources(entry) for p in load_problems(name)]
    worked = [found for found in map(_as_trajectory, problems) if found.response]
    if not worked:
        raise StratagemError(
            "The data has no plan and no worked solution. Add a `solution` column."
        )
    updater = LibraryUpdater(library, RetrievalConfig(growth="model" if model else "keywords"))
    seen: dict[int, Any] = {}
    with ExitStack() as stack:
        writer, at_once = None, 1
        if model:
            models, _ = stack.enter_context(open_model(find_origin(model), settings))
            loaded = stack.enter_context(models.load())
            writer, at_once = loaded.writer(), loaded.concurrency

        async def mine(at: int) -> None:
            seen[at] = await updater.observe(worked[at], True, writer, writer)

        run_sync(for_each(range(len(worked)), mine, at_once))
    if unparsed := sum(each.get("unparsed", False) for each in seen.values()):
        logger.warning(
            "For %d of %d the model named no action, so keywords stand in.", unparsed, len(seen)
        )
    updated = add_mined(
        library, [seen[at] for at in sorted(seen)], "solutions", settings.max_templates
    )
    save_library(updated, out, *texts)
    known = {template.name for template in library.templates}
    return len(worked), sum(template.name not in known for template in updated.templates)


def _as_trajectory(problem: Problem) -> Trajectory:
    example = PlanExample.of(problem)
    text = example.execution or worked_solution(problem) or example.plan
    return Trajectory(problem, (Span(role="step", ids=(), text=text),), plan=example.plan or None)
