"""`teach`: finds what suits a task and this machine, and runs the recipe for it."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from stratagem.core.config import flatten
from stratagem.core.errors import StratagemError
from stratagem.core.launch import launched_ranks
from stratagem.core.problem import Problem
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import empty_model
from stratagem.runs.folder import RunFolder
from stratagem.runs.memory import parameters
from stratagem.runs.origin import find_origin
from stratagem.runs.run import run
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.sources import Sources
from stratagem.runs.task import describe_task
from stratagem.runs.teach_recipe import add_library, add_plans, write_recipe
from stratagem.stages.base import Callback
from stratagem.verifiers import Grader

logger = logging.getLogger(__name__)

_FEWEST_PROBLEMS = 10
# Sampled tokens times parameters, for each core or GPU.
_WORK_FOR_A_CORE = {torch.float32: 20_000 * 350e6, torch.bfloat16: 30_000 * 350e6}
_WORK_FOR_A_GPU = 2_000_000 * 1.5e9
_LEAST_TOKENS = 30_000
# Operations for each parameter and sampled token, with its prompt and its training, at the share of
# a large matrix product's speed that a run reaches.
_OPERATIONS = 14


def teach(
    model: Any,
    data: Any,
    out: str | Path,
    *,
    test: Any = None,
    examples: Any = None,
    teacher: str | None = None,
    tokens: int | None = None,
    templates: bool = False,
    plans: bool = False,
    tokenizer: Any = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Improve a model on a task, in the run folder `out`, or resume there.

    `test` is held out of `data` if it is not given. `tokens` is the budget of sampled tokens.
    `templates` searches a library that enters the race. `plans` goes on to teach Explore-Execute
    Chain, on as many tokens again. `overrides` maps dotted keys of the recipe to values.
    Returns what `summary.json` holds.
    """
    overrides, folder = dict(overrides or {}), RunFolder(Path(out))
    own = {
        k: v for k, v in flatten(overrides).items() if k.startswith(("prompt.", "engine.", "seed"))
    }
    settings, origin = read_settings(ModelSettings, {}, own), find_origin(model, tokenizer)
    if origin.endpoint:
        raise StratagemError(
            "An endpoint cannot be trained. Give --model a hub id or a folder; an endpoint can be "
            "the --teacher."
        )
    if tokens is not None and tokens < 1:
        raise StratagemError(f"--tokens is {tokens}. Give the number of tokens to sample.")
    prompter = origin.prompter(origin.prompt_with(settings.prompt), settings.engine)
    with Grader() as grader:
        sources = Sources(prompter, grader, settings.seed)
        problems = sources.for_training(data, quiet=True).kept
        worked = [] if examples is None else sources.for_teaching(examples, ()).kept
    _check_data(problems, examples, worked)
    task = describe_task(problems, worked, prompter)
    size = parameters(origin.model or empty_model(origin.weights, settings.engine))
    begun = folder.summary()["recipe"]["stages"] if folder.has_work() else {}
    # A run that resumes on another machine keeps its budget.
    stored = (begun.get("rl") or begun.get("rounds") or {}).get("tokens")
    tokens = tokens or stored or _default_tokens(size, settings.engine)
    recipe = write_recipe(task, len(problems), tokens, has_test=test is not None)
    recipe["data"] |= {"train": data} | ({} if test is None else {"eval": test})
    given = {"examples": examples, "teacher": teacher}
    recipe["stages"]["race"] |= {key: value for key, value in given.items() if value is not None}
    if templates:
        add_library(recipe, task, problems, examples)
    if plans:
        add_plans(recipe, task, tokens, teacher)
    if not begun:
        tokens *= 1 + plans
        minutes = _estimate_seconds(size, tokens, settings.engine) / 60
        logger.info(
            "The task is taken to be %s. With a budget of %s sampled tokens, that takes about %s "
            "here%s. The same command resumes.",
            *(task.description, f"{tokens:,}", _in_words(minutes)),
            ", and the teacher's time comes on top" * bool(teacher),
        )
    return run(recipe, out, overrides, model=model, tokenizer=tokenizer, callbacks=callbacks)


def _check_data(problems: Sequence[Problem], examples: Any, worked: Sequence[Problem]) -> None:
    if len(problems) < _FEWEST_PROBLEMS:
        raise StratagemError(
            f"There are only {len(problems)} usable problems. Give at least {_FEWEST_PROBLEMS}, "
            "and a few hundred if you can."
        )
    if examples is not None and not any(each.solution for each in worked):
        raise StratagemError(
            "No row of --examples has a worked solution. Add a `solution` column, or name yours "
            "with ::solution=COLUMN."
        )


def _default_tokens(size: int, engine: EngineConfig) -> int:
    """It follows from the machine's size and not from a timing, so that the same command gives the
    same run."""
    if engine.torch_device().type == "cuda":
        work = _WORK_FOR_A_GPU * launched_ranks()
    else:
        work = _WORK_FOR_A_CORE[engine.torch_dtype()] * (os.cpu_count() or 1)
    return max(int(round(min(work / size, 2_000_000 * launched_ranks()), -4)), _LEAST_TOKENS)


def _estimate_seconds(size: int, tokens: int, engine: EngineConfig) -> float:
    """From the speed of a matrix product. Evaluations and validations add about half the budget."""
    matrix = torch.ones(1024, 1024, dtype=engine.torch_dtype(), device=engine.torch_device())
    times = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    speed = 2 * 1024**3 / min(times) * launched_ranks()
    return _OPERATIONS * size * 1.5 * tokens / speed


def _in_words(minutes: float) -> str:
    return (
        f"{minutes / 60:.0f} hours"
        if minutes > 110
        else f"{max(round(minutes / 5) * 5, 5)} minutes"
    )
