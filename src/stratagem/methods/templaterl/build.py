"""From seed problems to a library: search them all at once, then merge the best traces."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.formats import settings_key
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import Meter, Sampler
from stratagem.core.seeds import derive_seed
from stratagem.core.worklog import Worklog
from stratagem.methods.kinds import shorten_question
from stratagem.methods.templaterl.actions import allowed_next
from stratagem.methods.templaterl.library import (
    MOST_QUESTIONS,
    Library,
    SearchRecord,
    SolvedExample,
    Template,
)
from stratagem.methods.templaterl.mcts import MCTS
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.replay import replaying
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from stratagem.verifiers.custom import verification, verified_alike

logger = logging.getLogger(__name__)

_SEARCHES_AT_ONCE = 128


class LibraryBuilder:
    def __init__(
        self, sampler: Sampler, prompter: Prompter, grader: Grader, config: SearchConfig, seed: int
    ) -> None:
        self.writer = Writer(sampler, prompter, config.temperature, config.top_p)
        self.grader, self.config, self.seed = grader, config, seed

    async def build(
        self, problems: Sequence[Problem], model: str, journal: Path, conditions: object
    ) -> Library:
        return aggregate(await self.search(problems, journal, conditions), self.config, model)

    async def search(
        self, problems: Sequence[Problem], journal: Path, conditions: object
    ) -> list[dict[str, Any]]:
        """A record for each problem. They are stored in `journal`, and reused if settings match."""
        config = self.config
        openings = min(config.children, len(allowed_next(config.actions, ())))
        if config.iterations <= openings:
            logger.warning(
                "With %d iterations and %d first actions to visit, UCT decides nothing. Raise "
                "iterations, or lower children.",
                *(config.iterations, openings),
            )
        settings = settings_key(conditions, config.model_dump(exclude={"seeds", "examples"}))
        log = Worklog(journal, bulky=["tree"])
        records = {each["key"]: each for each in log.stored() if each["settings"] == settings}
        remaining = [
            problem
            for problem in problems
            if not (problem.key in records and verified_alike(records[problem.key], problem))
        ]

        async def search(problem: Problem) -> None:
            with replaying(self.writer.sampler, journal, settings, problem.key) as sampler:
                record = await self._search(problem, sampler)
                log.add({"settings": settings, **verification(problem), **record})

        for record in await log.complete("search", remaining, search, _SEARCHES_AT_ONCE):
            records[record["key"]] = record
        return [records[problem.key] for problem in problems]

    async def _search(self, problem: Problem, sampler: Sampler) -> dict[str, Any]:
        meter, complexity = Meter(sampler), PCCEstimator(self.config.pcc)
        writer = replace(self.writer, sampler=meter)
        seed = derive_seed(self.seed, problem.key)
        search = MCTS(problem, writer, self.grader, self.config, seed)
        trace = None
        if best := await search.run():
            trace = {
                "actions": best.actions,
                "response": best.trajectory.response,
                "answer": best.answer,
                "reward": best.reward,
                "pcc": await complexity.of(problem, writer),
                "unparsed_pcc": bool(complexity.unparsed),
                "subquestions": await complexity.of(problem, writer, "subquestions"),
            }
        return {
            "problem": problem.id,
            "key": problem.key,
            "question": problem.question,
            "gold": problem.answer,
            "sampled_tokens": meter.tokens,
            "trace": trace,
            "reward": "verifier" if search.verifies else "agreement",
            "tree": search.root.record(),
        }


def aggregate(records: Sequence[dict[str, Any]], config: SearchConfig, model: str) -> Library:
    """Merge traces with the same actions into one template (TemplateRL, Eq. 7)."""
    by_actions = defaultdict(list)
    for record in records:
        if trace := record["trace"]:
            by_actions[tuple(trace["actions"])].append({**trace, "question": record["question"]})
    traces = [trace for group in by_actions.values() for trace in group]
    if not traces:
        raise StratagemError(
            f"The search solved none of the {len(records)} seed problems, so there are no "
            "templates. Use easier problems or a stronger model, or raise seeds, iterations or "
            "prompt.max_tokens."
        )
    unparsed = sum(trace["unparsed_pcc"] for trace in traces)
    if unparsed:
        logger.warning(
            "The model gave no count of conditions for %d of %d problems, so the lexical count "
            'stands in for those. For a small model, set pcc = "lexical".',
            *(unparsed, len(traces)),
        )
    templates = [_merge(actions, group) for actions, group in by_actions.items()]
    return Library(
        pcc=config.pcc,
        search=SearchRecord(
            model=model,
            seeds=len(records),
            solved=len(traces),
            unparsed_pcc=unparsed,
            sampled_tokens=sum(record["sampled_tokens"] for record in records),
        ),
        actions=config.actions,
        templates=tuple(sorted(templates, key=lambda t: (-t.support, len(t.actions), t.name))),
    )


def _merge(actions: tuple[str, ...], traces: list[dict[str, Any]]) -> Template:
    surest = max(traces, key=lambda trace: trace["reward"])
    return Template(
        actions=actions,
        pcc=round(fmean(trace["pcc"] for trace in traces), 3),
        subquestions=round(fmean(trace["subquestions"] for trace in traces), 3),
        origin="search",
        support=len(traces),
        questions=tuple(shorten_question(trace["question"]) for trace in traces[:MOST_QUESTIONS]),
        reward=round(fmean(trace["reward"] for trace in traces), 3),
        example=SolvedExample(**{key: surest[key] for key in SolvedExample.model_fields}),
    )
