"""The paired differences between several runs' final evaluations."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.evaluation.comparison import compare_results, over_seeds

Run = Mapping[str, Any]


def final_stages(stages: Sequence[Mapping[str, Any]]) -> list[str]:
    """The evaluations of the weights that a run ends with. While it trains, there are none."""
    training = [at for at, stage in enumerate(stages) if "metrics" in stage]
    after = stages[training[-1] + 1 :] if training else stages
    return [stage["name"] for stage in after if stage["done"] and stage.get("results")]


def versus(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Each run minus the first that has a final evaluation. Seeds of one arm count as one side."""
    finished = [run for run in runs if run["final"]]
    key = "family" if len({run["family"] for run in finished}) > 1 else "name"
    sides: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(run[key] for run in finished):
        seeds = [run for run in finished if run[key] == name]
        sides[name if seeds[1:] else seeds[0]["name"]] = _results(seeds)
    rows = []
    for name, own in list(sides.items())[1:]:
        first_name, first = next(iter(sides.items()))
        # Stages of one name are alike, where a run's last may be guided and the other's not.
        pairs = [(stage, stage) for stage in own if stage in first]
        for a, b in pairs or [(list(first)[-1], list(own)[-1])]:
            with suppress(StratagemError):
                caps = {result["max_tokens"] for result in (*first[a], *own[b])}
                names = {"names": [first_name, name], "stages": [a, b], "same_cap": len(caps) == 1}
                rows += [row | names for row in compare_results(first[a], own[b])["benchmarks"]]
    return rows


def _results(seeds: Sequence[Run]) -> dict[str, Any]:
    """The results of each final stage, over the runs that have finished it."""
    found: dict[str, list[Any]] = {}
    for run in seeds:
        for stage in (stage for stage in run["stages"] if stage["name"] in run["final"]):
            found.setdefault(stage["name"], []).append(stage["results"])
    return {name: over_seeds(each) if each[1:] else each[0] for name, each in found.items()}
