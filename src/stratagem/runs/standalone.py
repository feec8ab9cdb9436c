"""Evaluation and library building outside a recipe."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from stratagem.core.config import Config, parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, locked
from stratagem.core.hardware import EngineConfig, out_of_memory_explained
from stratagem.core.models import load_prompter
from stratagem.core.prompts import PromptFormat
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.results import without_scores
from stratagem.grading import Grader
from stratagem.methods.templates.library import Library
from stratagem.methods.templates.search import SearchConfig
from stratagem.runs.folder import find_origin
from stratagem.runs.overrides import apply_overrides, check_keys, dotted_keys
from stratagem.runs.plan import split_seeds
from stratagem.runs.resolve import with_default_actions
from stratagem.runs.sources import Sources
from stratagem.runs.workbench import Workbench


class _ModelSettings(Config):
    seed: int = 0
    prompt: PromptFormat = PromptFormat()
    engine: EngineConfig = EngineConfig()


class _EvalSettings(_ModelSettings, EvalConfig):
    pass


class _BuildSettings(_ModelSettings, SearchConfig):
    pass


S = TypeVar("S", bound=_ModelSettings)


def evaluate(
    model: str | Path,
    data: Any,
    *,
    strategy: str | Sequence[str] | None = None,
    budget: int | Sequence[int] | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    limit: int | None = None,
    library: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Evaluate a hub id, model folder or run folder: a result per source, strategy and budget.

    `overrides` takes `seed`, `temperature`, `top_p`, and the `prompt.` and `engine.` keys of a
    recipe. With `out`, every sample is kept there and an interrupted call resumes.
    """
    if library and not strategy:
        strategy = "templates"
    named = {"strategy": strategy, "budget": budget, "samples": samples, "limit": limit}
    settings = _settings(_EvalSettings, {**named, "prompt.max_tokens": max_tokens}, overrides)
    origin = find_origin(str(model))
    library = library or (origin.library if settings.needs_library else None)
    if settings.needs_library and not library:
        raise StratagemError(
            "The strategy 'templates' needs a library. Give --library FILE, or a run folder that "
            "has one as the model."
        )
    loaded = Library.load(Path(library)) if library else None
    prompter = load_prompter(origin.weights, origin.prompt_with(settings.prompt), settings.engine)
    with Grader() as grader, out_of_memory_explained():
        audits = Sources(prompter, grader, settings.seed).for_evaluation(data)
        sources = {name: found.kept for name, found in audits.items()}
        bench = Workbench(origin.weights, prompter, grader, settings.engine, settings.seed)
        with locked(Path(out)) if out else nullcontext():
            results = bench.evaluate(sources, settings, loaded, Path(out) if out else None)
    return [without_scores(result) for result in results]


def build_library(
    model: str, data: Any, out: Path, named: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Library:
    if out.exists():
        raise StratagemError(f"{out} exists, and may hold your edits. Choose another --out file.")
    settings = _settings(_BuildSettings, named, overrides)
    origin = find_origin(model)
    prompter = load_prompter(origin.weights, origin.prompt_with(settings.prompt), settings.engine)
    with Grader() as grader, out_of_memory_explained():
        found = Sources(prompter, grader, settings.seed).for_training(data, need_answers=False)
        seeds, _ = split_seeds(found.kept, settings.seeds, settings.seed)
        bench = Workbench(origin.weights, prompter, grader, settings.engine, settings.seed)
        library = bench.search(seeds, settings, Journal(out.with_suffix(".search.jsonl")))
    library.save(out)
    return library


def _settings(kind: type[S], named: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> S:
    given = {**(overrides or {}), **{key: v for key, v in named.items() if v is not None}}
    check_keys(given, dotted_keys(kind))
    return parse(kind, apply_overrides(with_default_actions({}, given), given), "Options")
