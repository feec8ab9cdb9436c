"""Which rows of the files in experiments/results answer which question."""

import json
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class View(NamedTuple):
    """Arms against each other."""

    grid: str
    baselines: tuple[str, ...]
    arms: tuple[str, ...]
    shows_training: bool = False
    by_kind: bool = False
    """Compare on the first source only, and give every source's kinds in a second table."""

    def rows(self) -> list[Row]:
        rows = self.all_rows()
        return [row for row in rows if not self.by_kind or row["data"] == rows[0]["data"]]

    def all_rows(self) -> list[Row]:
        return _rows(self.grid, self.arms)


class Budgets(NamedTuple):
    """Strategies over their budgets, for each model. Its first arm holds its reference."""

    grid: str
    arms: dict[str, tuple[str, ...]]
    reference: str = "self-consistency@32"

    def curves(self, model: str) -> dict[str, dict[int, Row]]:
        found: dict[str, dict[int, Row]] = {}
        for row in _rows(self.grid, self.arms[model]):
            strategy, _, budget = row["setting"].partition("@")
            found.setdefault(strategy, {})[int(budget or 1)] = row
        return found

    def baseline(self, model: str) -> Row:
        [row] = (r for r in _rows(self.grid, self.arms[model]) if r["setting"] == self.reference)
        return row

    def allowance(self, model: str) -> float:
        """The aim is the reference's accuracy on this many tokens."""
        return float(self.baseline(model)["tokens_per_problem"] / 4)


_GUIDANCE = (
    *("untrained", "prompt", "random-library", "library", "grpo", "prompt-grpo", "sft"),
    *("random-templates", "templates-half", "templates"),
)
_PLANS = ("lambda-1", "lambda-2", "credit", "templates-for-plans")

VIEWS: dict[str, View | Budgets] = {
    "guidance": View("guidance", ("grpo",), _GUIDANCE, by_kind=True),
    "plans": View(
        "plans",
        ("sft-grpo", "plans-start"),
        ("solutions-start", "sft-grpo", "plans-start", *_PLANS),
    ),
    "routes": View("sft", ("solutions",), ("solutions", "plans", "one-route")),
    "mends": View(
        "mends",
        ("sft-grpo-wide", "one-route-start"),
        ("sft-grpo-wide", "plans-wide", "one-route-start", "one-route-wide"),
    ),
    "strategies": Budgets(
        "strategies",
        {
            "plans": ("chains", "plans"),
            "solutions": ("solutions", "trees", "sketches", "templates"),
        },
    ),
    "adaptation": View(
        "adaptation",
        ("full", "alpha-100"),
        ("solutions-start", "full", "plans-start", "alpha-100", "alpha-10", "alpha-0", "one-route"),
        shows_training=True,
    ),
}


def kinds(rows: list[Row]) -> list[str]:
    """The stages or the sources that tell an arm's evaluations apart, if it has several."""
    stages, sources = ([row[key].partition("::")[0] for row in rows] for key in ("stage", "data"))
    return next((names for names in (stages, sources) if len(set(names)) > 1), [""] * len(rows))


def _rows(grid: str, arms: tuple[str, ...]) -> list[Row]:
    summary = json.loads((Path(__file__).with_name("results") / f"{grid}.json").read_bytes())
    return [
        row | {"trained_tokens": sum(summary["arms"][arm]["trained_tokens"].values())}
        for arm in arms
        for row in summary["results"]
        if row["arm"] == arm
    ]
