"""Loads and audits all the problems that a recipe names, before any stage starts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from stratagem.core.config import flatten
from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.data import Audit
from stratagem.methods.e2c.examples import Example
from stratagem.rl.rewards import NEED_ANSWERS
from stratagem.runs.folder import RunFolder
from stratagem.runs.recipe import LibraryStage, Recipe, RLStage, SFTStage, SynthesisStage
from stratagem.runs.sources import Sources
from stratagem.stages.context import IN_MEMORY
from stratagem.verifiers.custom import CustomVerifier, as_verifier

logger = logging.getLogger(__name__)


@dataclass
class Datasets:
    eval: dict[str, list[Problem]] = field(default_factory=dict)
    validation: list[Problem] = field(default_factory=list)
    seeds: list[Problem] = field(default_factory=list)
    """The part of data.train that is searched."""
    train: list[Problem] = field(default_factory=list)
    own: dict[tuple[str, str], list[Problem]] = field(default_factory=dict)
    """The problems that a stage names for itself, by the stage and its key."""
    audits: dict[str, Any] = field(default_factory=dict)
    """The audit's counts and a fingerprint, for each source."""

    @property
    def held_out(self) -> list[Problem]:
        return [*self.validation, *(p for problems in self.eval.values() for p in problems)]


def load_datasets(
    recipe: Recipe,
    sources: Sources,
    readers: Sequence[str],
    base_examples: Path | None,
    begun_with: Mapping[str, Any],
) -> Datasets:
    """Load a recipe's data. `readers` are the stages that read data.train, `base_examples` those
    that the model's own run synthesised, and `begun_with` the `audits` of a resumed run."""
    data, earlier = Datasets(), flatten(begun_with)

    def graded(source: str, stages: Sequence[object]) -> bool:
        # A synthesis that began without its ungraded rows resumes without them.
        dropped = any(earlier.get(f"{source}.{reason}") for reason in ("no_answer", "ungradable"))
        return any(_needs_answers(s) or (dropped and isinstance(s, SynthesisStage)) for s in stages)

    def keep(stage: str, key: str, found: Audit) -> None:
        data.own[stage, key] = found.kept
        data.audits.setdefault("stages", {}).setdefault(stage, {})[key] = _described(found, True)

    if recipe.data.eval is not None:
        audits = sources.for_evaluation(recipe.data.eval)
        data.eval = {name: found.kept for name, found in audits.items()}
        data.audits["eval"] = {name: _described(found) for name, found in audits.items()}
    if recipe.data.validation is not None:
        # Choosing a checkpoint on a test problem would bias the result upwards.
        found = sources.for_training(recipe.data.validation, data.held_out)
        data.validation, data.audits["validation"] = found.kept, _described(found)
    if solvers := [recipe.stages[name] for name in readers if recipe.stages[name].kind != "sft"]:
        found = sources.for_training(recipe.data.train, data.held_out, graded("train", solvers))
        data.train, data.audits["train"] = found.kept, _described(found)
    if search := next((s for s in solvers if isinstance(s, LibraryStage)), None):
        count = _seed_count(search.seeds, len(data.train), len(solvers) > 1)
        data.seeds, data.train = split_seeds(data.train, count, recipe.seed)
    for name, stage in recipe.stages.items():
        if isinstance(stage, SynthesisStage) and stage.data is not None:
            needed = graded(f"stages.{name}.data", [stage])
            keep(name, "data", sources.for_training(stage.data, data.held_out, needed))
        if isinstance(stage, SFTStage):
            if (source := recipe.data.train if name in readers else stage.data) is not None:
                keep(name, "data", sources.for_teaching(source, data.held_out))
            if stage.share:
                base = _base_data(
                    name, base_examples if stage.base_data is None else stage.base_data
                )
                keep(name, "base_data", sources.for_teaching(base, data.held_out))
    return data


def _base_data(stage: str, source: Any) -> Any:
    if isinstance(source, str | Path) and _is_run(source):
        source = RunFolder(Path(source)).examples(whole=True)
    if source is None:
        raise StratagemError(
            f"The stage '{stage}' mixes in whole plan examples, and has none. Set "
            f"stages.{stage}.base_data to the examples.jsonl that the model learned from, or "
            f"stages.{stage}.alpha=0."
        )
    return source


def _is_run(source: str | Path) -> bool:
    return len(str(source)) < 255 and RunFolder(Path(source)).exists


def _needs_answers(stage: object) -> bool:
    if isinstance(stage, RLStage):
        return any(reward in NEED_ANSWERS for reward in stage.rewards)
    if isinstance(stage, LibraryStage):
        return stage.needs_answers
    if isinstance(stage, SynthesisStage):
        return stage.mode != "plans_only" or stage.solutions == "sampled"
    return False


def _described(found: Audit, with_replies: bool = False) -> dict[str, Any]:
    keys = [Example.of(problem).key if with_replies else problem.key for problem in found.kept]
    revision = {"revision": found.revision} if found.revision else {}
    return found.counts() | {"fingerprint": fingerprint(keys)} | revision | _answer_form(found.kept)


def _answer_form(problems: Sequence[Problem]) -> dict[str, Any]:
    """How all these problems are verified, where that is not the default. `Solver` takes it up."""
    forms = {(p.verifier and _name(p.verifier), p.answer_type, p.answer_pattern) for p in problems}
    names = ("verifier", "answer_type", "answer_pattern")
    form = {
        name: values[0]
        for name, values in zip(names, zip(*forms, strict=True), strict=True)
        if len(set(values)) == 1 and values[0] not in (None, "math", "choice")
    }
    if "verifier" in form:
        form.pop("answer_type", None)
    return {"answers": form} if form else {}


def _name(given: Any) -> str:
    verifier = as_verifier(given)
    if not isinstance(verifier, CustomVerifier):
        return "countdown"
    return verifier.name if verifier.importable else IN_MEMORY


def split_seeds(
    problems: Sequence[Problem], count: int, seed: int
) -> tuple[list[Problem], list[Problem]]:
    """Split into seed problems and the rest, at random, as files are often sorted by topic."""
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
