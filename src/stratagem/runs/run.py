"""Running a recipe."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import locked
from stratagem.core.hardware import out_of_memory_explained
from stratagem.grading import Grader
from stratagem.report import write_report
from stratagem.runs.folder import RunFolder
from stratagem.runs.memory import warn_unless_it_fits
from stratagem.runs.preflight import Preflight
from stratagem.runs.resolve import resolve_recipe
from stratagem.runs.stages import Stages
from stratagem.runs.workbench import check_engine

logger = logging.getLogger(__name__)


def run(
    recipe: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Run a shipped recipe or a TOML file in the folder `out`, or resume it there.

    `overrides` maps dotted recipe keys to values. There, data may be a list or a `Dataset`, and
    rewards may be functions. Returns what `summary.json` holds.
    """
    folder = RunFolder(Path(out))
    recipe_now, origin = resolve_recipe(recipe, overrides or {})
    check_engine(recipe_now.engine)
    with ranks.joined(recipe_now.engine.torch_device()), ExitStack() as stack:
        grader = stack.enter_context(Grader())
        stack.enter_context(out_of_memory_explained())
        checked = Preflight(recipe_now, origin, grader)
        warn_unless_it_fits(checked, ranks.size())

        def begin() -> None:
            folder.check(checked.recipe, checked.data)
            stack.enter_context(locked(folder.path))
            folder.begin(checked.recipe, checked.data)

        ranks.once(begin)
        # A run that fails or is stopped gets its report too.
        stack.callback(_report, folder.path)
        stages, done = Stages(checked, folder), ranks.once(folder.summary)["stages"]
        for name, stage in checked.recipe.stages.items():
            if name in done:
                logger.info("The stage '%s' is already done.", name)
                continue
            started = time.monotonic()
            results = {"kind": stage.kind, **stages.run(name, stage)}
            results["seconds"] = round(time.monotonic() - started, 1)
            ranks.once(partial(folder.finish_stage, name, results))
        return ranks.once(folder.summary)


def _report(folder: Path) -> None:
    try:
        if not ranks.rank():
            write_report([folder], folder / "report.html")
    except (StratagemError, OSError) as error:
        logger.warning("The report was not written: %s", error)


def check_run(recipe: str | Path, out: Path | None, overrides: Mapping[str, Any]) -> Preflight:
    """All that `run` checks first. Loads no weights and writes nothing."""
    resolved, origin = resolve_recipe(recipe, overrides)
    resolved.engine.torch_device()
    try:
        check_engine(resolved.engine)
    except StratagemError as error:
        # A cluster's recipe may be checked on a laptop.
        logger.warning("%s", error)
    with Grader() as grader:
        checked = Preflight(resolved, origin, grader)
    if out:
        RunFolder(out).check(checked.recipe, checked.data)
    return checked
