"""The library stage: MCTS on seed problems builds the template library."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from stratagem.core import ranks
from stratagem.core.files import write_text
from stratagem.core.problem import Problem
from stratagem.core.tasks import run_sync
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_file import library_text, load_library, save_library
from stratagem.methods.templaterl.library_watcher import adopted_copy
from stratagem.methods.templaterl.replay import spans_folder
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.validated import ValidatedBuilder
from stratagem.methods.writer import Writer
from stratagem.stages.context import LoadedModel, ModelLoader, StageContext
from stratagem.verifiers import Grader


class LibraryStage(SearchConfig):
    kind: Literal["library"] = "library"
    file: str | None = None
    """Take this library in place of a search."""


def run_library(
    stage: LibraryStage,
    context: StageContext,
    models: ModelLoader,
    seeds: Sequence[Problem],
    out: Path,
) -> dict[str, Any]:
    if file := stage.file:
        ranks.on_rank_zero(lambda: copy_library(Path(file), out))
    else:
        with models.load() as model:
            journal = context.folder / "search.jsonl"
            built = search(model, models, seeds, stage, context.grader, context.seed, journal)
        ranks.on_rank_zero(lambda: save_library(built, out))
    library = load_library(out)
    record = library.search.model_dump(exclude={"model"}) if library.search else {}
    return {"library": out.name, "templates": len(library.templates), **record}


def search(
    model: LoadedModel,
    models: ModelLoader,
    seeds: Sequence[Problem],
    config: SearchConfig,
    grader: Grader,
    seed: int,
    journal: Path,
) -> Library:
    plain = LibraryBuilder(model.engine, model.prompter, grader, config, seed)
    with ExitStack() as stack:
        proposer = None
        if config.validation and config.proposer:
            helper = stack.enter_context(models.load_helper(config.proposer))
            proposer = Writer(helper.engine, helper.prompter, config.temperature, config.top_p)
        builder = ValidatedBuilder(plain, proposer) if config.validation else plain
        library = run_sync(builder.build(seeds, model.name, journal, model.conditions))
    ranks.on_rank_zero(lambda: shutil.rmtree(spans_folder(journal), ignore_errors=True))
    return library


def copy_library(source: Path, out: Path) -> None:
    """Copy a library into the run as text, which keeps its comments."""
    for copy in (adopted_copy(out), out):
        write_text(copy, library_text(source))
