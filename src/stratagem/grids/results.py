"""What `grid.json` holds: each arm's tuning and cost, and its evaluations over the seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.formats import FORMAT
from stratagem.evaluation.comparison import compare_results, over_seeds, setting_name
from stratagem.evaluation.folder import read_results
from stratagem.evaluation.statistics import crossed_test, interval
from stratagem.grids.grid import Grid, Keys
from stratagem.runs.folder import RunFolder
from stratagem.runs.recipe import Recipe
from stratagem.stages.evaluation import EvalStage

Result = dict[str, Any]

_COPIED = ("data", "problems", "guided", "accuracy", "truncated")
_SPENT = ("sampled_tokens", "trained_tokens", "steps", "seconds")
_COSTS = ("tokens_per_problem", "prompt_tokens_per_problem")


def check_baselines(grid: Grid, recipes: Mapping[str, Recipe]) -> None:
    known = [
        name
        for arm, recipe in recipes.items()
        for stage, config in recipe.stages.items()
        if isinstance(config, EvalStage) and grid.seeds_of(arm)
        for setting in config.settings()
        for name in _names(arm, stage, setting_name(setting.described()))
    ]
    for baseline in grid.baseline or ():
        if baseline not in known:
            hint = suggest(baseline, dict.fromkeys(known)) if known else "Add an evaluation stage."
            raise StratagemError(f"The baseline '{baseline}' is no evaluation of the grid. {hint}")


def summarize(
    grid: Grid,
    folders: Mapping[str, Sequence[Path]],
    tuning: Mapping[str, Sequence[float]],
    chosen: Mapping[str, Keys],
) -> dict[str, Any]:
    arms, results, versions = {}, [], {}
    for arm, runs in folders.items():
        summaries = [RunFolder(run).summary() for run in runs]
        tried = zip(grid.candidates(arm), tuning.get(arm, ()), strict=True)
        arms[arm] = {
            "seeds": grid.seeds_of(arm),
            "tuning": [{"set": keys, "accuracy": accuracy} for keys, accuracy in tried],
            "chosen": chosen.get(arm, {}),
            **{key: _by_stage(summaries, key) for key in _SPENT},
        }
        for summary in summaries[:1]:
            versions = summary["versions"]
            for stage in (n for n, each in summary["stages"].items() if each["kind"] == "eval"):
                joined = over_seeds([read_results(run / stage) for run in runs])
                results += [{"arm": arm, "stage": stage, **result} for result in joined]
    rows = [_row(result, _versus(grid, result, results)) for result in results]
    return {"format": FORMAT, "versions": versions, "arms": arms, "results": rows}


def _row(result: Result, versus: dict[str, Any]) -> dict[str, Any]:
    runs = [[scores[key] for key in result["scores"]] for scores in result["by_seed"].values()]
    varies = len(runs) > 1 and 0 < result["accuracy"] < 1
    low, high = crossed_test(runs)[0] if varies else interval(runs[0], result["samples"])
    return {
        "arm": result["arm"],
        "stage": result["stage"],
        "setting": setting_name(result),
        **{key: result[key] for key in _COPIED},
        "ci95": [max(low, 0.0), high],
        "by_seed": [fmean(scores) for scores in runs],
        **({"by_kind": result["by_kind"]} if result["by_kind"] else {}),
        **{key: result[key] for key in _COSTS},
        "versus": versus,
    }


def _versus(grid: Grid, result: Result, results: Sequence[Result]) -> dict[str, Any]:
    """Compare a result with each baseline. Where a name fits several results, the last is used."""
    found = {}
    for name in grid.baseline or ():
        named = [
            other
            for other in results
            if other["data"] == result["data"]
            and name in _names(other["arm"], other["stage"], setting_name(other))
        ]
        if named and named[-1] is not result:
            [row] = compare_results(named[-1:], [result])["benchmarks"]
            found[name] = {key: row[key] for key in ("difference", "ci95", "p_value")}
    return found


def _names(arm: str, stage: str, setting: str) -> list[str]:
    return [arm, f"{arm}/{stage}", f"{arm}/{stage}/{setting}"]


def _by_stage(summaries: Sequence[Mapping[str, Any]], key: str) -> dict[str, float]:
    """Each stage's value of `key`, averaged over the seeds."""
    names = [n for each in summaries[:1] for n, stage in each["stages"].items() if stage.get(key)]
    return {n: round(fmean(each["stages"][n][key] for each in summaries), 1) for n in names}
