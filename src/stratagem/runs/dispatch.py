"""Runs one stage of a recipe: gathers its inputs from the run so far, and calls it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.methods.templaterl.demonstrations import Demonstrations
from stratagem.runs.engines import Models
from stratagem.runs.folder import RunFolder
from stratagem.runs.forecast import Forecast
from stratagem.runs.memory import sized
from stratagem.runs.origin import Origin
from stratagem.runs.sources import Sources
from stratagem.stages.context import Callback, StageContext
from stratagem.stages.evaluation import EvalStage, run_evaluation
from stratagem.stages.library import LibraryStage, run_library
from stratagem.stages.rl import RLStage, run_rl
from stratagem.stages.scorer import ScorerStage, run_scorer
from stratagem.stages.sft import SFTStage, run_sft
from stratagem.stages.synthesis import SynthesisStage, run_synthesis


def run_stage(
    name: str,
    forecast: Forecast,
    folder: RunFolder,
    sources: Sources,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    recipe, data, held = forecast.recipe, forecast.data, forecast.held(name)
    origin = Origin(str(trained)) if (trained := folder.trained_model()) else forecast.origin
    # An earlier stage may have added tokens, or taught the plan tags.
    prompter = origin.prompter(folder.taught(recipe.prompt), recipe.engine)
    models = Models(origin, prompter, recipe.engine, recipe.seed, held)
    context = StageContext(
        *(prompter, sources.grader, sized(recipe.engine, held), folder.path / name, recipe.seed),
        *(origin.weights, data.validation, recipe.trackers or (), callbacks),
    )
    # Training stages of one run must not repeat each other's batches.
    training = replace(context, seed=derive_seed(recipe.seed, name))
    match stage := recipe.stages[name]:
        case LibraryStage():
            return run_library(stage, context, models, data.seeds, folder.library)
        case SynthesisStage():
            return run_synthesis(stage, context, models, data.own.get((name, "data"), data.train))
        case SFTStage():
            if (problems := data.own.get((name, "data"))) is None:
                written = sources.for_teaching(folder.examples(), data.held_out).kept
                problems = _asked_as(written, chain(data.train, *data.own.values()))
            return run_sft(stage, training, problems, data.own.get((name, "base_data"), ()))
        case RLStage():
            files = (s.file for s in recipe.stages.values() if isinstance(s, LibraryStage))
            source = next((Path(file) for file in files if file), None)
            kinds = ("rl", "library") if stage.needs_library else ("rl",)
            done = ranks.on_rank_zero(folder.summary)["stages"].values()
            spent = sum(each.get("sampled_tokens", 0) for each in done if each["kind"] in kinds)
            shown = None
            if stage.imitation and stage.method == "templates" and (journal := folder.search()):
                shown = Demonstrations(journal, data.seeds, prompter)
            return run_rl(stage, training, models, data.train, folder.library, source, spent, shown)
        case ScorerStage():
            logged = RunFolder(Path(stage.run).expanduser()) if stage.run else folder
            return run_scorer(stage, context, models, logged.rollouts())
        case EvalStage():
            named = data.eval if stage.split == "eval" else {"validation": data.validation}
            scorer = (folder.scorer() or origin.scorer) if stage.needs_scorer else None
            return run_evaluation(stage, context, models, named, folder.library, scorer)


def _asked_as(examples: Sequence[Problem], originals: Iterable[Problem]) -> list[Problem]:
    """Give examples what their prompts depend on and their file lacks, such as a verifier."""
    own: dict[object, dict[str, Any]] = {}
    for problem in originals:
        form = {key: getattr(problem, key) for key in ("verifier", "answer_pattern")}
        if any(form.values()):
            own[problem.question] = form
        if problem.history or problem.prefill:
            chat = {"history": problem.history, "prefill": problem.prefill}
            own[problem.id, problem.question] = form | chat
    return [replace(e, **own.get((e.id, e.question), own.get(e.question, {}))) for e in examples]
