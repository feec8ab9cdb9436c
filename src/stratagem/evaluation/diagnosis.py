"""Whether RL or guidance can help a model on some problems, measured before any training."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.evaluation.sample import ending
from stratagem.evaluation.statistics import paired_test
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Template
from stratagem.methods.templaterl.trials import Trials

Record = dict[str, Any]

_GUIDED_SAMPLES = 2
_OFTEN_CUT_OFF = 0.2
_SOLVED = 0.9
_MOSTLY_FLAT = 0.75


async def diagnose(
    problems: Sequence[Problem],
    trials: Trials,
    templates: Sequence[Template],
    samples: int,
    at_once: int,
) -> Record:
    """Sample each problem unguided, after each opening action, and under the templates for it."""
    cap, log = trials.writer.prompter.format.max_tokens, Worklog(None)
    openings = {
        name: Action(prompt=action.prompt, max_tokens=cap)
        for name, action in trials.actions.items()
        if action.can_open
    }
    opened = replace(trials, actions=openings)

    async def accuracy(how: Trials, problem: Problem, path: tuple[str, ...]) -> float:
        tried = await all_of(how.one(problem, path, n) for n in range(_GUIDED_SAMPLES))
        return fmean(trial.correct for trial in tried)

    async def work(problem: Problem) -> None:
        paths = {f"action {name}": (opened, (name,)) for name in openings} | {
            f"template {t.name}": (trials, t.actions)
            for t in templates
            if not t.disabled and (t.gain(problem.kind) or not t.gains)
        }
        unguided = await all_of(trials.one(problem, (), n) for n in range(samples))
        guided = await all_of(accuracy(how, problem, path) for how, path in paths.values())
        log.add(
            {
                "key": problem.key,
                "kind": problem.kind,
                "right": fmean(trial.correct for trial in unguided),
                "cut_off": fmean(ending(trial.trajectory) == "length" for trial in unguided),
                "tokens": fmean(trial.trajectory.sampled_tokens for trial in unguided),
                "guided": dict(zip(paths, guided, strict=True)),
            }
        )

    records = await log.complete("diagnose", problems, work, max(at_once // samples, 1))
    by_kind = defaultdict(list)
    for record in sorted(records, key=lambda each: each["kind"] or ""):
        by_kind[record["kind"]].append(record)
    kinds = {kind: figures(own) for kind, own in by_kind.items() if kind and len(by_kind) > 1}
    found = {"samples": samples, "max_tokens": cap, **figures(records), "by_kind": kinds}
    return found | {"advice": list(advice(found))}


def figures(records: Sequence[Record]) -> Record:
    gains = []
    for name in dict.fromkeys(name for record in records for name in record["guided"]):
        pairs = [(r["guided"][name], r["right"]) for r in records if name in r["guided"]]
        differences = [guided - unguided for guided, unguided in pairs]
        ci95, p_value = paired_test(differences)
        gains.append(
            {"name": name, "problems": len(pairs), "accuracy": fmean(a for a, _ in pairs)}
            | {"gain": fmean(differences), "ci95": list(ci95), "p_value": p_value}
        )
    return {
        "problems": len(records),
        "pass_at_1": fmean(record["right"] for record in records),
        "pass_at_k": fmean(record["right"] > 0 for record in records),
        "flat_groups": fmean(record["right"] in (0, 1) for record in records),
        "truncated": fmean(record["cut_off"] for record in records),
        "tokens_per_rollout": fmean(record["tokens"] for record in records),
        "gains": sorted(gains, key=lambda each: -each["gain"]),
    }


def advice(found: Mapping[str, Any]) -> Iterator[str]:
    if found["truncated"] >= _OFTEN_CUT_OFF:
        yield (
            f"Raise --max-tokens first: {found['truncated']:.0%} of the responses were cut off, so "
            "these figures, and any training, would partly measure brevity."
        )
    if found["pass_at_1"] >= _SOLVED:
        yield "The model already solves these problems. Train on harder ones."
        return
    if found["flat_groups"] >= _MOSTLY_FLAT:
        yield (
            f"Plain RL has little to learn from: in {found['flat_groups']:.0%} of the groups the "
            "rollouts are all wrong or all right."
        )
    else:
        yield (
            f"Plain RL can help: {1 - found['flat_groups']:.0%} of the groups hold right and wrong "
            f"rollouts. It has room from {found['pass_at_1']:.0%} to {found['pass_at_k']:.0%}."
        )
    if hard := [kind for kind, own in found["by_kind"].items() if own["pass_at_k"] <= 0.25]:
        yield f"It will learn little of these kinds, which are seldom solved: {', '.join(hard)}."
    # Bonferroni's correction, as the best of several is named.
    clear = [
        g for g in found["gains"] if g["gain"] > 0 and g["p_value"] * len(found["gains"]) < 0.05
    ]
    if clear:
        yield (
            f"Guidance can help: the {clear[0]['name']} gains {clear[0]['gain'] * 100:.0f} points. "
            "Train with it, and with `imitation`, as the recipe demo-templates does."
        )
    else:
        yield (
            "No action or template here gains more than the noise. For guidance to help, write "
            "actions for the steps that the model skips, or try `library build --discover`. A "
            "higher --limit shows smaller gains."
        )
