"""Which rows of the files in experiments/results answer which question."""

import json
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]

_TOKENS = ("sampled", "trained")


class View(NamedTuple):
    """Arms against each other."""

    grid: str
    baselines: tuple[str, ...]
    arms: tuple[str, ...]
    tokens: str = ""
    """`sampled` or `trained`, to show those tokens of each arm."""

    def rows(self) -> list[Row]:
        """Those of the first source."""
        rows = _rows(self.grid, self.arms)
        return [row for row in rows if row["data"] == rows[0]["data"]]


class Budgets(NamedTuple):
    """One arm's strategies over their budgets."""

    grid: str
    arm: str
    baselines: tuple[str, ...]
    """Settings of that arm, as STAGE/SETTING."""

    def curves(self) -> dict[str, dict[int, Row]]:
        found: dict[str, dict[int, Row]] = {}
        for row in _rows(self.grid, (self.arm,)):
            strategy, _, budget = row["setting"].partition("@")
            name = strategy + ", scored" * (row["stage"] == "scored")
            found.setdefault(name, {})[int(budget or 1)] = row
        return dict(sorted(found.items(), key=lambda each: (each[0] != "greedy", each[0])))


_GUIDANCE = (
    *("untrained", "prompt", "random-library", "library", "grpo", "prompt-grpo", "sft"),
    *("random-templates", "templates-half", "templates"),
)
_PLANS = ("solutions-sft", "grpo", "plans-sft", "weight-2", "plans")

VIEWS: dict[str, View | Budgets] = {
    "guidance": View("guidance", ("grpo",), _GUIDANCE),
    "plans": View("explore", ("grpo", "plans-sft"), _PLANS, tokens="sampled"),
    "strategies": Budgets("strategies", "sft", ("chains/greedy", "chains/self-consistency@32")),
    "gsm8k": Budgets("gsm8k", "untrained", ("test/greedy", "test/self-consistency@4")),
    "adaptation": View(
        "adaptation",
        ("full", "untrained"),
        ("untrained", "full", "full-quarter", "ef-sft"),
        tokens="trained",
    ),
}


def _rows(grid: str, arms: tuple[str, ...]) -> list[Row]:
    summary = json.loads((Path(__file__).with_name("results") / f"{grid}.json").read_bytes())
    return [
        row | {kind: sum(summary["arms"][arm][f"{kind}_tokens"].values()) for kind in _TOKENS}
        for arm in arms
        for row in summary["results"]
        if row["arm"] == arm
    ]
