"""Whether plans steer: accuracy when an execution is given the wrong one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import Sample
from stratagem.evaluation.statistics import paired_test
from stratagem.methods.e2c.planner import Plan
from stratagem.methods.e2c.steps import normalize_title, numbered, parse_steps
from stratagem.methods.rollouts import roll_out
from stratagem.strategies import Attempt, StrategyConfig, Tools
from stratagem.verifiers.custom import verification

_PAIRS = """add:subtract adding:subtracting plus:minus sum:difference multiply:divide
    multiplying:dividing product:quotient double:halve increase:decrease largest:smallest
    maximum:minimum highest:lowest most:least include:exclude select:eliminate"""
_OPPOSITES = {
    word: other
    for first, second in (pair.split(":") for pair in _PAIRS.split())
    for word, other in ((first, second), (second, first))
}
_WORD = re.compile(rf"\b(?:{'|'.join(_OPPOSITES)})\b", re.IGNORECASE)


def corrupt_plan(plan: str) -> str:
    """Corrupt a plan by replacing each operation with its opposite. A plan that names none loses
    its last step, and the others are reversed."""

    def opposite(found: re.Match[str]) -> str:
        word = _OPPOSITES[found[0].lower()]
        return word.capitalize() if found[0][0].isupper() else word

    changed = _WORD.sub(opposite, plan)
    return changed if changed != plan else numbered(reversed(parse_steps(plan)[:-1]))


def swap_plans(plans: Sequence[str], seed: int) -> list[str]:
    """For each plan, another problem's that reads differently, if there is one."""
    random, forms = Random(seed), [normalize_title(plan) for plan in plans]
    if len(set(forms)) < 2:
        return list(plans)
    found = []
    for own in forms:
        while forms[other := random.randrange(len(plans))] == own:
            pass
        found.append(plans[other])
    return found


@dataclass(frozen=True, slots=True)
class Steering:
    tools: Tools
    config: StrategyConfig
    seed: int
    folder: EvaluationFolder | None
    at_once: int

    async def measure(
        self, problems: Sequence[Problem], samples: Mapping[tuple[str, int], Sample]
    ) -> dict[str, Any]:
        """Accuracy under own, swapped and corrupted plans. All are executed afresh, to be fair."""
        planned = [(p, samples[p.key, 0]["plan"]) for p in problems]
        problems = [problem for problem, plan in planned if plan and plan["text"]]
        own = [plan["text"] for _, plan in planned if plan and plan["text"]]
        if not own:
            return {"problems": 0}
        variants = {
            "own": own,
            "swapped": swap_plans(own, derive_seed(self.seed, "swap")),
            "corrupted": [corrupt_plan(plan) for plan in own],
        }
        right = await self._execute(problems, list(zip(*variants.values(), strict=True)))
        scores = {
            name: [right[self._key(*pair)] for pair in zip(problems, plans, strict=True)]
            for name, plans in variants.items()
        }
        found: dict[str, Any] = {"problems": len(own), "own": {"accuracy": fmean(scores["own"])}}
        for name in ("swapped", "corrupted"):
            losses = [a - b for a, b in zip(scores["own"], scores[name], strict=True)]
            ci95, p_value = paired_test(losses)
            loss = {"loss": fmean(losses), "ci95": list(ci95), "p_value": p_value}
            found[name] = {"accuracy": fmean(scores[name]), **loss}
        return found

    async def _execute(
        self, problems: Sequence[Problem], plans: Sequence[Sequence[str]]
    ) -> dict[str, bool]:
        log = Worklog(self.folder.steering if self.folder else None, bulky=["response"])
        right = {record["key"]: record["correct"] for record in log.stored()}
        missing = [
            (problem, texts)
            for problem, each in zip(problems, plans, strict=True)
            if (texts := [t for t in dict.fromkeys(each) if self._key(problem, t) not in right])
        ]

        async def execute(problem: Problem, text: str) -> None:
            seed = derive_seed(self.seed, problem.blind().key, "steering")
            writing = Attempt(problem, self.tools, self.config, 1, seed).execute(Plan(text))
            done = await roll_out(problem, writing, self.tools.grader)
            written = {"plan": text, "response": done.trajectory.response, "correct": done.correct}
            log.add({"key": self._key(problem, text), "problem": problem.id, **written})

        async def execute_all(item: tuple[Problem, list[str]]) -> None:
            await all_of(execute(item[0], text) for text in item[1])

        at_once = max(self.at_once // 3, 1)
        added = await log.complete("steering", missing, execute_all, at_once, -(-at_once // 8))
        return right | {record["key"]: record["correct"] for record in added}

    def _key(self, problem: Problem, plan: str) -> str:
        return fingerprint(
            problem.key,
            plan,
            self.config.execution_temperature,
            self.config.top_p,
            *verification(problem).values(),
        )
