"""Builds a library whose templates beat the unguided model on problems that search did not see."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from stratagem.methods.kinds import (
    ANY_KIND,
    find_examples,
    find_kinds,
    pick_typical,
    shorten_question,
    sort_into_kinds,
)
from stratagem.methods.rollouts import Rollout
from stratagem.methods.solutions import worked_solution
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.induction import Induced, Solution, induce_actions
from stratagem.methods.templaterl.kind_mcts import KindMCTS, KindSearchConfig
from stratagem.methods.templaterl.library import (
    MOST_QUESTIONS,
    Gain,
    Library,
    SearchRecord,
    SolvedExample,
    Template,
)
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.replay import replaying
from stratagem.methods.templaterl.runner import Actions, TemplateRunner
from stratagem.methods.templaterl.search import CommonestTraces, SearchResult
from stratagem.methods.writer import Writer
from stratagem.verifiers.custom import verification

logger = logging.getLogger(__name__)

CANDIDATES = 2
"""How many of a kind's best templates are validated, until one passes."""
# The sign test cannot pass on fewer.
_FEWEST_HELD_OUT = 5
_KINDS_AT_ONCE = 32
_LEVEL = 0.05
_READ_FOR_ACTIONS = 8

Record = dict[str, Any]


class Kind(NamedTuple):
    name: str
    searched: list[Problem]
    held_out: list[Problem]
    examples: Sequence[Solution] = ()
    """Worked ones, to induce actions from."""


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
    def __init__(self, builder: LibraryBuilder, examples: Sequence[Problem] = ()) -> None:
        self.builder, self.config, self.examples = builder, builder.config, examples

    async def build(
        self, problems: Sequence[Problem], model: str, journal: Path, conditions: object
    ) -> Library:
        """Each kind's work is stored in `journal`, and reused for equal problems and settings."""
        kinds, trees = self._split(problems), dict[str, Record]()
        if self.config.tree == "problem":
            searched = [problem for kind in kinds for problem in kind.searched]
            trees = {r["key"]: r for r in await self.builder.search(searched, journal, conditions)}
        settings = settings_key(conditions, self.config.model_dump(exclude={"seeds", "examples"}))
        log = Worklog(journal, bulky=["tree", "paths", "rollouts"])
        records = {each["key"]: each for each in log.stored() if each["settings"] == settings}

        async def work(kind: Kind) -> None:
            with replaying(self.builder.writer.sampler, journal, settings, _key(kind)) as sampler:
                record = await self._search(kind, kinds.index(kind) + 1, trees, sampler)
                log.add({"settings": settings, "key": _key(kind), **record})

        remaining = [kind for kind in kinds if _key(kind) not in records]
        for record in await log.complete("search", remaining, work, _KINDS_AT_ONCE):
            records[record["key"]] = record
        spent = sum(tree["sampled_tokens"] for tree in trees.values())
        typical = {
            kind.name: pick_typical([each.question for each in (*kind.searched, *kind.held_out)])
            for kind in kinds
            if kind.name != ANY_KIND
        }
        return self._merge([records[_key(kind)] for kind in kinds], model, spent).but(kinds=typical)

    def _split(self, problems: Sequence[Problem]) -> list[Kind]:
        if not self.config.induce:
            return split_kinds(problems, self.config.validation)
        found = sort_into_kinds(problems, find_kinds(problems))
        named = [replace(problem, kind=name) for name, own in found.items() for problem in own]
        return [
            kind._replace(
                examples=[
                    Solution(each.question, worked_solution(each))
                    for each in find_examples(
                        kind.name, kind.searched, self.examples or kind.searched, 2
                    )
                ]
            )
            for kind in split_kinds(named, self.config.validation)
        ]

    async def _induce(
        self, kind: Kind, number: int, runner: TemplateRunner
    ) -> tuple[Induced, list[Rollout]]:
        """A kind's actions, and the unguided rollouts that were read. A solved kind gets none."""
        own = await runner.run_all(kind.searched[:_READ_FOR_ACTIONS], ())
        right = [Solution(r.problem.question, r.trajectory.reply) for r in own if r.correct]
        is_solved = len(right) > self.config.agreement * len(own)
        return induce_actions([] if is_solved else [kind.examples, right], str(number)), own

    async def _search(
        self, kind: Kind, number: int, trees: dict[str, Record], sampler: Sampler
    ) -> Record:
        """Search one kind, and validate its best templates until one passes."""
        config, meter = self.config, Meter(sampler)
        writer = replace(self.builder.writer, sampler=meter)
        seed = derive_seed(self.builder.seed, kind.name)
        runner = TemplateRunner(writer, self.builder.grader, config.actions, seed)
        read, known, found = list[Rollout](), list[Actions](), SearchResult([], 0, 0)
        if config.induce:
            (induced, known), read = await self._induce(kind, number, runner)
            runner = replace(runner, actions=induced)
        if config.tree == "problem":
            found = await CommonestTraces([trees[each.key] for each in kind.searched]).run()
        elif runner.actions:
            found = await KindMCTS(kind.searched, runner, KindSearchConfig.of(config), known).run()
        unguided = await runner.run_all(kind.held_out, ()) if runner.actions else []
        rollouts, gains, templates = [*read, *found.rollouts, *unguided], {}, []
        pcc = PCCEstimator(config.pcc)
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
            **({"actions": _dump(runner.actions)} if config.induce else {}),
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
            actions={n: a for r in records for n, a in r.get("actions", {}).items()}
            or self.config.actions,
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
    return fingerprint(kind.name, problems, *kind.examples)


def _dump(actions: Mapping[str, Action]) -> Record:
    return {name: each.model_dump(mode="json") for name, each in actions.items()}


def _say_why_unguided(record: Record) -> None:
    gains = list(map(Gain.model_validate, record["candidates"].values()))
    reason = "no template gave a right answer"
    if record.get("actions") == {}:
        reason = "the model solves them as it is, or no step recurs in their solutions"
    if best := max(gains, key=lambda gain: gain.size, default=None):
        reason = (
            f"the best template had {best.guided:.0%} against {best.unguided:.0%} unguided, which "
            f"is no clear gain on {best.problems} problems"
        )
    logger.warning("Problems of the kind '%s' get no template: %s.", record["kind"], reason)
