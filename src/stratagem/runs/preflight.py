"""Checks a recipe before any data or weights are loaded, and gathers what its stages need."""

import logging
from pathlib import Path
from typing import NamedTuple

from stratagem.core.errors import StratagemError
from stratagem.core.plan_tags import knows_plans
from stratagem.core.plugins import require
from stratagem.core.prompts import Prompter
from stratagem.runs.origin import Origin, find_origin
from stratagem.runs.recipe import Recipe
from stratagem.stages.base import Artifact, Needs

logger = logging.getLogger(__name__)


class Preflight(NamedTuple):
    needs: dict[str, Needs]
    library: Path | None
    """A library that the run starts with."""


def check_recipe(recipe: Recipe, origin: Origin, prompter: Prompter) -> Preflight:
    for tracker in recipe.trackers or ():
        require(tracker, tracker, "Tracking")
    brought: dict[Artifact, object] = {"library": origin.library, "scorer": origin.scorer}
    brought["plans"] = knows_plans(prompter)
    made, library, all_needs = {name for name in brought if brought[name]}, origin.library, {}
    for name, stage in recipe.stages.items():
        needs = all_needs[name] = stage.needs(made)
        if "library" in needs.takes and "library" not in made:
            library, made = Path("starter"), made | {"library"}
            warn_of_starter()
        _check_needs(name, needs, made, recipe, origin)
        stage.check(name, made, prompter, recipe.engine)
        if "model" in needs.makes:
            made -= {"scorer", "plans"}
        made |= needs.makes
    return Preflight(all_needs, library)


def warn_of_starter() -> None:
    logger.warning(
        "No library is named, so the shipped starter library guides. For one that suits your "
        "problems, use `stratagem library build` or a library stage."
    )


def explain_missing_scorer(subject: str) -> StratagemError:
    return StratagemError(
        f"{subject} needs a learned scorer, and the model has none. Add a stage with "
        'kind = "scorer" after the last training stage of its recipe, and run that again.'
    )


def _check_needs(
    name: str, needs: Needs, made: set[Artifact], recipe: Recipe, origin: Origin
) -> None:
    if origin.endpoint and needs.makes & {"model", "scorer"}:
        cause = "trains, and an endpoint cannot be trained"
        if "scorer" in needs.makes:
            cause = "reads hidden states, which an endpoint does not give"
        raise StratagemError(f"The stage '{name}' {cause}. Set model to a hub id or a folder.")
    for missing in sorted(needs.takes - made):
        if missing == "scorer":
            raise explain_missing_scorer(f"The stage '{name}'")
        raise StratagemError(f"The stage '{name}' takes {missing}. Put one that makes it first.")
    reads_train = "data" in needs.data and needs.data["data"].source is None
    for split in filter(None, [needs.split, "train" if reads_train else None]):
        if getattr(recipe.data, split) is None and not (
            split == "eval" and recipe.data.held_out_test
        ):
            raise StratagemError(f"The stage '{name}' needs problems. Set data.{split}.")
    for model in (needs.model, *needs.helpers, *needs.alone):
        if isinstance(model, str):
            (helper := find_origin(model)).prompter(helper.prompt, recipe.engine)
