"""Everything about a run that can be checked before weights are loaded."""

import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.models import load_prompter
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.data import Audit
from stratagem.grading import Grader
from stratagem.methods.templates.library import Library
from stratagem.runs.folder import Origin
from stratagem.runs.recipe import EvalStage, LibraryStage, Recipe, RLStage
from stratagem.runs.sources import Sources
from stratagem.training.rollouts import Rewards

logger = logging.getLogger(__name__)


class Plan:
    def __init__(self, recipe: Recipe, origin: Origin, grader: Grader) -> None:
        self.recipe, self.origin, self.grader = recipe, origin, grader
        stages = recipe.stages.values()
        training = [stage for stage in stages if isinstance(stage, RLStage)]
        search = next((s for s in stages if isinstance(s, LibraryStage) and not s.file), None)
        self._check_stages()
        recipe.engine.torch_device()
        self.prompter = load_prompter(origin.weights, recipe.prompt, recipe.engine)
        for stage in training:
            # Only to meet a user's broken code now, and not after the stages before it.
            Rewards(stage, self.prompter)
            stage.method_class()

        sources = Sources(self.prompter, grader, recipe.seed)
        self.data: dict[str, Any] = {}
        """The audit's counts, for `train` and for each source of `eval`."""
        self.eval: dict[str, list[Problem]] = {}
        if recipe.data.eval is not None:
            audits = sources.for_evaluation(recipe.data.eval)
            self.eval = {name: found.kept for name, found in audits.items()}
            self.data["eval"] = {name: _described(found) for name, found in audits.items()}
        self.seeds: list[Problem] = []
        self.train: list[Problem] = []
        if training or search:
            held_out = [problem for problems in self.eval.values() for problem in problems]
            graded = any("answer" in stage.rewards for stage in training)
            found = sources.for_training(recipe.data.train, held_out, graded)
            self.train, self.data["train"] = found.kept, _described(found)
        if search:
            count = _seed_count(search.seeds, len(self.train), bool(training))
            self.seeds, self.train = split_seeds(self.train, count, recipe.seed)

    def _check_stages(self) -> None:
        has_library = self.origin.library is not None
        for name, stage in self.recipe.stages.items():
            data = "eval" if isinstance(stage, EvalStage) else "train"
            if isinstance(stage, LibraryStage):
                has_library = True
                if stage.file:
                    Library.load(Path(stage.file))
                    continue
            elif stage.needs_library and not has_library:
                raise StratagemError(
                    f"The stage '{name}' uses templates, and no library comes before it. Add an "
                    'earlier stage with kind = "library", or choose an unguided method or strategy.'
                )
            if getattr(self.recipe.data, data) is None:
                raise StratagemError(f"The stage '{name}' needs problems. Set data.{data}.")


def _described(found: Audit) -> dict[str, Any]:
    return found.counts() | {"fingerprint": fingerprint([problem.key for problem in found.kept])}


def split_seeds(
    problems: Sequence[Problem], count: int, seed: int
) -> tuple[list[Problem], list[Problem]]:
    """A random choice, as files are often sorted by topic or level; and the other problems."""
    order = list(problems)
    Random(derive_seed(seed, "seeds")).shuffle(order)
    return order[:count], order[count:]


def _seed_count(wanted: int, available: int, leave_for_training: bool) -> int:
    most = available // 2 if leave_for_training else available
    if not most:
        raise StratagemError(
            "data.train has one usable problem, and search and RL need one each. Add problems."
        )
    if wanted > most:
        logger.warning("Only %d of the %d seeds are searched: data.train is small.", most, wanted)
    return min(wanted, most)
