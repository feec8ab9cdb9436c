"""Running strategies on problems, and grading what they answer."""

import logging
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.sampler import Memo
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Trajectory
from stratagem.core.worklog import Worklog
from stratagem.evaluation.adherence import plan_figures
from stratagem.evaluation.config import EvalConfig, Setting
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import Sample, mark_pareto_front, summarize
from stratagem.evaluation.steering import Steering
from stratagem.strategies import STRATEGIES, Attempt, Tools

logger = logging.getLogger(__name__)

_REASONING = ("step", "plan", "execution", "revision")
_FALLBACKS = {
    "judge": "a judge's verdict could not be read",
    "merge": "the merger wrote no plan",
    "revision": "a revision held no plan",
    "empty_plan": "a plan was empty",
    "no_active_tree": "no tree stayed active",
    "count": "the model gave no count of conditions",
}


class Evaluator:
    def __init__(
        self, tools: Tools, seed: int, folder: EvaluationFolder | None = None, at_once: int = 1024
    ) -> None:
        """`at_once` is how many requests are worth having under way."""
        self.tools, self.seed, self.folder, self.at_once = tools, seed, folder, at_once
        self.log = Worklog(folder.samples if folder else None, bulky=["trajectories", "considered"])

    async def evaluate(
        self, sources: Mapping[str, Sequence[Problem]], config: EvalConfig, label: str = "eval"
    ) -> list[dict[str, Any]]:
        """A result for each source and setting. Samples that the folder holds are reused."""
        settings = {self._fingerprint(each, config): each for each in config.settings()}
        known: dict[str, dict[tuple[str, int], Sample]] = {name: {} for name in settings}

        def note(samples: Sequence[Sample]) -> None:
            for sample in samples:
                known.get(sample["setting"], {})[sample["key"], sample["number"]] = sample

        note(self.log.stored())
        results = []
        for data, problems in sources.items():
            problems = problems[: config.limit]
            note(await self._sample(data, problems, settings, known, config, label))
            found = [
                {"data": data, **setting.described(), **self._conditions(setting)}
                | summarize(problems, known[name], setting, self.tools.grader)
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
        """All settings meet a problem together, and pay in full for the samples that they share."""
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
                setting = settings[name]
                named = {"data": data, "strategy": setting.strategy, "budget": setting.budget}
                sample = await self._attempt(problem, number, setting, tools, config)
                self.log.add({**named, "setting": name, **sample})

            await all_of(map(attempt, names))

        width = max(setting.budget for setting in settings.values())
        at_once = max(self.at_once // width, 1)
        return await self.log.complete(label, missing, meet, at_once, -(-at_once // 8))

    async def _attempt(
        self, problem: Problem, number: int, setting: Setting, tools: Tools, config: EvalConfig
    ) -> dict[str, Any]:
        strategy, seed = (
            STRATEGIES[setting.strategy],
            derive_seed(self.seed, problem.blind().key, number),
        )
        attempt = Attempt(problem, tools, setting.config, setting.budget, seed)
        outcome = await strategy.write(attempt)
        vote, chosen = attempt.decide(outcome)
        # Rating adherence is the evaluation's own cost, and not the strategy's.
        rater = Attempt(problem, tools, setting.config, 1, seed) if config.judge_adherence else None
        return {
            "problem": problem.id,
            "key": problem.key,
            "number": number,
            "question": problem.statement(),
            "gold": problem.answer,
            "answer": vote.answer,
            "status": tools.grader.check(problem, vote.answer).status,
            "tokens": dict(attempt.written),
            "prompt_tokens": dict(attempt.read),
            "fallbacks": dict(attempt.fallbacks),
            "plan": await plan_figures(chosen, strategy.uses_plans, rater),
            "endings": [_ending(trajectory) for trajectory in outcome.trajectories],
            "considered": list(outcome.considered),
            "chosen": list(outcome.trajectories).index(chosen),
            "trajectories": [trajectory.record() for trajectory in outcome.trajectories],
        }

    def _conditions(self, setting: Setting) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "guided": STRATEGIES[setting.strategy].needs_library,
            "max_tokens": self.tools.writer.prompter.format.max_tokens,
        }

    def _fingerprint(self, setting: Setting, config: EvalConfig) -> str:
        """More samples extend a setting, while an edited library makes a new one."""
        library = self.tools.library if STRATEGIES[setting.strategy].needs_library else None
        rater = (config.judge, config.judge_tokens) if config.judge_adherence else None
        described = setting._replace(samples=0).described()
        return fingerprint(described, rater, library and library.guidance())


def _ending(trajectory: Trajectory) -> str:
    """How the reasoning ended; the few tokens after a cue do not count."""
    steps = [span.finish for span in trajectory.spans if span.role in _REASONING and span.finish]
    return "length" if trajectory.truncated or not steps else steps[-1]


def _warn_of_fallbacks(result: Mapping[str, Any]) -> None:
    for name, count in result["fallbacks"].items():
        logger.warning(
            "%s x%d on %s: %s, %d times in %d attempts.",
            *(result["strategy"], result["budget"], result["data"], _FALLBACKS[name], count),
            result["problems"] * result["samples"],
        )
