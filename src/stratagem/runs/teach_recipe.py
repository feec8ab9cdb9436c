"""The recipe that `teach` writes for a task and a budget."""

import math
from collections.abc import Sequence
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.formats import FORMAT
from stratagem.core.problem import Problem
from stratagem.data.holdout import default_count
from stratagem.methods.kinds import find_kinds
from stratagem.runs.task import Task
from stratagem.stages.rounds import RoundsStage

Table = dict[str, Any]

_FEWEST_HELD_OUT, _MOST_HELD_OUT_TEST = 96, 300
_TOKENS_A_TRY, _MOST_RETRIES = 200, 4
_RACE_SHARE, _MOST_RACE_SHARE, _GRPO_SHARE = 0.25, 2 / 3, 0.15
# Below this, GRPO's share buys under ten steps, which move a model at random.
_LEAST_TOKENS_FOR_GRPO = 300_000
_SEEDS_A_KIND = 28
_PLANS = 8


def write_recipe(task: Task, problems: int, tokens: int, has_test: bool) -> Table:
    race: Table = {"kind": "race", "tokens": math.ceil(_RACE_SHARE * tokens)}
    race["limit"] = math.ceil(_MOST_RACE_SHARE * tokens)
    rounds: Table = {"kind": "rounds", "tokens": tokens}
    rounds["anchors"] = min(tokens // 1000, RoundsStage().anchors)
    # A fresh problem gives a lesson for far fewer tokens than a retry, while there are any.
    rounds["retries"] = min(max(tokens // (_TOKENS_A_TRY * problems), 1), _MOST_RETRIES)
    rl: Table = {"kind": "rl", "method": "plain", "tokens": tokens, "patience": 1}
    rl |= {"batch": 12, "rollouts": 4, "lr": 3e-5, "schedule": "constant", "lora": {"rank": 16}}
    data = {} if has_test else {"held_out_test": min(problems // 5, _MOST_HELD_OUT_TEST)}
    stages = {"before": {"kind": "eval"}, "race": race, "rounds": rounds}
    if task.form in ("labels", "json", "tools"):
        # Their prompts begin alike, and each micro-batch computes that beginning once.
        rounds["micro_batch_tokens"] = 2048
    if task.form in ("labels", "json"):
        # The gold answer is the whole reply, so there is nothing to sample for.
        race["guides"] = ["answers"]
        rounds |= {"mini_batch": 16, "lr": 4e-4, "epochs": 3}
        # An anchor has several times the tokens of such a lesson.
        rounds["anchor_share"] = 0.05
        # Every row is a lesson here, and the gain is seldom so small that many must confirm it.
        rows = problems - data.get("held_out_test", 0)
        if (fewer := max(rows // 16, _FEWEST_HELD_OUT)) < default_count(rows):
            data["held_out"] = fewer
    elif tokens >= _LEAST_TOKENS_FOR_GRPO:
        rounds["tokens"] -= round(_GRPO_SHARE * tokens)
        stages["rl"] = rl
    stages["after"] = {"kind": "eval"}
    return {"format": FORMAT, "data": data, "prompt": task.prompt, "stages": stages}


def add_library(recipe: Table, task: Task, problems: Sequence[Problem], examples: Any) -> None:
    """Search a library of induced actions before the race, which its templates then enter."""
    _check_working(task, "--templates")
    library = {"kind": "library", "induce": True, "examples": examples}
    library["seeds"] = _SEEDS_A_KIND * len(find_kinds(problems))
    recipe["stages"] = {"before": {}, "library": library} | recipe["stages"]


def add_plans(recipe: Table, task: Task, tokens: int, teacher: str | None) -> None:
    """Go on from the taught model to Explore-Execute Chain, on about `tokens` more: half for
    synthesis, and a quarter each for RL and the scorer."""
    _check_working(task, "--plans")
    stages, cap = recipe["stages"], task.prompt["max_tokens"]
    stages["routes"] = {"kind": "synthesis", "rollouts": True}
    stages["routes"] |= {"writer": teacher, "temperature": 0.0}
    stages["routes"] |= {"problems": max(3 * tokens // (2 * cap), 1), "plan_tokens": cap // 2}
    stages["sft"] = {"kind": "sft", "batch": 8, "epochs": 2, "lr": 3e-4, "lora": {"rank": 16}}
    stages["explore"] = {"kind": "rl", "method": "plans", "tokens": tokens * 5 // 4, "patience": 2}
    stages["explore"] |= {"batch": 12, "mini_batch": 4, "rollouts": 4, "temperature": 1.0}
    stages["explore"] |= {"lr": 3e-5, "lora": {"rank": 16}, "plans": {"execution_temperature": 0}}
    stages["explore"] |= {"algorithm": "grpo", "normalize": "token"}
    stages["explore"] |= {"rewards": ["answer", "working_in_plan"]}
    stages["scorer"] = {"kind": "scorer", "problems": max(tokens // (4 * cap), 16), "plans": _PLANS}
    stages["after_plans"] = {"kind": "eval", "strategy": ["greedy", "plan-score"]}
    stages["after_plans"]["budget"] = _PLANS


def _check_working(task: Task, option: str) -> None:
    if task.form in ("labels", "json", "tools"):
        raise StratagemError(
            f"{option} needs a task whose replies show their working in text, and this one is "
            f"{task.description}. Leave it out."
        )
