"""Runs one stage of a recipe: gathers what the run has made so far, and hands it to the stage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.runs.engines import Models
from stratagem.runs.folder import RunFolder
from stratagem.runs.memory import fit_cache
from stratagem.runs.origin import Origin
from stratagem.runs.plan import RunPlan
from stratagem.stages.base import Artifacts, Callback, Results, StageContext
from stratagem.stages.library import LibraryStage


def run_stage(
    name: str, plan: RunPlan, folder: RunFolder, callbacks: Sequence[Callback]
) -> Results:
    recipe, held = plan.recipe, plan.forecast.held(name)

    def loader(origin: Origin, trained: bool) -> Models:
        # An earlier stage may have added tokens, or taught the plan tags.
        format = folder.prompt_after_training(recipe.prompt) if trained else recipe.prompt
        return Models(
            origin, origin.prompter(format, recipe.engine), recipe.engine, recipe.seed, held
        )

    trained, trains_last = folder.trained_model(), [name] == list(recipe.training)[-1:]
    model = loader(Origin(str(trained)) if trained else plan.origin, trained=True)
    context = StageContext(
        prompter=model.prompter,
        grader=plan.sources.grader,
        engine=fit_cache(recipe.engine, held),
        folder=folder.path / name,
        seed=recipe.seed,
        weights=model.origin.weights,
        trackers=recipe.trackers or (),
        callbacks=callbacks,
    )
    files = (stage.file for stage in recipe.stages.values() if isinstance(stage, LibraryStage))
    inputs = Artifacts(
        # SFT may add tokens to the context's tokenizer, and the model it started from has none.
        model=loader(model.origin, trained=True) if name in recipe.training else model,
        problems=_find_problems(name, plan, folder),
        validation=plan.data.validated_on.get(name, ()),
        seeds=plan.data.seeds,
        library=folder.library,
        library_source=next((Path(file) for file in files if file), None),
        guidance=recipe.guidance if folder.library.exists() else None,
        scorer=folder.scorer() or (None if trained else plan.origin.scorer),
        earlier=ranks.on_rank_zero(folder.summary)["stages"],
        seen=ranks.on_rank_zero(folder.seen),
        given=loader(plan.origin, trained=False) if trains_last else None,
    )
    context.folder.mkdir(exist_ok=True)
    return recipe.stages[name].run(context, inputs)


def _find_problems(name: str, plan: RunPlan, folder: RunFolder) -> dict[str, list[Problem]]:
    needs, data = plan.needs[name], plan.data
    if needs.split:
        return data.eval if needs.split == "eval" else {"validation": data.validation}
    if "examples" not in needs.takes:
        return data.stages[name]
    written = plan.sources.for_teaching(folder.examples(), data.unseen).kept
    return {"data": _restore_prompts(written, data.learned)} | data.stages[name]


def _restore_prompts(examples: Sequence[Problem], originals: Iterable[Problem]) -> list[Problem]:
    """Give examples what their prompts depend on and their file lacks, such as a verifier."""
    own: dict[object, dict[str, Any]] = {}
    for problem in originals:
        form = {key: getattr(problem, key) for key in ("verifier", "answer_pattern", "instruction")}
        if any(value is not None for value in form.values()):
            own[problem.question] = form
        if problem.history or problem.prefill:
            chat = {"history": problem.history, "prefill": problem.prefill}
            untaught = {"untaught_turns": frozenset(range(len(problem.history)))}
            own[problem.id, problem.question] = form | chat | untaught
    return [replace(e, **own.get((e.id, e.question), own.get(e.question, {}))) for e in examples]
