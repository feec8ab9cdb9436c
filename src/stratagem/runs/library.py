"""Building a library outside a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.hardware import out_of_memory_explained
from stratagem.grading import Grader
from stratagem.methods.templates.library import Library
from stratagem.methods.templates.search import SearchConfig
from stratagem.runs.origin import find_origin
from stratagem.runs.preflight import split_seeds
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.sources import Sources
from stratagem.runs.workbench import Workbench, check_engine


class _Settings(ModelSettings, SearchConfig):
    pass


def build_library(
    model: str, data: Any, out: Path, named: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Library:
    if out.exists():
        raise StratagemError(f"{out} exists, and may hold your edits. Choose another --out file.")
    settings, origin = read_settings(_Settings, named, overrides), find_origin(model)
    engine, seed = settings.engine, settings.seed
    check_engine(engine)
    prompter = origin.prompter(origin.prompt_with(settings.prompt), engine)
    with ranks.joined(engine.torch_device()), Grader() as grader, out_of_memory_explained():
        found = Sources(prompter, grader, seed).for_training(data, need_answers=False)
        seeds, _ = split_seeds(found.kept, settings.seeds, seed)
        with Workbench(origin, prompter, grader, engine, seed) as bench:
            library = bench.search(seeds, settings, out.with_suffix(".search.jsonl"))
        ranks.once(lambda: library.save(out))
    return library
