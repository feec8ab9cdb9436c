"""Running strategies on problems, and grading what they answer."""

import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import product
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.formats import settings_key
from stratagem.core.images import keep_previews
from stratagem.core.problem import Problem
from stratagem.core.sampler import Memo
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.evaluation.config import EvalConfig, Setting
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.overlap import seen_key
from stratagem.evaluation.regrading import regrade_samples
from stratagem.evaluation.replies import Watched
from stratagem.evaluation.results import Sample, mark_pareto_front, summarize
from stratagem.evaluation.sample import solve_problem
from stratagem.evaluation.steering import Steering
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_file import as_text
from stratagem.methods.templaterl.library_updater import LibraryUpdater
from stratagem.strategies import STRATEGIES, Tools
from stratagem.verifiers.custom import verified_alike

logger = logging.getLogger(__name__)

_FALLBACKS = {
    "judge": "a judge's verdict could not be read",
    "merge": "the merger wrote no plan",
    "revision": "a revision held no plan",
    "empty_plan": "a plan was empty",
    "no_active_tree": "no tree stayed active",
    "mining": "the miner named no action",
    "count": "the model gave no count of conditions",
}


class Evaluator:
    def __init__(
        self, tools: Tools, seed: int, folder: EvaluationFolder | None = None, at_once: int = 1024
    ) -> None:
        """`at_once` is the number of concurrent requests to aim for."""
        self.tools, self.seed, self.folder, self.at_once = tools, seed, folder, at_once
        self.log = Worklog(folder.samples if folder else None, bulky=["trajectories", "considered"])

    async def evaluate(
        self,
        sources: Mapping[str, Sequence[Problem]],
        config: EvalConfig,
        label: str = "eval",
        seen: Set[str] = frozenset(),
    ) -> list[dict[str, Any]]:
        """A result for each source and setting. Responses that the folder holds are reused. `seen`
        has the `seen_key` of the problems that the model has learned from."""
        settings = {self._fingerprint(each, config): each for each in config.settings()}
        known: dict[str, dict[tuple[str, int], Sample]] = {name: {} for name in settings}

        def note(samples: Sequence[Sample]) -> None:
            for sample in samples:
                known.get(sample["setting"], {})[sample["key"], sample["number"]] = sample

        by_key = {problem.key: problem for problems in sources.values() for problem in problems}
        if (folder := self.folder) and self.log.stored():
            prompter, grader = self.tools.writer.prompter, self.tools.grader
            stored = ranks.on_rank_zero(
                lambda: regrade_samples(folder.samples, by_key, prompter, grader)
            )
            note([each for each in stored if self._was_posed_alike(each, by_key[each["key"]])])
        results: list[dict[str, Any]] = []
        for data, problems in sources.items():
            problems = problems[: config.limit]
            growth = {}
            if config.growth:
                [name] = settings
                library = await self._grow(data, problems, name, known[name], config, label)
                growth = self._keep(library)
            else:
                note(await self._sample(data, problems, settings, known, config, label))
            found = [
                {"data": data, **setting.described(), **self._conditions(setting), **growth}
                | _describe_problems(problems, seen)
                | summarize(problems, known[name], setting.samples, self.tools.grader)
                for name, setting in settings.items()
            ]
            if config.steering:
                steering = Steering(self.tools, config, self.seed, self.folder, self.at_once)
                for result, name in zip(found, settings, strict=True):
                    if "adherence" in result:
                        result["steering"] = await steering.measure(problems, known[name])
                if not any("steering" in result for result in found):
                    logger.warning("No response held a plan, so steering was not measured.")
            results += mark_pareto_front(found)
        for result in results:
            _warn_of_fallbacks(result)
        if self.folder:
            self.folder.write(results)
        return results

    async def _sample(
        self,
        data: str,
        problems: Sequence[Problem],
        settings: Mapping[str, Setting],
        known: Mapping[str, Mapping[tuple[str, int], Sample]],
        config: EvalConfig,
        label: str,
    ) -> list[dict[str, Any]]:
        """Take the missing samples. Settings share generations, but each counts their tokens."""
        missing = []
        for problem, number in product(problems, range(max(s.samples for s in settings.values()))):
            key = problem.key, number
            if names := [
                n for n, s in settings.items() if number < s.samples and key not in known[n]
            ]:
                missing.append((problem, number, names))

        async def meet(item: tuple[Problem, int, list[str]]) -> None:
            problem, number, names = item
            tools = self.tools.through(Memo)

            async def attempt(name: str) -> None:
                sample = await self._attempt(problem, number, settings[name], tools, config)
                self.log.add({"data": data, "setting": name, **sample})

            await all_of(map(attempt, names))

        width = max(setting.budget for setting in settings.values())
        at_once = max(self.at_once // width, 1)
        return await self.log.complete(label, missing, meet, at_once, -(-at_once // 8))

    async def _grow(
        self,
        data: str,
        problems: Sequence[Problem],
        name: str,
        known: dict[tuple[str, int], Sample],
        config: EvalConfig,
        label: str,
    ) -> Library:
        """Evaluate problems in order, updating the library as they go. A stored sample is reused
        only if it was made with the same library."""
        if problems[0].episode:
            raise StratagemError(
                f"A library cannot grow on the episodes of {data}. Leave out growth."
            )
        [setting] = config.settings()
        updater = LibraryUpdater(self.tools.library, config)

        async def meet(problem: Problem) -> None:
            met, sample = fingerprint(updater.library.guidance()), known.get((problem.key, 0))
            if not sample or sample["library"] != met:
                tools = replace(self.tools, library=updater.library).through(Memo)
                sample = await self._attempt(problem, 0, setting, tools, config, updater)
                self.log.add({"data": data, "setting": name, "library": met, **sample})
            updater.learn(sample["observations"], "test")

        for sample in await self.log.complete(label, problems, meet, 1, in_order=True):
            known[sample["key"], 0] = sample
        return ranks.on_rank_zero(lambda: updater.library)

    async def _attempt(
        self,
        problem: Problem,
        number: int,
        setting: Setting,
        tools: Tools,
        config: EvalConfig,
        updater: LibraryUpdater | None = None,
    ) -> dict[str, Any]:
        seed = derive_seed(self.seed, problem.blind().key, number)
        notes: dict[str, Any] = {}
        tools = tools.through(lambda sampler: Watched(sampler, notes))
        found = await solve_problem(problem, setting, tools, seed, config.judge_adherence, updater)
        return {
            "strategy": setting.strategy,
            "budget": setting.budget,
            "problem": problem.id,
            "key": problem.key,
            "number": number,
            "question": problem.statement(),
            "gold": problem.answer,
            "posed": self._posed(problem),
            **(keep_previews(problem.images, self.folder.path) if self.folder else {}),
            **notes,
            **found,
        }

    def _posed(self, problem: Problem) -> str:
        """A hash of how a problem is put to the model, which depends on its verifier too."""
        prompter = self.tools.writer.prompter
        tools = problem.tools.schemas if problem.tools else ()
        return fingerprint(prompter.messages(problem), prompter.cue(problem), *tools)

    def _was_posed_alike(self, sample: Sample, problem: Problem) -> bool:
        if "posed" in sample:
            return bool(sample["posed"] == self._posed(problem))
        return verified_alike(sample, problem)

    def _keep(self, library: Library) -> dict[str, Any]:
        sizes = [len(each.templates) for each in (self.tools.library, library)]
        if not self.folder:
            return {"library_size": sizes}
        return {"library_size": sizes, "library": self.folder.keep(as_text(library))}

    def _conditions(self, setting: Setting) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "guided": STRATEGIES[setting.strategy].needs_library,
            "max_tokens": self.tools.writer.prompter.format.max_tokens,
        }

    def _fingerprint(self, setting: Setting, config: EvalConfig) -> str:
        """The key of a setting's stored samples. It covers library and scorer, not their number."""
        library = self.tools.library if STRATEGIES[setting.strategy].needs_library else None
        rater = (config.judge, config.judge_tokens) if config.judge_adherence else None
        described = setting._replace(samples=0).described()
        if setting.needs_scorer and self.tools.scorer:
            described["scorer"] = self.tools.scorer.fingerprint
        return settings_key(described, rater, library and library.guidance())


def _describe_problems(problems: Sequence[Problem], seen: Set[str]) -> dict[str, Any]:
    """The user's verifier, and how many of the problems were trained on, where there are any."""
    names = {name for problem in problems if (name := getattr(problem.verifier, "name", None))}
    overlap = sum(seen_key(problem) in seen for problem in problems) if seen else 0
    found = {"verifier": ", ".join(sorted(names)), "trained_on": overlap}
    return {key: value for key, value in found.items() if value}


def _warn_of_fallbacks(result: Mapping[str, Any]) -> None:
    for name, count in result["fallbacks"].items():
        logger.warning(
            "%s x%d on %s: %s, %d times in %d attempts.",
            *(result["strategy"], result["budget"], result["data"], _FALLBACKS[name], count),
            result["problems"] * result["samples"],
        )
