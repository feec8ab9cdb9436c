"""Builds a library whose templates beat the unguided model on problems that search did not see."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from stratagem.core.errors import StratagemError
from stratagem.core.formats import settings_key
from stratagem.core.problem import Problem
from stratagem.core.sampler import Meter, Sampler
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.kind_mcts import KindMCTS, KindSearchConfig
from stratagem.methods.templaterl.library import (
    ANY_KIND,
    MOST_QUESTIONS,
    Gain,
    Library,
    SearchRecord,
    SolvedExample,
    Template,
)
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.replay import replaying
from stratagem.methods.templaterl.retrieval import shorten_question
from stratagem.methods.templaterl.runner import Actions, TemplateRunner
from stratagem.methods.templaterl.search import CommonestTraces, Search
from stratagem.methods.writer import Writer
from stratagem.verifiers.custom import verification

logger = logging.getLogger(__name__)

CANDIDATES = 2
"""How many of a kind's best templates are validated, until one passes."""
# The sign test cannot pass on fewer.
_FEWEST_HELD_OUT = 5
_KINDS_AT_ONCE = 32
_LEVEL = 0.05

Record = dict[str, Any]


class Kind(NamedTuple):
    name: str
    searched: list[Problem]
    held_out: list[Problem]


def split_kinds(problems: Sequence[Problem], validation: int) -> list[Kind]:
    """Group seeds by kind, and hold out `validation` of each, or two thirds of a small kind."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind or ANY_KIND].append(problem)
    kinds = []
    for name, own in sorted(by_kind.items()):
        held = min(validation, len(own) * 2 // 3)
        kinds.append(Kind(name, own[held:], own[:held]))
    few = [kind.name for kind in kinds if len(kind.held_out) < _FEWEST_HELD_OUT]
    if len(few) == len(kinds):
        raise StratagemError(
            f"No kind of problem has the {_FEWEST_HELD_OUT} held-out seeds that validation needs. "
            "Raise seeds and validation, or add ::kind=none to the source to join its kinds."
        )
    if few:
        logger.warning(
            "Too few seeds to validate on, so these kinds get no template: %.200s. Raise seeds.",
            ", ".join(few),
        )
    return [kind for kind in kinds if kind.name not in few]


def beats(guided: Sequence[Rollout], unguided: Sequence[Rollout]) -> bool:
    """The one-sided sign test at 5%, over the problems that only one of the two got right."""
    from scipy.stats import binomtest

    changes = [a.correct - b.correct for a, b in zip(guided, unguided, strict=True)]
    won, changed = changes.count(1), len(changes) - changes.count(0)
    return bool(won and binomtest(won, changed, alternative="greater").pvalue < _LEVEL)


class ValidatedBuilder:
    def __init__(self, builder: LibraryBuilder) -> None:
        self.builder, self.config = builder, builder.config

    async def build(
        self, problems: Sequence[Problem], model: str, journal: Path, conditions: object
    ) -> Library:
        """Each kind's work is stored in `journal`, and reused for equal problems and settings."""
        kinds, trees = split_kinds(problems, self.config.validation), dict[str, Record]()
        if self.config.tree == "problem":
            searched = [problem for kind in kinds for problem in kind.searched]
            trees = {r["key"]: r for r in await self.builder.search(searched, journal, conditions)}
        settings = settings_key(conditions, self.config.model_dump(exclude={"seeds"}))
        log = Worklog(journal, bulky=["tree", "paths", "rollouts"])
        records = {each["key"]: each for each in log.stored() if each["settings"] == settings}

        async def work(kind: Kind) -> None:
            with replaying(self.builder.writer.sampler, journal, settings, _key(kind)) as sampler:
                record = await self._search(kind, trees, sampler)
                log.add({"settings": settings, "key": _key(kind), **record})

        remaining = [kind for kind in kinds if _key(kind) not in records]
        for record in await log.complete("search", remaining, work, _KINDS_AT_ONCE):
            records[record["key"]] = record
        spent = sum(tree["sampled_tokens"] for tree in trees.values())
        return self._merge([records[_key(kind)] for kind in kinds], model, spent)

    async def _search(self, kind: Kind, trees: dict[str, Record], sampler: Sampler) -> Record:
        """Search one kind, and validate its best templates until one passes."""
        config, meter = self.config, Meter(sampler)
        writer = replace(self.builder.writer, sampler=meter)
        seed = derive_seed(self.builder.seed, kind.name)
        runner = TemplateRunner(writer, self.builder.grader, config.actions, seed)
        search: Search = (
            KindMCTS(kind.searched, runner, KindSearchConfig.of(config))
            if config.tree == "kind"
            else CommonestTraces([trees[problem.key] for problem in kind.searched])
        )
        found, pcc = await search.run(), PCCEstimator(config.pcc)
        unguided = await runner.run_all(kind.held_out, ())
        rollouts, gains, templates = [*found.rollouts, *unguided], {}, []
        for actions in found.candidates[:CANDIDATES]:
            rollouts += (guided := await runner.run_all(kind.held_out, actions))
            gains[">".join(actions)] = _gain(guided, unguided).model_dump()
            if beats(guided, unguided):
                templates.append(await _make_template(kind, actions, guided, unguided, pcc, writer))
                break
        return {
            "kind": kind.name,
            "question": f"Problems of the kind '{kind.name}'",
            "seeds": found.seeds,
            "solved": found.solved,
            "unparsed_pcc": pcc.unparsed,
            "sampled_tokens": meter.tokens,
            "candidates": gains,
            "templates": [template.model_dump(mode="json") for template in templates],
            "trace": {"actions": templates[0].actions} if templates else None,
            "tree": found.tree,
            "rollouts": [each.record() for each in rollouts if each.correct],
        }

    def _merge(self, records: Sequence[Record], model: str, spent: int) -> Library:
        templates: dict[str, Template] = {}
        for record in records:
            for template in map(Template.model_validate, record["templates"]):
                known = templates.get(template.name)
                templates[template.name] = known.joined(template) if known else template
            if not record["templates"]:
                _say_why_unguided(record)
        counts = ("seeds", "solved", "unparsed_pcc", "sampled_tokens")
        totals = {key: sum(record[key] for record in records) for key in counts}
        totals["sampled_tokens"] += spent
        return Library(
            pcc=self.config.pcc,
            search=SearchRecord(model=model, **totals),
            actions=self.config.actions,
            templates=tuple(templates.values()),
        )


async def _make_template(
    kind: Kind,
    actions: Actions,
    guided: Sequence[Rollout],
    unguided: Sequence[Rollout],
    pcc: PCCEstimator,
    writer: Writer,
) -> Template:
    right = [each for each in guided if each.correct]
    problems = [each.problem for each in right]
    conditions = await all_of(pcc.of(problem, writer) for problem in problems)
    parts = await all_of(pcc.of(problem, writer, "subquestions") for problem in problems)
    return Template(
        actions=actions,
        pcc=round(fmean(conditions), 3),
        subquestions=round(fmean(parts), 3),
        origin="search",
        support=len(right),
        questions=tuple(shorten_question(each.question) for each in problems[:MOST_QUESTIONS]),
        example=SolvedExample(
            question=problems[0].question,
            response=right[0].trajectory.response,
            answer=right[0].verdict.extracted or "",
        ),
        gains={kind.name: _gain(guided, unguided)},
    )


def _gain(guided: Sequence[Rollout], unguided: Sequence[Rollout]) -> Gain:
    shares = [round(fmean(each.correct for each in run), 3) for run in (guided, unguided)]
    return Gain(problems=len(guided), guided=shares[0], unguided=shares[1])


def _key(kind: Kind) -> str:
    problems = [(p.key, verification(p)) for p in (*kind.held_out, *kind.searched)]
    return fingerprint(kind.name, problems)


def _say_why_unguided(record: Record) -> None:
    gains = list(map(Gain.model_validate, record["candidates"].values()))
    reason = "no template gave a right answer"
    if best := max(gains, key=lambda gain: gain.size, default=None):
        reason = (
            f"the best template had {best.guided:.0%} against {best.unguided:.0%} unguided, which "
            f"is no clear gain on {best.problems} problems"
        )
    logger.warning("Problems of the kind '%s' get no template: %s.", record["kind"], reason)
