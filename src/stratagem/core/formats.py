"""The version of what Stratagem stores, and the migration from each earlier one.

A `migrate_` function takes a document of any format that we read, and returns it in the newest.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stratagem.core.seeds import fingerprint

logger = logging.getLogger(__name__)

FORMAT = 2

Document = dict[str, Any]

CHANGED_DEFAULTS = {"keep": "last", "truncated_reward": 1.0, "cue_weight": 0.0}
"""A training stage's keys whose defaults were these in format 1. A resumed run keeps its own."""

_ADDED_KEYS: Document = {
    **{"after": None, "gains": {}, "round_pcc": False, "scored": False},
    **{"tree": "problem", "reward": "agreement", "validation": 0},
    **{"induce": False, "rollouts": False},
}


def settings_key(*settings: object) -> str:
    """The key under which samples made with these settings are stored. A setting that was added
    later counts only where it is used, so that older samples are still found."""

    def strip(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(strip, value))
        if not isinstance(value, dict):
            return value
        return {k: strip(v) for k, v in value.items() if (k, v) not in _ADDED_KEYS.items()}

    return fingerprint(*map(strip, settings))


def migrate_recipe(recipe: Document) -> Document:
    if recipe.get("format", 1) != 1 or not isinstance(stages := recipe.get("stages"), dict):
        return recipe
    for name, stage in stages.items():
        if isinstance(stage, dict) and stage.get("kind") == "library":
            stage.pop("proposer", None)
            if stage.pop("discover", 0):
                stage.setdefault("tree", "kind")
                logger.warning("stages.%s.discover is gone: only its actions are searched.", name)
    return recipe | {"format": FORMAT}


def migrate_summary(summary: Document) -> Document:
    if summary.get("format", 1) != 1 or "recipe" not in summary:
        return summary
    recipe = migrate_recipe(summary["recipe"])
    recipe.setdefault("data", {})["held_out"] = 0
    for name, stage in recipe["stages"].items():
        results = summary["stages"].get(name, {})
        if stage["kind"] == "rl":
            stage |= {key: CHANGED_DEFAULTS[key] for key in ("truncated_reward", "cue_weight")}
            results["trajectories"] = f"{name}/trajectories.jsonl"
        if stage["kind"] == "library":
            results["search"] = f"{name}/search.jsonl"
        if "model" in results:
            results["kept"] = "trained"
    return summary | {"format": FORMAT, "recipe": recipe}


def migrate_library(library: Mapping[str, Any]) -> Document:
    """Format 1 listed `fallbacks`, which had failed validation and guide nothing any more."""
    if library.get("format", 1) != 1:
        return dict(library)
    return {k: v for k, v in library.items() if k != "fallbacks"} | {"format": FORMAT}


def migrate_checkpoint(state: Document) -> Document:
    if state.get("format", 1) != 1:
        return state
    places = ("step", "slot", "key")
    ahead = [
        {key: each[key] for key in places} | {"span": _migrate_span(each, places)}
        for each in state.get("ahead", ())
    ]
    journals = {"validation": 0, **state["journals"]}
    return {"sampled": [], **state, "format": FORMAT, "ahead": ahead, "journals": journals}


def migrate_replayed(line: Document) -> Document:
    """A span that an unfinished search has stored."""
    if "span" in line:
        return line
    return {
        "request": line["request"],
        "span": _migrate_span({"role": "step", **line}, ["request"]),
    }


def migrate_search(
    record: Document, ids: Mapping[str, str], tokenize: Callable[[str], Sequence[int]]
) -> Document:
    """Format 1 kept a search's correct rollouts as text. `ids` maps a question to its problem."""
    if "paths" not in record or "rollouts" in record:
        return record
    rollouts = [
        {"problem": ids.get(path["question"]), "template": path["template"]}
        | {"spans": [{}, {"role": "action", "ids": tokenize(path["solution"])}]}
        for path in record["paths"]
    ]
    return record | {"rollouts": rollouts}


def _migrate_span(stored: Mapping[str, Any], others: Sequence[str]) -> Document:
    span = {"weight": 1.0} | {key: value for key, value in stored.items() if key not in others}
    return {"versions": span.pop("token_versions", ()), **span}
