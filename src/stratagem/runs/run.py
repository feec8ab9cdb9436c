"""Running a recipe."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stratagem.core.files import locked
from stratagem.core.hardware import out_of_memory_explained
from stratagem.grading import Grader
from stratagem.runs.folder import RunFolder
from stratagem.runs.plan import Plan
from stratagem.runs.resolve import resolve_recipe
from stratagem.runs.stages import Stages

logger = logging.getLogger(__name__)


def run(
    recipe: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Run a shipped recipe or a TOML file in the folder `out`, or resume it there.

    `overrides` maps dotted recipe keys to values. There, data may be a list or a `Dataset`, and
    rewards may be functions. Returns what `summary.json` holds.
    """
    folder = RunFolder(Path(out))
    with Grader() as grader, out_of_memory_explained():
        plan = Plan(*resolve_recipe(recipe, overrides or {}), grader)
        folder.check(plan.recipe, plan.data)
        with locked(folder.path):
            folder.begin(plan.recipe, plan.data)
            stages = Stages(plan, folder)
            for name, stage in plan.recipe.stages.items():
                if name in folder.summary()["stages"]:
                    logger.info("The stage '%s' is already done.", name)
                    continue
                started = time.monotonic()
                results = stages.run(name, stage)
                seconds = round(time.monotonic() - started, 1)
                folder.finish_stage(name, {"kind": stage.kind, **results, "seconds": seconds})
    return folder.summary()


def check_run(recipe: str | Path, out: Path | None, overrides: Mapping[str, Any]) -> Plan:
    """All that `run` checks first. Loads no weights and writes nothing."""
    with Grader() as grader:
        plan = Plan(*resolve_recipe(recipe, overrides), grader)
    if out:
        RunFolder(out).check(plan.recipe, plan.data)
    return plan
