"""Builds a library whose templates beat the unguided model on problems that search did not see."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.sampler import Meter, Sampler
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.discovery import discover, own_opening
from stratagem.methods.templaterl.kind_mcts import KindMCTS
from stratagem.methods.templaterl.library import (
    ANY_KIND,
    MOST_QUESTIONS,
    Example,
    Gain,
    Library,
    SearchRecord,
    Template,
)
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.replay import replaying
from stratagem.methods.templaterl.retrieval import shortened
from stratagem.methods.templaterl.trials import Trial, Trials, beats
from stratagem.methods.writer import Writer
from stratagem.verifiers.custom import verification

logger = logging.getLogger(__name__)

CANDIDATES = 2
"""How many of a kind's best paths are validated, until one passes."""
# The sign test cannot pass on fewer.
_FEWEST_HELD_OUT = 5
_KINDS_AT_ONCE = 32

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


class ValidatedBuilder:
    def __init__(self, builder: LibraryBuilder, proposer: Writer | None = None) -> None:
        self.builder, self.config, self.proposer = builder, builder.config, proposer

    async def build(
        self, problems: Sequence[Problem], model: str, journal: Path, conditions: object
    ) -> Library:
        """Each kind's work is stored in `journal`, and reused for equal problems and settings."""
        kinds, trees = split_kinds(problems, self.config.validation), dict[str, Record]()
        if self.config.tree == "problem":
            searched = [problem for kind in kinds for problem in kind.searched]
            trees = {r["key"]: r for r in await self.builder.search(searched, journal, conditions)}
        settings = fingerprint(conditions, self.config.described())
        log = Worklog(journal, bulky=["tree", "paths"])
        records = {each["key"]: each for each in log.stored() if each["settings"] == settings}

        async def work(kind: Kind) -> None:
            with replaying(self.builder.writer.sampler, journal, settings, _key(kind)) as sampler:
                record = await self._record(kind, trees, sampler)
                log.add({"settings": settings, "key": _key(kind), **record})

        remaining = [kind for kind in kinds if _key(kind) not in records]
        for record in await log.complete("search", remaining, work, _KINDS_AT_ONCE):
            records[record["key"]] = record
        spent = sum(tree["sampled_tokens"] for tree in trees.values())
        return self._library([records[_key(kind)] for kind in kinds], model, spent)

    async def _record(self, kind: Kind, trees: dict[str, Record], sampler: Sampler) -> Record:
        config, meter = self.config, Meter(sampler)
        writer = replace(self.builder.writer, sampler=meter)
        seed = derive_seed(self.builder.seed, kind.name)
        trials, found = Trials(writer, self.builder.grader, config.actions, seed), {}
        if config.discover:
            found = await discover(kind.searched, trials, config.discover, self.proposer)
            trials = replace(trials, actions=config.actions | found)
        search = KindMCTS(kind.searched, trials, config)
        if config.tree == "kind":
            paths = await search.run()
            seeds = len({each.trajectory.problem.key for each in search.tried})
            solved = len({each.trajectory.problem.key for each in search.tried if each.correct})
        else:
            traces = [trace for p in kind.searched if (trace := trees[p.key]["trace"])]
            paths = [path for path, _ in Counter(tuple(t["actions"]) for t in traces).most_common()]
            seeds, solved = len(kind.searched), len(traces)
        unguided = await trials.each(kind.held_out, ())
        candidates, kept = [], []
        for path in paths[:CANDIDATES]:
            candidates.append((path, guided := await trials.each(kind.held_out, path)))
            if beats(guided, unguided):
                kept.append((path, guided))
                break
        fallbacks = []
        if not kept:
            found |= (own := own_opening(unguided, writer))
            level = [">".join(p) for p, run in candidates if _gain(run, unguided).size >= 0]
            fallbacks = list(dict.fromkeys([*own, *level[:1]]))
        pcc = PCCEstimator(config.pcc)
        templates = [await _template(kind, *each, unguided, pcc, writer) for each in kept]
        runs = [search.tried, unguided, *(guided for _, guided in candidates)]
        right = [trial for run in runs for trial in run if trial.correct]
        return {
            "kind": kind.name,
            "question": f"Problems of the kind '{kind.name}'",
            "seeds": seeds,
            "solved": solved,
            "unparsed_pcc": pcc.unparsed,
            "sampled_tokens": meter.tokens,
            "discovered": {name: action.model_dump(mode="json") for name, action in found.items()},
            "candidates": {">".join(p): _gain(run, unguided).model_dump() for p, run in candidates},
            "templates": [template.model_dump(mode="json") for template in templates],
            "fallbacks": fallbacks,
            "trace": {"actions": kept[0][0]} if kept else None,
            "tree": search.root.record(),
            "paths": list(map(_path, right)),
        }

    def _library(self, records: Sequence[Record], model: str, spent: int) -> Library:
        templates: dict[str, Template] = {}
        actions = dict(self.config.actions)
        for record in records:
            for template in map(Template.model_validate, record["templates"]):
                known = templates.get(template.name)
                templates[template.name] = known.joined(template) if known else template
            used = {name for each in record["templates"] for name in each["actions"]}
            used |= {name for path in record["fallbacks"] for name in path.split(">")}
            for name in sorted(record["discovered"].keys() & used):
                actions[name] = Action.model_validate(record["discovered"][name])
            if not record["templates"]:
                _say_why_unguided(record)
        counts = ("seeds", "solved", "unparsed_pcc", "sampled_tokens")
        totals = {key: sum(record[key] for record in records) for key in counts}
        totals["sampled_tokens"] += spent
        return Library(
            pcc=self.config.pcc,
            search=SearchRecord(model=model, **totals),
            actions=actions,
            templates=tuple(templates.values()),
            fallbacks={r["kind"]: tuple(r["fallbacks"]) for r in records if r["fallbacks"]},
        )


async def _template(
    kind: Kind,
    path: tuple[str, ...],
    guided: Sequence[Trial],
    unguided: Sequence[Trial],
    pcc: PCCEstimator,
    writer: Writer,
) -> Template:
    right = [trial for trial in guided if trial.correct]
    problems = [trial.trajectory.problem for trial in right]
    conditions = await all_of(pcc.of(problem, writer) for problem in problems)
    parts = await all_of(pcc.of(problem, writer, "subquestions") for problem in problems)
    return Template(
        actions=path,
        pcc=round(fmean(conditions), 3),
        subquestions=round(fmean(parts), 3),
        origin="search",
        support=len(right),
        questions=tuple(shortened(problem.question) for problem in problems[:MOST_QUESTIONS]),
        example=Example(
            question=problems[0].question,
            response=right[0].trajectory.response,
            answer=right[0].verdict.extracted or "",
        ),
        gains={kind.name: _gain(guided, unguided)},
    )


def _gain(guided: Sequence[Trial], unguided: Sequence[Trial]) -> Gain:
    shares = [round(fmean(trial.correct for trial in run), 3) for run in (guided, unguided)]
    return Gain(problems=len(guided), guided=shares[0], unguided=shares[1])


def _path(trial: Trial) -> Record:
    written = trial.trajectory
    return {
        "question": written.problem.question,
        "template": written.template,
        "solution": written.response,
    }


def _key(kind: Kind) -> str:
    problems = [(p.key, verification(p)) for p in (*kind.held_out, *kind.searched)]
    return fingerprint(kind.name, problems)


def _say_why_unguided(record: Record) -> None:
    gains = list(map(Gain.model_validate, record["candidates"].values()))
    reason = "no path gave a right answer"
    if best := max(gains, key=lambda gain: gain.size, default=None):
        reason = (
            f"the best path had {best.guided:.0%} against {best.unguided:.0%} unguided, which is "
            f"no clear gain on {best.problems} problems"
        )
    logger.warning("Problems of the kind '%s' get no template: %s.", record["kind"], reason)
