"""Runs a recipe: checks it, loads its data, and runs its stages in order."""

import gc
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from stratagem.core import dates, ranks
from stratagem.core.errors import StopRun, StratagemError
from stratagem.core.files import locked
from stratagem.evaluation.overlap import seen_key
from stratagem.evaluation.regrading import regrade
from stratagem.models.devices import EngineConfig, out_of_memory_explained
from stratagem.models.loading import read_model, save_model, weights_fingerprint
from stratagem.runs.disk import check_free_disk
from stratagem.runs.dispatch import run_stage
from stratagem.runs.engines import check_engine
from stratagem.runs.folder import RunFolder
from stratagem.runs.forecast import Forecast, find_cluster
from stratagem.runs.kept_problems import keep_problems
from stratagem.runs.live_report import reporting
from stratagem.runs.origin import Origin, find_origin, record_for_run
from stratagem.runs.outcome import describe_outcome
from stratagem.runs.plan import RunPlan, plan_run
from stratagem.runs.resolve import resolve_recipe
from stratagem.stages.base import IN_MEMORY, Callback, Stage
from stratagem.stages.evaluation import EvalStage
from stratagem.stages.library import copy_library
from stratagem.trainer.checkpoints import Checkpoints
from stratagem.trainer.config import TrainConfig
from stratagem.verifiers import Grader

logger = logging.getLogger(__name__)


def run(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run a shipped recipe, a TOML file or a dict in the folder `out`, or resume it there.

    `overrides` maps dotted recipe keys to values. Data may be a list or a `Dataset`, and rewards,
    methods, losses and actions may be objects. `model` replaces the recipe's. A loaded one needs
    its `tokenizer`; it is copied to the run folder and left unchanged. Each callback gets every
    training step's metrics, and may raise `StopRun`. Returns what `summary.json` holds.
    """
    folder, overrides = RunFolder(Path(out)), dict(overrides or {})
    if model is None:
        model = overrides.get("model", recipe.get("model") if isinstance(recipe, Mapping) else None)
    given = None if model is None else find_origin(model, tokenizer)
    if given:
        overrides["model"] = str(model) if given.model is None else IN_MEMORY
    if callable(callbacks) or not all(map(callable, callbacks)):
        raise StratagemError("callbacks takes a list of functions, as in callbacks=[print].")
    resolved, origin = resolve_recipe(recipe, overrides)
    check_engine(resolved.engine)
    with ranks.joined(resolved.engine.torch_device()), ExitStack() as stack:
        grader = stack.enter_context(Grader())
        stack.enter_context(out_of_memory_explained())
        stack.enter_context(dates.keeping(ranks.on_rank_zero(folder.date)))
        if given and given.model is not None:
            ranks.on_rank_zero(partial(_store_model, given, folder, resolved.engine))
        cluster = replace(find_cluster(resolved.engine), devices=ranks.size())
        plan = plan_run(resolved, origin, folder, grader, cluster)
        for fault in plan.forecast.faults():
            logger.warning("%s", fault)
        if cluster.device.type == "cuda" and resolved.engine.sampler == "embedded":
            logger.info("On a GPU, vLLM is likely to sample faster: set engine.sampler=vllm.")
        ranks.on_rank_zero(partial(_begin, plan, folder, stack))
        stack.enter_context(reporting(folder.path))
        with suppress(StopRun):
            _run_stages(plan, folder, callbacks)
        return ranks.on_rank_zero(folder.summary)


def dry_run(
    recipe: str | Path,
    out: Path | None,
    overrides: Mapping[str, Any],
    devices: int | None = None,
    device_gb: float | None = None,
) -> Forecast:
    """All that `run` checks first, for these devices. Loads no weights and writes nothing."""
    resolved, origin = resolve_recipe(recipe, overrides)
    cluster = find_cluster(resolved.engine, devices, device_gb)
    try:
        check_engine(resolved.engine.but(device="cpu"))
    except StratagemError as error:
        # A cluster's recipe may be checked on a laptop.
        logger.warning("%s", error)
    folder = RunFolder(out) if out else None
    with Grader() as grader:
        plan = plan_run(resolved, origin, folder, grader, cluster)
    if folder:
        folder.check(plan.recipe, plan.data.audits)
        if not cluster.stated:
            check_free_disk(folder.path, plan.forecast.disk, folder.finished(plan.recipe))
    return plan.forecast


def _begin(plan: RunPlan, folder: RunFolder, stack: ExitStack) -> None:
    """Check the folder, lock it, and record what the run begins with."""
    recipe = plan.recipe
    folder.check(recipe, plan.data.audits)
    identity = record_for_run(plan.origin, recipe.model, folder)
    stack.enter_context(locked(folder.path))
    for name in (finished := folder.finished(recipe)):
        _drop_checkpoints(folder.path / name, recipe.stages[name])
    check_free_disk(folder.path, plan.forecast.disk, finished)
    plan.forecast.check_free_memory(finished)
    folder.begin(
        recipe, plan.data.audits, {"model_commit": plan.commit} if plan.commit else identity
    )
    others = (RunFolder(Path(run).expanduser()) for own in plan.needs.values() for run in own.runs)
    seen = plan.origin.seen.union(map(seen_key, plan.data.learned), *(run.seen() for run in others))
    folder.keep_seen(seen)
    if recipe.training:
        data = plan.data
        *_, problems = (
            next(iter(data.eval.values()), []),
            *filter(None, data.validated_on.values()),
        )
        keep_problems(folder.path, problems)
    if plan.library and not folder.library.exists():
        copy_library(plan.library, folder.library)


def _run_stages(plan: RunPlan, folder: RunFolder, callbacks: Sequence[Callback]) -> None:
    done = ranks.on_rank_zero(folder.summary)["stages"]
    for name, stage in plan.recipe.stages.items():
        if name in done:
            logger.info("The stage '%s' is already done.", name)
            if isinstance(stage, EvalStage):
                ranks.on_rank_zero(partial(_regrade, name, stage, plan, folder))
            continue
        started = time.monotonic()
        results = {"kind": stage.kind, **run_stage(name, plan, folder, callbacks)}
        results["seconds"] = round(time.monotonic() - started, 1)
        ranks.on_rank_zero(partial(folder.finish_stage, name, results))
        # Only now, so that a kill finds the checkpoints or else the stage recorded as done.
        ranks.on_rank_zero(partial(_drop_checkpoints, folder.path / name, stage))
        # Models hold reference cycles, and the next stage needs the memory.
        gc.collect()
    ranks.on_rank_zero(lambda: folder.keep_outcome(describe_outcome(folder)))


def _regrade(name: str, stage: EvalStage, plan: RunPlan, folder: RunFolder) -> None:
    """Grade a finished evaluation again, so that later ones are not graded by another verifier."""
    problems = (
        plan.data.validation if stage.split == "validation" else chain(*plan.data.eval.values())
    )
    sources = plan.sources
    if results := regrade(folder.path / name, list(problems), sources.prompter, sources.grader):
        folder.finish_stage(name, folder.summary()["stages"][name] | stage.summarize(results))


def _store_model(given: Origin, folder: RunFolder, engine: EngineConfig) -> None:
    """Resuming, vLLM and an exported adapter all need the first weights on disk."""
    folder.check_is_ours()
    with locked(folder.path):
        if not folder.exists:
            return save_model(given.model, given.prompter(given.prompt, engine), folder.base_model)
        stored = read_model(str(folder.base_model), engine) if folder.base_model.is_dir() else None
    identity = partial(weights_fingerprint, dtype=torch.float32)
    if stored is None or identity(stored) != identity(given.model):
        raise StratagemError(
            f"The run in {folder.path} began with other weights. Choose another folder, or give "
            "the same model to resume."
        )


def _drop_checkpoints(folder: Path, stage: Stage) -> None:
    if isinstance(stage, TrainConfig):
        Checkpoints(folder / "checkpoints").keep_newest(stage.final_checkpoints)
