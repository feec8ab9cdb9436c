"""Everything that is checked and loaded before a run's first stage, for a dry run too."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.formats import CHANGED_DEFAULTS
from stratagem.core.problem import BOXED_INSTRUCTION
from stratagem.runs.datasets import Datasets, load_datasets
from stratagem.runs.folder import RunFolder
from stratagem.runs.forecast import Cluster, Forecast
from stratagem.runs.origin import Origin, commit_for_run, locate_origin
from stratagem.runs.preflight import check_recipe
from stratagem.runs.recipe import Recipe
from stratagem.runs.sources import Sources, is_own_task
from stratagem.stages.base import Needs
from stratagem.verifiers import Grader

_PATH_KEYS = ("train", "validation", "eval", "data", "base_data", "examples", "file")


@dataclass(frozen=True, slots=True)
class RunPlan:
    recipe: Recipe
    origin: Origin
    commit: str | None
    """That of a hub model."""
    needs: Mapping[str, Needs]
    library: Path | None
    """A library that the run starts with."""
    sources: Sources
    data: Datasets
    forecast: Forecast


def plan_run(
    recipe: Recipe, origin: Origin, folder: RunFolder | None, grader: Grader, cluster: Cluster
) -> RunPlan:
    """Loads no weights, and writes nothing."""
    begun = ranks.on_rank_zero(lambda: folder.summary() if folder and folder.has_work() else None)
    if folder and begun:
        recipe = _as_begun(recipe, begun, folder.path)
    origin = locate_origin(origin, recipe.model, folder)
    commit = ranks.on_rank_zero(lambda: commit_for_run(origin, recipe.model, folder))
    origin = origin.at(commit)
    sources = Sources(origin.prompter(recipe.prompt, recipe.engine), grader, recipe.seed)
    needs, library = check_recipe(recipe, origin, sources.prompter)
    data = load_datasets(recipe, needs, sources, origin.examples, folder if begun else None)
    began_with_box = begun and begun["recipe"]["prompt"]["instruction"] == BOXED_INSTRUCTION
    if data.train and not began_with_box and not any(each.checkable for each in data.train):
        recipe = _without_answers(recipe, data)
    forecast = Forecast(recipe, needs, origin, data, cluster)
    return RunPlan(recipe, origin, commit, needs, library, sources, data, forecast)


def _without_answers(recipe: Recipe, data: Datasets) -> Recipe:
    """Training problems without an answer are not asked for one. Evaluations still are."""
    prompt = recipe.prompt.without_answers()
    if prompt.instruction != recipe.prompt.instruction:
        for problems in data.eval.values():
            asked = (recipe.prompt.choose_instruction(problem) for problem in problems)
            problems[:] = [replace(p, instruction=i) for p, i in zip(problems, asked, strict=True)]
    return recipe.but(prompt=prompt)


def _as_begun(recipe: Recipe, summary: Mapping[str, Any], run: Path) -> Recipe:
    """Give a resumed run what it began with: the defaults of then, and paths from its directory."""
    stored = summary["recipe"]
    # Runs of format 1 recorded no directory.
    homes = [Path(summary["directory"])] if "directory" in summary else list(run.resolve().parents)
    if "directory" in summary and summary["directory"] not in sys.path:
        sys.path.append(summary["directory"])

    def find(source: Any) -> Any:
        if isinstance(source, list | tuple) and all(isinstance(each, str) for each in source):
            return type(source)(map(find, source))
        name = source.partition("::")[0] if isinstance(source, str) else ""
        if not name or len(name) > 255 or not is_own_task(source) or Path(name).is_absolute():
            return source
        home = next((each for each in (Path(), *homes) if any(each.glob(name))), Path())
        return f"{home}/{source}" if home.parts else source

    def adapt(config: Any, before: Mapping[str, Any], defaults: Any) -> Any:
        unstated = (key for key in defaults if key in before and key not in config.model_fields_set)
        paths = {key: find(value) for key, value in config if key in _PATH_KEYS}
        return config.but(**{key: before[key] for key in unstated}, **paths)

    stages = {
        name: adapt(stage, stored["stages"].get(name, {}), CHANGED_DEFAULTS)
        for name, stage in recipe.stages.items()
    }
    return recipe.but(data=adapt(recipe.data, stored["data"], ["held_out"]), stages=stages)
