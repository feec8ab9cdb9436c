"""Loads, audits and splits all the problems that a recipe names, before any stage starts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.data import Audit
from stratagem.data.audit import overlap_key
from stratagem.data.holdout import FEWEST_TO_SPLIT, hold_out, interleave_kinds
from stratagem.methods.e2c.examples import PlanExample
from stratagem.runs.folder import RunFolder
from stratagem.runs.kept_problems import name_verifier
from stratagem.runs.recipe import Recipe
from stratagem.runs.sources import Sources, is_own_task
from stratagem.stages.base import Data, Needs

logger = logging.getLogger(__name__)

HELD_OUT = "the test split of data.train"


@dataclass
class Datasets:
    eval: dict[str, list[Problem]] = field(default_factory=dict)
    validation: list[Problem] = field(default_factory=list)
    """Those of data.validation."""
    seeds: list[Problem] = field(default_factory=list)
    """The part of data.train that is searched."""
    train: list[Problem] = field(default_factory=list)
    stages: dict[str, dict[str, list[Problem]]] = field(default_factory=dict)
    """Each stage's problems, by the keys of its needs."""
    validated_on: dict[str, list[Problem]] = field(default_factory=dict)
    """For each stage that validates."""
    held_out: list[Problem] = field(default_factory=list)
    """What was taken out of the training data for that."""
    audits: dict[str, Any] = field(default_factory=dict)
    """The audit's counts and a fingerprint, for each source."""

    @property
    def unseen(self) -> list[Problem]:
        """The problems that nothing may learn from."""
        return [*self.validation, *self.held_out, *chain(*self.eval.values())]

    @property
    def learned(self) -> list[Problem]:
        return [*self.seeds, *(p for own in self.stages.values() for p in chain(*own.values()))]


def load_datasets(
    recipe: Recipe,
    needs: Mapping[str, Needs],
    sources: Sources,
    base_examples: Path | None,
    begun: RunFolder | None,
) -> Datasets:
    """Load a recipe's data. `base_examples` are those that the model's own run synthesised, and
    `begun` is the run's folder if it has work in it."""
    data, wanted = Datasets(), [each for own in needs.values() for each in own.data.values()]
    if recipe.data.held_out_test:
        found = sources.for_training(recipe.data.train)
        data.eval[HELD_OUT] = hold_out(found.kept, recipe.data.held_out_test)[0]
    if recipe.data.eval is not None:
        audits = sources.for_evaluation(recipe.data.eval, is_own_task(recipe.data.train))
        data.eval |= {name: found.kept for name, found in audits.items()}
        data.audits["eval"] = {name: _describe(found) for name, found in audits.items()}
    if recipe.data.validation is not None:
        graded = any(each.answers for each in wanted) or not wanted
        graded = graded or any(own.split == "validation" for own in needs.values())
        # Choosing a checkpoint on a test problem would bias the result upwards.
        found = sources.for_training(recipe.data.validation, data.unseen, graded)
        data.validation, data.audits["validation"] = found.kept, _describe(found)
    if shared := [each for each in wanted if each.source is None and not each.replies]:
        graded, quiet = any(each.answers for each in shared), HELD_OUT in data.eval
        found = sources.for_training(recipe.data.train, data.unseen, graded, quiet)
        data.train, data.audits["train"] = found.kept, _describe(found)
    for name, own in needs.items():
        data.stages[name] = {}
        for key, each in own.data.items():
            if each in shared:
                data.stages[name][key] = data.train
                continue
            source = _find_source(name, key, each, recipe, base_examples)
            if each.replies:
                found = sources.for_teaching(source, data.unseen)
            else:
                found = sources.for_training(source, data.unseen, each.answers)
            data.stages[name][key] = found.kept
            data.audits.setdefault("stages", {}).setdefault(name, {})[key] = _describe(found, True)
    _split_validation(data, recipe, needs, begun)
    if seeds := max(own.seeds for own in needs.values()):
        count = _count_seeds(seeds, len(data.train), leave_for_training=len(shared) > 1)
        data.seeds, data.train[:] = split_seeds(data.train, count, recipe.seed)
    return data


def _split_validation(
    data: Datasets, recipe: Recipe, needs: Mapping[str, Needs], begun: RunFolder | None
) -> None:
    """Give each stage that validates its problems: the user's, or rows held out of its own data,
    which no stage then sees. A stage that learns from examples uses the data behind them.

    Once a stage has learned, what was held out stays so, and what it learned from never is.
    """
    started = [name for name in needs if begun and data.stages[name] and begun.has_started(name)]
    split_before = begun.summary()["data"].get("held_out_for", []) if begun and started else []
    behind_examples: Sequence[Problem] = []
    splits = {}
    for name, own in needs.items():
        problems = data.stages[name].get("data")
        behind_examples = problems if problems and "examples" in own.makes else behind_examples
        if name in recipe.training and (recipe.training[name].validates or name in split_before):
            problems = problems or [problem for problem in behind_examples if problem.checkable]
            held, rest = interleave_kinds(data.validation), problems
            held, rest = (held, rest) if held else hold_out(problems, recipe.data.held_out)
            data.validated_on[name] = held
            splits[name] = set(map(overlap_key, held)) if len(rest) < len(problems) else set()
    learned = {overlap_key(p) for name in started for p in chain(*data.stages[name].values())}
    learned = learned.difference(*(splits.get(name, ()) for name in split_before))
    for name, keys in splits.items():
        if keys and not keys & learned:
            data.held_out += data.validated_on[name]
            data.audits.setdefault("held_out_for", []).append(name)
        elif data.validated_on[name] and not data.validation:
            data.audits.setdefault("validated_on_training", []).append(name)
    data.held_out = list({overlap_key(each): each for each in data.held_out}.values())
    taken = set(map(overlap_key, data.held_out))
    # In place, as several stages share data.train.
    for problems in {id(p): p for own in data.stages.values() for p in own.values()}.values():
        problems[:] = [p for p in problems if overlap_key(p) not in taken] if taken else problems
    data.audits["held_out"] = len(data.held_out)
    if "validated_on_training" in data.audits and recipe.data.held_out is None:
        logger.warning(
            "%s, so validation uses the training problems. That catches a model that breaks, but "
            "not one that only learns them by heart. Give data.validation, or more problems.",
            "The run has already learned from its data"
            if any(splits[name] for name in data.audits["validated_on_training"])
            else f"Fewer than {FEWEST_TO_SPLIT} problems are too few to hold any out",
        )


def _find_source(stage: str, key: str, data: Data, recipe: Recipe, examples: Path | None) -> Any:
    if key != "base_data":
        return recipe.data.train if data.source is None else data.source
    source = examples if data.source is None else data.source
    if isinstance(source, str | Path) and len(str(source)) < 255 and RunFolder(Path(source)).exists:
        source = RunFolder(Path(source)).examples(whole=True)
    if source is None:
        raise StratagemError(
            f"The stage '{stage}' mixes in whole plan examples, and has none. Set "
            f"stages.{stage}.base_data to the examples.jsonl that the model learned from, or "
            f"stages.{stage}.alpha=0."
        )
    return source


def _describe(found: Audit, with_replies: bool = False) -> dict[str, Any]:
    kept = found.kept
    keys = [PlanExample.of(problem).key if with_replies else problem.key for problem in kept]
    revision = {"revision": found.revision} if found.revision else {}
    chats = {"chats": True} if any(p.history or p.prefill or p.system for p in kept) else {}
    return (
        found.counts() | {"fingerprint": fingerprint(keys)} | revision | chats | _answer_form(kept)
    )


def _answer_form(problems: Sequence[Problem]) -> dict[str, Any]:
    """How all these problems are verified, where that is not the default. `Solver` takes it up."""
    forms = {
        (p.verifier and name_verifier(p.verifier), p.answer_type, p.answer_pattern)
        for p in problems
    }
    names = ("verifier", "answer_type", "answer_pattern")
    form = {
        name: values[0]
        for name, values in zip(names, zip(*forms, strict=True), strict=True)
        if len(set(values)) == 1 and values[0] not in (None, "math", "choice")
    }
    if "verifier" in form:
        form.pop("answer_type", None)
    return {"answers": form} if form else {}


def split_seeds(
    problems: Sequence[Problem], count: int, seed: int
) -> tuple[list[Problem], list[Problem]]:
    """Split into seed problems and the rest, at random, as files are often sorted by topic."""
    order = list(problems)
    Random(derive_seed(seed, "seeds")).shuffle(order)
    return order[:count], order[count:]


def _count_seeds(wanted: int, available: int, leave_for_training: bool) -> int:
    most = available // 2 if leave_for_training else available
    if not most:
        raise StratagemError(
            "data.train has one usable problem, and search and RL need one each. Add problems."
        )
    if wanted > most:
        logger.warning("Only %d of the %d seeds are searched: data.train is small.", most, wanted)
    return min(wanted, most)
