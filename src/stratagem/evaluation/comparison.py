"""Two evaluations, paired by problem."""

import logging
from collections.abc import Mapping, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.evaluation.statistics import crossed_test, wilcoxon

logger = logging.getLogger(__name__)

Result = Mapping[str, Any]
Scores = Mapping[str, float]

_LEVEL = 0.05
_AVERAGED = ("accuracy", "tokens_per_problem", "prompt_tokens_per_problem", "truncated")


def before_and_after(stages: Sequence[Result]) -> list[Result]:
    """The first evaluation of a run's stages and the last. Of several after the last other stage,
    one that is guided as the first is preferred, so that the change is training's alone."""
    evaluations = [stage for stage in stages if stage.get("results")]
    if len(evaluations) < 2:
        return []
    first, *later = evaluations
    final = takewhile(lambda stage: stage["kind"] == "eval", reversed(stages))
    alike = (stage for stage in final if stage in later and _guided(stage) == _guided(first))
    return [first, next(alike, later[-1])]


def _guided(stage: Result) -> bool:
    return bool(stage["results"][0]["guided"])


def compare_results(first: Sequence[Result], second: Sequence[Result]) -> dict[str, Any]:
    """Paired tests between two evaluations. Differences are the second minus the first."""
    rows = [_compare(a, b) for a in first for b in _partners(a, second)]
    if not rows:
        names = [", ".join(dict.fromkeys(r["data"] for r in side)) for side in (first, second)]
        raise StratagemError(
            f"The evaluations share no problem: A is on {names[0]}, and B on {names[1]}. "
            "Evaluate both on the same data, with the same strategies."
        )
    # Grouped by setting, so that the test across benchmarks counts each only once.
    by_settings: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        by_settings.setdefault((row["a"]["setting"], row["b"]["setting"]), []).append(
            row["difference"]
        )
    overall = [_overall(*settings, found) for settings, found in by_settings.items() if found[1:]]
    return {"benchmarks": rows, "overall": overall}


def over_seeds(evaluations: Sequence[Sequence[Result]]) -> list[dict[str, Any]]:
    """Average one evaluation's results over seeds, for each source and setting."""
    alike: dict[tuple[str, str], list[Result]] = {}
    for result in (result for results in evaluations for result in results):
        alike.setdefault((result["data"], setting_name(result)), []).append(result)
    joined = []
    for results in alike.values():
        by_seed = {result["seed"]: result["scores"] for result in results}
        keys = [key for key in results[0]["scores"] if all(key in s for s in by_seed.values())]
        means = {key: fmean(result[key] for result in results) for key in _AVERAGED}
        scores = {key: fmean(scores[key] for scores in by_seed.values()) for key in keys}
        kinds = {
            kind: own | {"accuracy": fmean(each["by_kind"][kind]["accuracy"] for each in results)}
            for kind, own in results[0].get("by_kind", {}).items()
            if all(kind in each.get("by_kind", ()) for each in results)
        }
        joined.append(
            {**results[0], **means, "by_kind": kinds, "scores": scores, "by_seed": by_seed}
        )
    return joined


def _partners(a: Result, others: Sequence[Result]) -> list[Result]:
    """The results that share problems with `a`, preferring the same source and setting."""
    found = [b for b in others if a["scores"].keys() & b["scores"].keys()]
    found = [b for b in found if b["data"] == a["data"]] or found
    return [b for b in found if setting_name(b) == setting_name(a)] or found


def _compare(a: Result, b: Result) -> dict[str, Any]:
    keys = [key for key in a["scores"] if key in b["scores"]]
    if len(keys) < max(a["problems"], b["problems"]):
        logger.warning(
            "%s: A has %d problems and B %d; only the %d that both have are compared.",
            *(a["data"], a["problems"], b["problems"], len(keys)),
        )
    if a["max_tokens"] != b["max_tokens"]:
        logger.warning(
            "%s: A had a cap of %d tokens and B of %d, which alone can move accuracy.",
            *(a["data"], a["max_tokens"], b["max_tokens"]),
        )
    graded = [each.get("verifiers", {}) for each in (a, b)]
    if all(graded) and any(graded[0][key] != graded[1][key] for key in keys):
        raise StratagemError(
            f"{a['data']}: A and B were graded by different verifiers. Run both commands again "
            "with the same one; their responses are reused."
        )
    pairs = _paired_runs(a, b)
    differences = [[second[key] - first[key] for key in keys] for first, second in pairs]
    difference = fmean(map(fmean, differences))
    ci95, p_value = crossed_test(differences)
    significant = p_value < _LEVEL
    points = f"{abs(difference) * 100:.1f} points"
    if significant:
        finding = f"{'B' if difference > 0 else 'A'} is better by {points}"
    else:
        finding = f"the difference of {points} is within the noise of {len(keys)} problems"
        finding += f" and {len(pairs)} seeds" if pairs[1:] else ""
    return {
        "data": a["data"],
        "problems": len(keys),
        "seeds": len(pairs),
        "a": _side(a, [first for first, _ in pairs], keys),
        "b": _side(b, [second for _, second in pairs], keys),
        "difference": difference,
        "ci95": list(ci95),
        "p_value": p_value,
        "significant": significant,
        "kinds": _compare_kinds(pairs, keys, a.get("kinds") or b.get("kinds") or {}),
        "sentence": f"On {a['data']}, {finding} (p = {p_value:.2g}).",
    }


def _compare_kinds(
    pairs: Sequence[tuple[Scores, Scores]], keys: Sequence[str], kinds: Mapping[str, str]
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in dict.fromkeys(kinds[key] for key in keys if key in kinds):
        own = [key for key in keys if kinds.get(key) == kind]
        a, b = (fmean(pair[side][key] for pair in pairs for key in own) for side in (0, 1))
        ci95, p_value = crossed_test([[two[key] - one[key] for key in own] for one, two in pairs])
        found[kind] = {"problems": len(own), "a": a, "b": b, "difference": b - a}
        found[kind] |= {"ci95": list(ci95), "significant": p_value < _LEVEL}
    return found


def _paired_runs(a: Result, b: Result) -> list[tuple[Scores, Scores]]:
    """Pair runs by seed if several are shared, or else each run with the other side's mean."""
    first, second = (each.get("by_seed") or {None: each["scores"]} for each in (a, b))
    if len(shared := [seed for seed in first if seed in second]) > 1:
        return [(first[seed], second[seed]) for seed in shared]
    if len(first) > len(second):
        return [(scores, b["scores"]) for scores in first.values()]
    return [(a["scores"], scores) for scores in second.values()]


def _side(result: Result, runs: Sequence[Scores], keys: Sequence[str]) -> dict[str, Any]:
    return {
        "setting": setting_name(result),
        "accuracy": fmean(scores[key] for scores in runs for key in keys),
        "tokens_per_problem": result["tokens_per_problem"],
    }


def _overall(a: str, b: str, differences: Sequence[float]) -> dict[str, Any]:
    p_value, count = wilcoxon(differences), len(differences)
    won, lost = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    finding = "more than chance explains" if p_value < _LEVEL else "within the noise"
    hint = " This test needs at least 6 benchmarks to show a difference." if count < 6 else ""
    return {
        "a": a,
        "b": b,
        "benchmarks": count,
        "mean_difference": fmean(differences),
        "p_value": p_value,
        "significant": p_value < _LEVEL,
        "sentence": f"Across {count} benchmarks B ({b}) wins {won} and A ({a}) wins {lost}, "
        f"which is {finding} (Wilcoxon p = {p_value:.3g}).{hint}",
    }


def setting_name(result: Result) -> str:
    budget = result["budget"]
    return f"{result['strategy']}@{budget}" if budget > 1 else str(result["strategy"])
