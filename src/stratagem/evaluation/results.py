"""From the samples of one source and setting to its result."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.evaluation.adherence import summarize_plans
from stratagem.evaluation.replies import summarize_replies
from stratagem.evaluation.statistics import interval, pass_at
from stratagem.verifiers import Grader
from stratagem.verifiers.custom import verification
from stratagem.verifiers.plain_text import text_key
from stratagem.verifiers.type_inference import answer_type

Sample = Mapping[str, Any]

_MOST_LABELS = 200
_BY_PROBLEM = ("scores", "kinds", "verifiers")


def summarize(
    problems: Sequence[Problem],
    samples: Mapping[tuple[str, int], Sample],
    count: int,
    grader: Grader,
) -> dict[str, Any]:
    """The result of `count` samples of each problem, keyed by its key and their number."""
    try:
        by_problem = [[samples[p.key, number] for number in range(count)] for p in problems]
    except KeyError:
        raise StratagemError("Some samples are missing. Run the evaluation again.") from None
    flat = [sample for each in by_problem for sample in each]
    right = [sum(sample["status"] == "correct" for sample in each) for each in by_problem]
    scores = [correct / count for correct in right]
    endings = Counter(ending for sample in flat for ending in sample["endings"])
    written, read = _total(flat, "tokens"), _total(flat, "prompt_tokens")
    sizes = sorted({2**power for power in range(count.bit_length())} | {count})
    return {
        "accuracy": fmean(scores),
        "ci95": list(interval(scores, count)),
        "problems": len(problems),
        "tokens_per_problem": written.total() / len(flat),
        "prompt_tokens_per_problem": read.total() / len(flat),
        "tokens_by_role": {role: written[role] / len(flat) for role in sorted(written)},
        "prompt_tokens_by_role": {role: read[role] / len(flat) for role in sorted(read)},
        "fallbacks": dict(sorted(_total(flat, "fallbacks").items())),
        **summarize_plans(flat),
        **_verifier_figures(flat),
        **summarize_replies(flat),
        **_invalid_actions(by_problem),
        **_by_kind(problems, scores),
        **_by_label(problems, by_problem),
        "pass_at": {str(k): fmean(pass_at(k, count, correct) for correct in right) for k in sizes},
        "majority_accuracy": fmean(
            _majority_is_right(problem, each, grader)
            for problem, each in zip(problems, by_problem, strict=True)
        ),
        "truncated": endings["length"] / endings.total(),
        "no_answer": fmean(sample["status"] == "no_answer" for sample in flat),
        "timeouts": fmean(sample["status"] == "timeout" for sample in flat),
        "endings": {name: endings[name] / endings.total() for name in ("eos", "stop", "length")},
        "scores": {problem.key: score for problem, score in zip(problems, scores, strict=True)},
        "kinds": {problem.key: problem.kind for problem in problems if problem.kind},
        "verifiers": {problem.key: fingerprint(verification(problem)) for problem in problems},
    }


def mark_pareto_front(results: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Mark the results that no other dominates in accuracy and tokens."""
    points = [(result["accuracy"], -result["tokens_per_problem"]) for result in results]
    dominated = [any(p != q and p[0] >= q[0] and p[1] >= q[1] for p in points) for q in points]
    return [{**result, "pareto": not d} for result, d in zip(results, dominated, strict=True)]


def _by_kind(problems: Sequence[Problem], scores: Sequence[float]) -> dict[str, Any]:
    by_kind = defaultdict(list)
    for problem, score in zip(problems, scores, strict=True):
        if problem.kind:
            by_kind[problem.kind].append(score)
    kinds = {kind: {"accuracy": fmean(own), "problems": len(own)} for kind, own in by_kind.items()}
    return {"by_kind": kinds} if kinds else {}


def _by_label(
    problems: Sequence[Problem], by_problem: Sequence[Sequence[Sample]]
) -> dict[str, Any]:
    """For a closed set of labels: each one's accuracy, and what was said in its place."""
    labels = {problem.answer for problem in problems}
    if not 1 < len(labels) <= min(_MOST_LABELS, len(problems) / 2):
        return {}
    if any(problem.verifier or answer_type(problem) != "exact" for problem in problems):
        return {}
    samples = defaultdict[str, list[Sample]](list)
    known = {text_key(str(label)): label for label in labels}
    for problem, own in zip(problems, by_problem, strict=True):
        samples[str(problem.answer)] += own
    found = {}
    for label, own in sorted(samples.items()):
        wrong = (text_key(each["answer"] or "") for each in own if each["status"] != "correct")
        said = Counter(known.get(answer, "(no label)") for answer in wrong)
        found[label] = {
            "accuracy": 1 - said.total() / len(own),
            "samples": len(own),
            "mistaken_for": dict(said.most_common()),
        }
    return {"by_label": found}


def _invalid_actions(by_episode: Sequence[Sequence[Sample]]) -> dict[str, Any]:
    """The share of turns with a failed call. Its interval is over episodes, as turns are not
    independent."""
    if any("turns" not in sample for samples in by_episode for sample in samples):
        return {}
    shares = [fmean(s["invalid"] / max(s["turns"], 1) for s in samples) for samples in by_episode]
    turns = fmean(sample["turns"] for samples in by_episode for sample in samples)
    ci95 = list(interval(shares, max(round(turns * len(by_episode[0])), 1)))
    return {"turns": turns, "invalid_actions": fmean(shares), "invalid_actions_ci95": ci95}


def _verifier_figures(samples: Sequence[Sample]) -> dict[str, Any]:
    """For a user's verifier: its mean score, and how many samples it failed on, by cause."""
    failures = Counter(s["failure"].partition(":")[0] for s in samples if "failure" in s)
    if not failures and not any("score" in sample for sample in samples):
        return {}
    scored = [sample.get("score", 0.0) for sample in samples if "failure" not in sample]
    return {"mean_score": fmean(scored) if scored else None, "verifier_failures": dict(failures)}


def _total(samples: Sequence[Sample], key: str) -> Counter[str]:
    total = Counter[str]()
    for sample in samples:
        total.update(sample[key])
    return total


def _majority_is_right(problem: Problem, samples: Sequence[Sample], grader: Grader) -> bool:
    vote = grader.vote([sample["answer"] for sample in samples], problem=problem)
    return bool(vote.members) and samples[vote.members[0]]["status"] == "correct"


def pool_results(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One result for several sources under one setting, with all their problems as one set."""
    scores = list({k: v for result in results for k, v in result["scores"].items()}.values())
    attempted = sum(result["problems"] for result in results)
    tokens = sum(result["tokens_per_problem"] * result["problems"] for result in results)
    plans = {
        key: sum(result.get(key, 0) * result["problems"] for result in results) / attempted
        for key in ("well_formed", "adherence")
        if any(key in result for result in results)
    }
    return {
        "accuracy": fmean(scores),
        "ci95": list(interval(scores, results[0]["samples"])),
        "problems": len(scores),
        "tokens_per_problem": tokens / attempted,
        **plans,
    }


def without_scores(result: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in _BY_PROBLEM}
