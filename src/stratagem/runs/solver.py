"""A model that stays loaded, to solve questions and to be evaluated."""

import logging
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.config import parse as parse_config
from stratagem.core.errors import StratagemError
from stratagem.core.files import locked, real_path
from stratagem.core.plan_tags import knows_plans
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import run_sync
from stratagem.data.fields.instructions import answer_style
from stratagem.data.tool_options import ToolOptions, with_tools
from stratagem.data.verification import VerifierOptions, with_verifier
from stratagem.evaluation.config import EvalConfig, Setting
from stratagem.evaluation.results import without_scores
from stratagem.methods.e2c.format import parse
from stratagem.methods.e2c.planner import Plan
from stratagem.methods.e2c.steps import as_plan
from stratagem.methods.templaterl.library_file import load_library
from stratagem.models.devices import out_of_memory_explained
from stratagem.models.encoder import Encoder
from stratagem.runs.engines import Models, check_engine
from stratagem.runs.folder import RunFolder
from stratagem.runs.memory import estimate_held_bytes
from stratagem.runs.origin import find_origin
from stratagem.runs.preflight import explain_missing_scorer, warn_of_starter
from stratagem.runs.settings import ModelSettings, read_settings
from stratagem.runs.sources import Sources, check_images
from stratagem.stages import evaluation
from stratagem.stages.base import IN_MEMORY, LoadedModel
from stratagem.strategies import STRATEGIES, Attempt, Outcome, Tools
from stratagem.strategies.clusters import distinct
from stratagem.strategies.solution import describe
from stratagem.trainer.scorer import load_heads
from stratagem.verifiers import Grader

logger = logging.getLogger(__name__)

_ANSWER_FORM = ("verifier", "answer_type", "answer_pattern")


class _Settings(ModelSettings, EvalConfig, VerifierOptions, ToolOptions):
    pass


class Solver:
    """Solves and evaluates with a hub id, model or run folder, endpoint, or loaded model.

    Weights are loaded on first use. A loaded model is used where it lies, as it is at each call.
    `overrides` takes `seed`, an evaluation stage's keys, and a recipe's `prompt.` and `engine.`.
    """

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any = None,
        library: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self._overrides = dict(overrides or {})
        self._settings = read_settings(_Settings, {}, self._overrides)
        check_engine(self._settings.engine)
        self._origin = find_origin(model, tokenizer)
        file = library or self._origin.library
        self._library = load_library(Path(file)) if file else None
        self._named_library, self._warned = bool(library), False
        stated = self._settings.model_fields_set & set(VerifierOptions.model_fields)
        self._stated = {key: getattr(self._settings, key) for key in stated}
        self._grader = Grader()
        weakref.finalize(self, self._grader.close)

    def solve(
        self,
        question: str | Problem,
        *,
        strategy: str | None = None,
        budget: int | None = None,
        plan: str | None = None,
    ) -> dict[str, Any]:
        """Answer one question, by a strategy or by executing `plan`."""
        if plan is not None and strategy:
            raise StratagemError("A plan of your own needs no strategy. Give one of the two.")
        steps = None if plan is None else as_plan(parse(plan).plan)
        if steps == "":
            raise StratagemError("The plan is empty. Write one step on each line.")
        setting = self._setting(strategy if plan is None else "plan-vote", budget)
        attempt = self._attempt(self._problem(question), setting)
        with out_of_memory_explained():
            if steps is None:
                outcome = run_sync(STRATEGIES[setting.strategy].write(attempt))
                return describe(attempt, outcome, setting.strategy)
            done = run_sync(attempt.execute(Plan(steps)))
        return describe(attempt, Outcome([done], considered=[steps]), None)

    def plans(self, question: str | Problem, *, budget: int | None = None) -> list[str]:
        """The distinct plans among `budget` sampled ones, the commonest first."""
        attempt = self._attempt(self._problem(question), self._setting("plan-vote", budget))
        with out_of_memory_explained():
            plans = distinct(run_sync(attempt.plans()))
        return [each.plan.text for each in plans if each.plan.text]

    def evaluate(
        self,
        data: Any,
        *,
        strategy: str | Sequence[str] | None = None,
        budget: int | Sequence[int] | None = None,
        samples: int | None = None,
        limit: int | None = None,
        out: str | Path | None = None,
    ) -> list[dict[str, Any]]:
        """A result for each source, strategy and budget. With `out`, every sample is kept there
        and an interrupted call resumes."""
        if self._named_library and not self._settings.strategy:
            strategy = strategy or "templates"
        config = self._config(strategy=strategy, budget=budget, samples=samples, limit=limit)
        origin, prompt = self._origin, self._settings.prompt
        as_trained = {key: value for key, value in origin.answers.items() if key != "answer_type"}
        tools = {
            key: getattr(config, key)
            for key in config.model_fields_set & {*ToolOptions.model_fields}
        }
        reader = Sources(
            self._prompter, self._grader, config.seed, self._stated | tools, as_trained
        )
        own_prompt = origin.own_task and "instruction" not in prompt.model_fields_set
        audits = reader.for_evaluation(data, own_prompt)
        sources = {name: found.kept for name, found in audits.items()}
        if folder := Path(out) if out else None:
            _check_is_no_stage(folder)
        with ranks.joined(config.engine.torch_device()), ExitStack() as stack:
            stack.enter_context(out_of_memory_explained())
            if folder:
                ranks.on_rank_zero(lambda: stack.enter_context(locked(folder)))
            results = evaluation.evaluate(
                self._model,
                sources,
                config,
                self._tools,
                config.seed,
                folder,
                origin.seen,
                is_shared=True,
            )
        return [without_scores(result) for result in results]

    @cached_property
    def _prompter(self) -> Prompter:
        format = self._origin.prompt_with(self._settings.prompt)
        return self._origin.prompter(format, self._settings.engine)

    @cached_property
    def _models(self) -> Models:
        settings, origin, held = self._settings, self._origin, 0.0
        if not origin.endpoint and origin.model is None:
            helpers = (settings.judge, settings.merger, settings.miner)
            held = estimate_held_bytes(
                origin.weights, settings.engine, helpers, bool(origin.scorer)
            )
        return Models(origin, self._prompter, settings.engine, settings.seed, held)

    @cached_property
    def _model(self) -> LoadedModel:
        return self._models.load()

    @cached_property
    def _tools(self) -> Tools:
        settings = self._settings
        encoder = Encoder(settings.encoder, str(settings.engine.torch_device()))
        given = encoder, self._grader, self._library, self._origin.scorer
        return evaluation.load_strategy_tools(self._model, self._models, settings, *given)

    @cached_property
    def _scores_plans(self) -> bool:
        return self._origin.scorer is not None and "plan" in load_heads(self._origin.scorer)

    def _config(self, **named: Any) -> _Settings:
        config = read_settings(_Settings, named, self._overrides)
        if config.needs_library and not (self._library or self._warned):
            warn_of_starter()
            self._warned = True
        if config.needs_scorer and not self._origin.scorer:
            raise explain_missing_scorer("This strategy")
        return config

    def _setting(self, strategy: str | None, budget: int | None, **named: Any) -> Setting:
        """The setting for one question. The default strategy is what the model was trained for."""
        if not (strategy or self._settings.strategy):
            planned = "plan-score" if self._scores_plans else "plan-vote"
            guided = self._library and (self._named_library or self._origin.guided)
            unguided = planned if knows_plans(self._prompter) else "greedy"
            strategy = "templates" if guided else unguided
        first, *others = self._config(strategy=strategy, budget=budget, **named).settings()
        if first.config.growth:
            raise StratagemError(
                "A library grows over the problems of `eval`. Leave out growth here."
            )
        if others:
            raise StratagemError("A question takes one strategy and one budget. Name one of each.")
        return first

    def _problem(self, question: str | Problem) -> Problem:
        problem = question if isinstance(question, Problem) else Problem(id="", question=question)
        if not isinstance(problem.question, str) or not (
            problem.question.strip() or problem.images
        ):
            raise StratagemError(
                "The question is empty, or is not text. Give the problem in words."
            )
        check_images([problem], self._prompter)
        [problem] = [problem] if problem.tools else with_tools([problem], self._settings)
        if self._prompter.too_long([problem])[0]:
            raise StratagemError(
                "The question leaves no room in the model's context of "
                f"{self._prompter.context_length} tokens. Shorten it."
            )
        style = problem.answer_style or answer_style(problem.question, problem.system)
        form = self._answer_form
        if not (problem.verifier or problem.answer_type or problem.answer_pattern):
            problem = replace(problem, **{key: getattr(form, key) for key in _ANSWER_FORM})
        return replace(problem, answer_style=style)

    @cached_property
    def _answer_form(self) -> Problem:
        """How answers are extracted and compared: as stated, or else as in training."""
        options: dict[str, Any] = self._stated or dict(self._origin.answers)
        if options.get("verifier") == IN_MEMORY:
            logger.warning(
                "The model was trained with a verifier that is not loaded here, so answers vote as "
                "they are written. To use its extract and equivalent, set verifier=module:name."
            )
            options["verifier"] = lambda problem, response: False
        blank = Problem(id="", question="")
        return with_verifier([blank], parse_config(VerifierOptions, options, "Options"))[0]

    def _attempt(
        self,
        problem: Problem,
        setting: Setting,
        tools: Tools | None = None,
        seed: int | None = None,
    ) -> Attempt:
        """Start an attempt, seeded like an evaluation's first sample."""
        self._model.activate()
        seed = derive_seed(self._settings.seed if seed is None else seed, problem.blind().key, 0)
        return Attempt(problem, tools or self._tools, setting.config, setting.budget, seed)


def evaluate(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    strategy: str | Sequence[str] | None = None,
    budget: int | Sequence[int] | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    limit: int | None = None,
    library: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """`Solver(model).evaluate(data)` in one call."""
    overrides = with_cap(overrides, max_tokens)
    solver = Solver(model, tokenizer=tokenizer, library=library, overrides=overrides)
    return solver.evaluate(
        data, strategy=strategy, budget=budget, samples=samples, limit=limit, out=out
    )


def _check_is_no_stage(folder: Path) -> None:
    run = RunFolder(real_path(folder).parent)
    if run.exists and real_path(folder).name in run.summary()["recipe"]["stages"]:
        raise StratagemError(
            f"{folder} is a stage of the run in {run.path}, and holds that run's results. Choose "
            "another folder."
        )


def with_cap(overrides: Mapping[str, Any] | None, max_tokens: int | None) -> dict[str, Any]:
    return {
        **(overrides or {}),
        **({} if max_tokens is None else {"prompt.max_tokens": max_tokens}),
    }
