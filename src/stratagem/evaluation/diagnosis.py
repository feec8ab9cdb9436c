"""Whether RL or guidance can help a model on some problems, measured before any training."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from textwrap import shorten
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.tasks import all_of
from stratagem.core.worklog import Worklog
from stratagem.evaluation.sample import find_ending
from stratagem.evaluation.statistics import paired_test
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Template
from stratagem.methods.templaterl.runner import TemplateRunner

Record = dict[str, Any]

_GUIDED_SAMPLES = 2
_OFTEN_CUT_OFF = 0.2
_SOLVED = 0.9
_MOSTLY_FLAT = 0.75
_MOSTLY = 0.5
_FEWEST_TO_ADVISE_ON = 3
_RESPONSES_SHOWN, _EXCERPT_LENGTH = 3, 300


async def diagnose(
    problems: Sequence[Problem],
    runner: TemplateRunner,
    templates: Sequence[Template],
    samples: int,
    at_once: int,
) -> Record:
    """Sample each problem unguided, after each opening action, and under the templates for it."""
    cap, log = runner.writer.prompter.format.max_tokens, Worklog(None)
    openings = {
        name: Action(prompt=action.prompt, max_tokens=cap)
        for name, action in runner.actions.items()
        if action.can_open
    }
    opened = replace(runner, actions=openings)

    async def accuracy(how: TemplateRunner, problem: Problem, actions: tuple[str, ...]) -> float:
        tried = await all_of(how.run(problem, actions, n) for n in range(_GUIDED_SAMPLES))
        return fmean(each.correct for each in tried)

    async def work(problem: Problem) -> None:
        guides = {f"action {name}": (opened, (name,)) for name in openings} | {
            f"template {t.name}": (runner, t.actions)
            for t in templates
            if not t.disabled and (t.gain(problem.kind) or not t.gains)
        }
        unguided = await all_of(runner.run(problem, (), n) for n in range(samples))
        guided = await all_of(accuracy(how, problem, names) for how, names in guides.values())
        log.add(
            {
                "key": problem.key,
                "kind": problem.kind,
                "right": fmean(each.correct for each in unguided),
                "cut_off": fmean(find_ending(each.trajectory) == "length" for each in unguided),
                "tokens": fmean(each.trajectory.sampled_tokens for each in unguided),
                "no_answer": fmean(each.verdict.status == "no_answer" for each in unguided),
                "failures": [each.verdict.failure for each in unguided if each.verdict.failure],
                "wrong": next((_excerpt(each) for each in unguided if not each.correct), None),
                "guided": dict(zip(guides, guided, strict=True)),
            }
        )

    records = await log.complete("diagnose", problems, work, max(at_once // samples, 1))
    by_kind = defaultdict(list)
    for record in sorted(records, key=lambda each: each["kind"] or ""):
        by_kind[record["kind"]].append(record)
    kinds = {
        kind: summarize_records(own) for kind, own in by_kind.items() if kind and len(by_kind) > 1
    }
    found = {"samples": samples, "max_tokens": cap, **summarize_records(records), "by_kind": kinds}
    failures = [failure for record in records for failure in record["failures"]]
    found["verifier_failures"] = len(failures) / (samples * len(records))
    found["wrong"] = [record["wrong"] for record in records if record["wrong"]][:_RESPONSES_SHOWN]
    found["advice"] = list(_find_blocker(found, failures) or advise(found))
    return found


def _excerpt(rollout: Rollout) -> Record:
    texts = {"question": rollout.problem.statement(), "response": rollout.trajectory.response}
    return {name: shorten(text, _EXCERPT_LENGTH) for name, text in texts.items()}


def _find_blocker(found: Mapping[str, Any], failures: Sequence[str]) -> list[str]:
    """What makes every other figure meaningless, if anything does."""
    if found["verifier_failures"] >= _MOSTLY:
        share = found["verifier_failures"]
        return [
            f"The verifier failed on {share:.0%} of the responses: {failures[0]}. Mend it first."
        ]
    if not found["pass_at_k"] and not any(gain["accuracy"] for gain in found["gains"]):
        cut = f" {found['truncated']:.0%} reached the cap." if found["truncated"] else ""
        return [
            f"No response was right, guided or not, and {found['no_answer']:.0%} gave no answer."
            f"{cut} Read those above. If the model refuses or misreads the task, reword the prompt "
            "or choose another model; if it is right in another form, mend the verifier; if it "
            "works on until the cap, raise --max-tokens."
        ]
    return []


def summarize_records(records: Sequence[Record]) -> Record:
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
        "no_answer": fmean(record["no_answer"] for record in records),
        "tokens_per_rollout": fmean(record["tokens"] for record in records),
        "gains": sorted(gains, key=lambda each: -each["gain"]),
    }


def advise(found: Mapping[str, Any]) -> Iterator[str]:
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
    judged = {
        k: own for k, own in found["by_kind"].items() if own["problems"] >= _FEWEST_TO_ADVISE_ON
    }
    if hard := [kind for kind, own in judged.items() if own["pass_at_k"] <= 0.25]:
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
            "No action or template here gains more than the noise. For guidance to help, give "
            "`stratagem teach` a few worked examples. A higher --limit shows smaller gains."
        )
