"""Two evaluations, paired by problem."""

import logging
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.evaluation.statistics import paired_test, wilcoxon

logger = logging.getLogger(__name__)

Result = Mapping[str, Any]

_LEVEL = 0.05


def compare_results(first: Sequence[Result], second: Sequence[Result]) -> dict[str, Any]:
    """Differences are the second's accuracy minus the first's."""
    rows = [_compare(a, b) for a in first for b in _partners(a, second)]
    if not rows:
        names = [", ".join(dict.fromkeys(r["data"] for r in side)) for side in (first, second)]
        raise StratagemError(
            f"The evaluations share no problem: A is on {names[0]}, and B on {names[1]}. "
            "Evaluate both on the same data, with the same strategies."
        )
    # Two settings on one benchmark are not two benchmarks.
    by_settings: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        by_settings.setdefault((row["a"]["setting"], row["b"]["setting"]), []).append(
            row["difference"]
        )
    overall = [_overall(*settings, found) for settings, found in by_settings.items() if found[1:]]
    return {"benchmarks": rows, "overall": overall}


def _partners(a: Result, others: Sequence[Result]) -> list[Result]:
    """The results on the same problems; of those, the ones with the same name and setting."""
    found = [b for b in others if a["scores"].keys() & b["scores"].keys()]
    found = [b for b in found if b["data"] == a["data"]] or found
    return [b for b in found if _setting(b) == _setting(a)] or found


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
    differences = [b["scores"][key] - a["scores"][key] for key in keys]
    difference = fmean(differences)
    ci95, p_value = paired_test(differences)
    significant = p_value < _LEVEL
    points = f"{abs(difference) * 100:.1f} points"
    if significant:
        finding = f"{'B' if difference > 0 else 'A'} is better by {points}"
    else:
        finding = f"the difference of {points} is within the noise of {len(keys)} problems"
    return {
        "data": a["data"],
        "problems": len(keys),
        "a": _side(a, keys),
        "b": _side(b, keys),
        "difference": difference,
        "ci95": list(ci95),
        "p_value": p_value,
        "significant": significant,
        "sentence": f"On {a['data']}, {finding} (p = {p_value:.2g}).",
    }


def _side(result: Result, keys: Sequence[str]) -> dict[str, Any]:
    return {
        "setting": _setting(result),
        "accuracy": fmean(result["scores"][key] for key in keys),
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


def _setting(result: Result) -> str:
    budget = result["budget"]
    return f"{result['strategy']}@{budget}" if budget > 1 else str(result["strategy"])
