"""Grades stored responses again. Responses are reused; a verdict never is, as a verifier can change
in ways that no fingerprint shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.trajectory import Span, Trajectory
from stratagem.evaluation.folder import read_results, replace_results
from stratagem.evaluation.results import mark_pareto_front, summarize
from stratagem.verifiers import Grader

Sample = dict[str, Any]

_OF_THE_VERDICT = ("answer", "status", "score", "failure", "feedback")
_BULKY = ("trajectories", "considered")


def regrade_samples(
    path: Path, problems: Mapping[str, Problem], prompter: Prompter, grader: Grader
) -> list[Sample]:
    """The newest sample of each attempt at `problems`, by key, without its bulky fields. One whose
    verdict has changed is appended to the journal again."""
    journal, pending = Journal(path), {}
    newest = {_identify(each): at for at, each in enumerate(journal) if each["key"] in problems}
    wanted = set(newest.values())
    for at, sample in enumerate(journal):
        if at in wanted:
            # An episode's verdict is its environment's.
            is_episode = problems[sample["key"]].episode
            grading = None if is_episode else _submit(sample, problems, prompter, grader)
            pending[at] = {k: v for k, v in sample.items() if k not in _BULKY}, grading
    changed = {}
    for at, (sample, grading) in pending.items():
        verdict = grading.result() if grading else None
        old = {key: sample.get(key) for key in ("status", "score", "failure")}
        if verdict and old != {key: getattr(verdict, key) for key in old}:
            changed[at] = {"answer": verdict.extracted, **verdict.record()}
            pending[at] = _with_verdict(sample, changed[at]), None
    if changed:
        journal.append(
            [_with_verdict(s, changed[at]) for at, s in enumerate(journal) if at in changed]
        )
    return [sample for sample, _ in pending.values()]


def regrade(
    folder: Path, problems: Sequence[Problem], prompter: Prompter, grader: Grader
) -> list[dict[str, Any]] | None:
    """Grade a finished evaluation again, and rewrite its results. None if no verdict changed."""
    if not (path := folder / "samples.jsonl").is_file():
        return None
    size, by_key = Journal(path).size, {problem.key: problem for problem in problems}
    samples, results = regrade_samples(path, by_key, prompter, grader), read_results(folder)
    for result in results:
        alike = (s for s in samples if all(s[key] == result[key] for key in ("strategy", "budget")))
        own = {(sample["key"], sample["number"]): sample for sample in alike}
        if result["scores"].keys() <= by_key.keys():
            graded = [by_key[key] for key in result["scores"]]
            result |= summarize(graded, own, result["samples"], grader)
    for data in {result["data"] for result in results}:
        alike_data = [result for result in results if result["data"] == data]
        for result, marked in zip(alike_data, mark_pareto_front(alike_data), strict=True):
            result |= marked
    replace_results(folder, results)
    return results if Journal(path).size > size else None


def _identify(sample: Sample) -> tuple[str, str, int]:
    return sample["setting"], sample["key"], sample["number"]


def _submit(
    sample: Sample, problems: Mapping[str, Problem], prompter: Prompter, grader: Grader
) -> Any:
    problem, chosen = problems[sample["key"]], sample["trajectories"][sample.get("chosen", -1)]
    # The prompt is made again for its marks, which tell the reply from the thought.
    spans = (prompter.begin(problem).spans[0], *map(Span.from_record, chosen["spans"][1:]))
    written = Trajectory(problem, spans)
    return grader.submit(problem, written.reply, truncated=written.cut_off)


def _with_verdict(sample: Sample, verdict: Mapping[str, Any]) -> Sample:
    return {k: v for k, v in sample.items() if k in verdict or k not in _OF_THE_VERDICT} | dict(
        verdict
    )
