"""Running strategies on problems, and grading what they answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.progress import progress
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import Meter, Sampler
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import for_each
from stratagem.core.trajectory import Trajectory
from stratagem.evaluation.config import EvalConfig, Setting
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import Sample, summarize
from stratagem.grading import Grader
from stratagem.methods.templates.complexity import Complexity
from stratagem.methods.templates.library import Library
from stratagem.methods.writer import Writer, declared_answer
from stratagem.strategies import STRATEGIES, Attempt

_ROLLOUTS_AT_ONCE = 1024
_ROLLOUTS_IN_A_BATCH = 128


@dataclass(frozen=True, slots=True)
class Evaluator:
    sampler: Sampler
    prompter: Prompter
    grader: Grader
    library: Library | None
    seed: int
    folder: EvaluationFolder | None = None

    async def evaluate(
        self, sources: Mapping[str, Sequence[Problem]], config: EvalConfig, label: str = "eval"
    ) -> list[dict[str, Any]]:
        """A result for each source and setting. Samples that the folder holds are reused."""
        known: dict[str, dict[tuple[str, int], Sample]] = {}
        for sample in self.folder or ():
            known.setdefault(sample["setting"], {})[sample["key"], sample["number"]] = _brief(
                sample
            )
        results = []
        for (name, problems), setting in product(sources.items(), config.settings()):
            problems = problems[: config.limit]
            samples = known.setdefault(self._fingerprint(setting), {})
            await self._sample(name, problems, setting, samples, label)
            guided = STRATEGIES[setting.strategy].needs_library
            results.append(
                {"data": name, **setting._asdict(), "seed": self.seed, "guided": guided}
                | {"max_tokens": self.prompter.format.max_tokens}
                | summarize(problems, samples, setting, self.grader)
            )
        if self.folder:
            self.folder.write(results)
        return results

    async def _sample(
        self,
        data: str,
        problems: Sequence[Problem],
        setting: Setting,
        samples: dict[tuple[str, int], Sample],
        label: str,
    ) -> None:
        wanted = list(product(problems, range(setting.samples)))
        missing = [(p, number) for p, number in wanted if (p.key, number) not in samples]
        common = {"data": data, "strategy": setting.strategy, "budget": setting.budget}
        common["setting"] = self._fingerprint(setting)
        complexity = Complexity(self.library.pcc) if self.library else None
        together = _ROLLOUTS_IN_A_BATCH // (setting.budget + 1)

        with progress(label, len(wanted), len(wanted) - len(missing), together) as advance:

            async def attempt(item: tuple[Problem, int]) -> None:
                sample = common | await self._attempt(*item, setting, complexity)
                if self.folder:
                    self.folder.add(sample)
                samples[item[0].key, item[1]] = _brief(sample)
                advance()

            await for_each(missing, attempt, max(_ROLLOUTS_AT_ONCE // setting.budget, 1))

    async def _attempt(
        self, problem: Problem, number: int, setting: Setting, complexity: Complexity | None
    ) -> dict[str, Any]:
        meter = Meter(self.sampler)
        blind = replace(problem, answer=None, solution=None, scorer=None, columns={})
        trajectories = await STRATEGIES[setting.strategy].write(
            Attempt(
                problem=blind,
                writer=Writer(meter, self.prompter, setting.temperature, setting.top_p),
                budget=setting.budget,
                seed=derive_seed(self.seed, blind.key, number),
                library=self.library,
                complexity=complexity,
            )
        )
        answers = [declared_answer(trajectory) for trajectory in trajectories]
        answer = answers[0]
        if len(answers) > 1:
            answer = self.grader.vote(answers, choices=problem.choices).answer
        return {
            "problem": problem.id,
            "key": problem.key,
            "number": number,
            "gold": problem.answer,
            "answer": answer,
            "status": self.grader.check(problem, answer).status,
            "tokens": meter.tokens,
            "prompt_tokens": sum(
                len(span.ids) for each in trajectories for span in each.spans if not span.sampled
            ),
            "endings": [_ending(trajectory) for trajectory in trajectories],
            "trajectories": [trajectory.record() for trajectory in trajectories],
        }

    def _fingerprint(self, setting: Setting) -> str:
        """More samples extend a setting, while an edited library makes a new one."""
        library = self.library if STRATEGIES[setting.strategy].needs_library else None
        return fingerprint(*setting._replace(samples=0), library and library.guidance())


def _ending(trajectory: Trajectory) -> str:
    """How the reasoning ended; the few tokens after a cue do not count."""
    steps = [span.finish for span in trajectory.spans if span.role == "step" and span.finish]
    return "length" if trajectory.truncated or not steps else steps[-1]


def _brief(sample: Sample) -> Sample:
    return {key: value for key, value in sample.items() if key != "trajectories"}
