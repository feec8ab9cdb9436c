"""Which rows of the files in experiments/results answer which question."""

import json
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class View(NamedTuple):
    grid: str
    baselines: tuple[str, ...]
    arms: tuple[str, ...]
    stage: str | None = None

    def rows(self) -> list[Row]:
        file = Path(__file__).with_name("results") / f"{self.grid}.json"
        summary = json.loads(file.read_bytes())
        return [
            row
            for arm in self.arms
            for row in summary["results"]
            if row["arm"] == arm and self.stage in (None, row["stage"])
        ]


_GUIDANCE = ("untrained", "grpo", "templates", "fading")
_LONG = ("untrained-long", "grpo-long")
_LIBRARIES = ("templates", "random-templates", "cot-only", "one-template", "four-templates")
_PLANS = ("lambda-1", "lambda-2", "credit", "templates-for-plans")

VIEWS = {
    "mawps": View("mawps", ("grpo/guided", "grpo/unguided"), (*_GUIDANCE, *_LONG)),
    "arithmetic": View("arithmetic", ("grpo/guided", "grpo/unguided"), (*_GUIDANCE, "fading-half")),
    "search": View("mawps", ("templates/guided",), _LIBRARIES, stage="guided"),
    "plans": View(
        "plans",
        ("sft-grpo", "plans-start"),
        ("solutions-start", "sft-grpo", "plans-start", *_PLANS),
    ),
}


def kinds(rows: list[Row]) -> list[str]:
    """The stages that tell an arm's evaluations apart, if it has several."""
    stages = [row["stage"] for row in rows]
    return stages if len(set(stages)) > 1 else [""] * len(rows)
