"""Checks a recipe before any data or weights are loaded."""

import logging
from pathlib import Path
from typing import NamedTuple

from stratagem.core.errors import StratagemError
from stratagem.core.plugins import require
from stratagem.core.prompts import Prompter
from stratagem.methods.e2c.format import TAGS, knows_plans
from stratagem.methods.e2c.synthesis import FROM_DATA
from stratagem.methods.templaterl.library_file import load_library
from stratagem.rl.rewards import load_rewards
from stratagem.runs.folder import RunFolder
from stratagem.runs.origin import Origin, find_origin
from stratagem.runs.recipe import (
    EvalStage,
    LibraryStage,
    Recipe,
    RLStage,
    ScorerStage,
    SFTStage,
    SynthesisStage,
)
from stratagem.trainer.trainer import load_loss

logger = logging.getLogger(__name__)


class Needs(NamedTuple):
    train_readers: list[str]
    """The stages that read data.train."""
    library: Path | None
    """A library that the run starts with."""


def validate_recipe(recipe: Recipe, origin: Origin, prompter: Prompter) -> Needs:
    for tracker in recipe.trackers or ():
        require(tracker, tracker, "Tracking")
    library, plans = origin.library, knows_plans(prompter)
    searched, examples, readers, helpers = False, False, [], list[str | None]()
    for name, stage in recipe.stages.items():
        if (
            isinstance(stage, RLStage | EvalStage)
            and stage.needs_library
            and not (library or searched)
        ):
            library = Path("starter")
            warn_of_starter()
        if isinstance(stage, SFTStage | RLStage):
            _check_training(name, stage, recipe, origin, prompter)
        match stage:
            case LibraryStage():
                searched = True
                helpers.append(stage.proposer)
                if stage.file:
                    load_library(Path(stage.file))
                readers += [name] * (not stage.file)
            case SynthesisStage():
                examples = True
                helpers.append(None if stage.writer == FROM_DATA else stage.writer)
                readers += [name] * (stage.data is None)
            case SFTStage():
                plans = stage.target != "solutions"
                readers += [name] * (stage.data is None and not examples)
            case RLStage():
                # So that a user's broken code fails now, and not after the earlier stages.
                load_rewards(stage, prompter), load_loss(stage), stage.method_factory()
                helpers.append(stage.guidance.miner)
                if stage.method == "plans" and not plans:
                    logger.warning(
                        "The stage '%s' rewards plans, and nothing has taught the model their "
                        "tags. Put an SFT stage first, or set prompt.plans=true.",
                        name,
                    )
                readers.append(name)
            case EvalStage():
                helpers += [stage.judge, stage.merger, stage.miner]
                _require(recipe, name, stage.split)
    _check_scorers(recipe, origin)
    for helper in map(find_origin, filter(None, helpers)):
        helper.prompter(helper.prompt, recipe.engine)
    for name in readers:
        _require(recipe, name, "train")
    return Needs(readers, library)


def warn_of_starter() -> None:
    logger.warning(
        "No library is named, so the shipped starter library guides. For one that suits your "
        "problems, use `stratagem library build` or a library stage."
    )


def missing_scorer(subject: str) -> StratagemError:
    return StratagemError(
        f"{subject} needs a learned scorer, and the model has none. Add a stage with "
        'kind = "scorer" after the last training stage of its recipe, and run that again.'
    )


def _check_scorers(recipe: Recipe, origin: Origin) -> None:
    fitted, rolled_out = bool(origin.scorer), False
    for name, stage in recipe.stages.items():
        if isinstance(stage, SFTStage | RLStage):
            fitted, rolled_out = False, rolled_out or isinstance(stage, RLStage)
        elif isinstance(stage, EvalStage) and stage.needs_scorer and not fitted:
            raise missing_scorer(f"The stage '{name}'")
        elif isinstance(stage, ScorerStage):
            if origin.endpoint:
                raise StratagemError(
                    f"The stage '{name}' reads hidden states, which an endpoint does not give. Set "
                    "model to a hub id or a folder."
                )
            other = RunFolder(Path(stage.run).expanduser()) if stage.run else None
            if not (other.exists and other.rollouts() if other else rolled_out):
                where = f"{stage.run} has finished none" if other else "none comes before it"
                raise StratagemError(
                    f"The stage '{name}' learns from an RL stage's rollouts, and {where}. Put it "
                    f"after one, or set stages.{name}.run to a run folder that has one."
                )
            fitted = True


def _check_training(
    name: str, stage: SFTStage | RLStage, recipe: Recipe, origin: Origin, prompter: Prompter
) -> None:
    engine = recipe.engine
    if origin.endpoint:
        raise StratagemError(
            f"The stage '{name}' trains, and an endpoint cannot be trained. Set model to a hub "
            "id or a folder."
        )
    if stage.validate_every:
        _require(recipe, name, "validation")
    served = engine.sampler == "vllm" and engine.vllm.servers
    samples = isinstance(stage, RLStage) or stage.validate_every
    if served and samples and engine.vllm.weights == "adapter" and not stage.lora.rank:
        raise StratagemError(
            f"engine.vllm.weights is adapter, and the stage '{name}' trains none. Set "
            f"stages.{name}.lora.rank, or engine.vllm.weights=disk."
        )
    adds = isinstance(stage, SFTStage) and stage.tags == "tokens"
    fixed_vocabulary = stage.lora.rank or engine.sampler == "vllm"
    if adds and fixed_vocabulary and not prompter.added_tokens.issuperset(TAGS):
        cause = "LoRA trains no embedding" if stage.lora.rank else "vLLM cannot grow its own"
        raise StratagemError(
            f"The stage '{name}' adds tokens to the embedding, and {cause}. Set "
            f"stages.{name}.tags=text."
        )


def _require(recipe: Recipe, stage: str, data: str) -> None:
    if getattr(recipe.data, data) is None:
        raise StratagemError(f"The stage '{stage}' needs problems. Set data.{data}.")
