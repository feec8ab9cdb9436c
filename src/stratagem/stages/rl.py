"""The RL stage: its config, and the choice of the method that writes its rollouts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import isabstract
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import field_serializer, field_validator, model_validator

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.plugins import load_plugin, plugin_name
from stratagem.core.problem import Problem
from stratagem.methods.base import Method
from stratagem.methods.e2c.rollout import ExploreExecute, PlanConfig
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.growth import LibraryGrowth, LibraryMethod
from stratagem.methods.templaterl.library import STARTER
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.templaterl.library_watcher import LibraryFileWatcher
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.writer import Writer
from stratagem.models.encoder import Encoder
from stratagem.rl.samples import Demonstrate
from stratagem.stages.context import ModelLoader, StageContext
from stratagem.stages.loop import load_for_training
from stratagem.stages.rl_loop import MethodFactory, RLConfig, RLLoop


class RLStage(RLConfig):
    kind: Literal["rl"] = "rl"
    method: str | Callable[..., Any] = "templates"
    """`templates`, `plans`, `plain` for unguided rollouts, or `module:name` of a Method class."""
    guidance: GuidanceConfig = GuidanceConfig()
    plans: PlanConfig = PlanConfig()

    @property
    def needs_library(self) -> bool:
        return self.method == "templates" or bool(self.guidance.growth)

    def method_factory(self) -> MethodFactory:
        """The rollout method's constructor. `run_rl` swaps in TemplateRL, which needs a library."""
        found: Any = self.method
        if isinstance(found, str) and ":" not in found:
            known = {
                "templates": Plain,
                "plans": partial(ExploreExecute, config=self.plans),
                "plain": Plain,
            }
            if found not in known:
                hint = suggest(found, [*known, "module:name"])
                raise StratagemError(f"There is no method '{found}'. {hint}")
            return known[found]  # type: ignore[return-value]
        found = load_plugin(found, "method") if isinstance(found, str) else found
        kind = found.func if isinstance(found, partial) else found
        if not (isinstance(kind, type) and issubclass(kind, Method)) or isabstract(kind):
            raise StratagemError(
                f"The method '{plugin_name(self.method)}' must be a subclass of stratagem.Method "
                "with an async `rollout(self, problem, index, seed)`."
            )
        return found

    @field_serializer("method")
    def _name_method(self, method: Any) -> str:
        return plugin_name(method)

    @field_validator("method", mode="before")
    @classmethod
    def _refuse_instances(cls, method: Any) -> Any:
        if isinstance(method, Method):
            raise ValueError("give the class, or a functools.partial of it, and not an instance.")
        return method

    @model_validator(mode="before")
    @classmethod
    def _default_rewards(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and values.get("method") == "plans":
            return {"rewards": ("answer", "length", "instruction"), **values}
        return values

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        templates = self.guidance.templates
        if self.guidance.unaided >= self.rollouts:
            raise ValueError("no rollout is left to guide. Lower guidance.unaided.")
        if self.method != "templates":
            return self
        if self.rollouts % templates:
            raise ValueError(
                f"{self.rollouts} rollouts cannot be split evenly over {templates} templates. "
                "Make rollouts a multiple of guidance.templates."
            )
        if self.baseline == "template" and self.rollouts == templates:
            raise ValueError("a template's baseline needs two rollouts or more. Raise rollouts.")
        return self


def run_rl(
    stage: RLStage,
    context: StageContext,
    models: ModelLoader,
    problems: Sequence[Problem],
    library: Path,
    library_source: Path | None,
    sampled_before: int,
    demonstrate: Demonstrate | None = None,
) -> dict[str, Any]:
    """Run an RL stage. `library_source` is the file that the run's library was copied from, which a
    user may edit too. `sampled_before` is earlier stages' tokens that count against the budget."""
    name, method, watcher = context.folder.name, stage.method_factory(), None
    if stage.tokens and sampled_before >= stage.tokens:
        raise StratagemError(
            f"The stages before '{name}' sampled {sampled_before:,} tokens, and "
            f"stages.{name}.tokens allows the run {stage.tokens:,}. Raise it."
        )
    if stage.needs_library:
        watcher = LibraryFileWatcher(library, library_source, context.folder)
        method = _with_library(method, stage, context, models, watcher)
    given = (problems, stage, context, method, sampled_before, demonstrate)
    loop = RLLoop(load_for_training(stage, context), *given)
    results, steps = loop.train()
    if watcher and isinstance(loop.method, LibraryMethod):
        final = watcher.hand_back(loop.method.updater.library, len(steps))
        results["templates"] = len(final.templates)
    return results | {
        **({"plans": True} if stage.method == "plans" else {}),
        "sampled_tokens": sum(step["tokens"]["sampled"] for step in steps),
        "no_signal": fmean(step["no_signal"] for step in steps),
    }


def _with_library(
    inner: MethodFactory,
    stage: RLStage,
    context: StageContext,
    models: ModelLoader,
    watcher: LibraryFileWatcher,
) -> MethodFactory:
    config, miner = stage.guidance, None
    if config.miner and config.growth == "model":
        helper = models.load_helper(config.miner)
        miner = Writer(helper.engine, helper.prompter, 0.0)
    # A stage that resumes takes its checkpoint's library, so the file may be broken.
    resumes = any(context.folder.glob("checkpoints/step-*"))
    shared = (STARTER if resumes else load_library(watcher.files["run"]), config, miner, watcher)
    if stage.method != "templates":
        return lambda writer: LibraryGrowth(inner(writer), writer, *shared)
    encoder = Encoder(config.encoder, str(context.engine.torch_device()))
    grader, seed = context.grader, context.seed
    return lambda writer: TemplateRL(writer, *shared, encoder=encoder, grader=grader, seed=seed)
