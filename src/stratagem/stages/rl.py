"""The RL stage: its keys, and the method that writes its rollouts."""

import logging
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from inspect import isabstract
from typing import Any, Literal, Self

from pydantic import field_serializer, field_validator, model_validator

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.plugins import load_plugin, plugin_name
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.methods.base import Method
from stratagem.methods.e2c.rewards import PLAN_REWARDS
from stratagem.methods.e2c.rollout import ExploreExecute, PlanConfig
from stratagem.methods.plain import Plain
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.growth import LibraryGrowth, LibraryMethod
from stratagem.methods.templaterl.library import STARTER
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.templaterl.library_watcher import LibraryFileWatcher
from stratagem.methods.templaterl.retrieval import MOST_RETRIEVAL_TOKENS
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.models.devices import EngineConfig
from stratagem.models.encoder import Encoder
from stratagem.rl.imitation import Demonstrations
from stratagem.rl.rewards import NEED_ANSWERS, Reward, assign_rewards, load_rewards
from stratagem.stages.base import Artifact, Artifacts, Data, Needs, StageContext
from stratagem.stages.library import read_search_rollouts
from stratagem.stages.loop import Loop, load_for_training
from stratagem.stages.rl_loop import MethodFactory, RLConfig, RLLoop
from stratagem.stages.training import TrainingStage
from stratagem.stages.validation import Measure, measure_accuracy
from stratagem.trainer.trainer import load_loss

logger = logging.getLogger(__name__)

_METHODS: dict[str, type[Method]] = {
    "templates": TemplateRL,
    "plans": ExploreExecute,
    "plain": Plain,
}


class RLStage(RLConfig, TrainingStage):
    kind: Literal["rl"] = "rl"
    method: str | Callable[..., Any] = "templates"
    """`templates`, `plans`, `plain` for unguided rollouts, or `module:name` of a Method class."""
    guidance: GuidanceConfig = GuidanceConfig()
    plans: PlanConfig = PlanConfig()

    @property
    def follows_templates(self) -> bool:
        return self.method == "templates"

    @property
    def writes_plans(self) -> bool:
        return self.method == "plans"

    @property
    def needs_library(self) -> bool:
        return self.follows_templates or bool(self.guidance.growth)

    @property
    def needs_answers(self) -> bool:
        return any(reward in NEED_ANSWERS for reward in self.rewards)

    def needs(self, made: Set[Artifact]) -> Needs:
        makes: set[Artifact] = {"model", "trajectories"}
        if self.writes_plans or "plans" in made:
            makes.add("plans")
        return Needs(
            data={"data": Data(answers=self.needs_answers)},
            takes={"library"} if self.needs_library else set(),
            makes=makes,
            helpers=[self.guidance.miner] if self.guidance.growth == "model" else [],
        )

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        super().check(name, made, prompter, engine)
        # So that a user's broken code fails now, and not after the earlier stages.
        load_rewards(self, prompter, PLAN_REWARDS), load_loss(self), self._load_method()
        if self.writes_plans and "plans" not in made:
            logger.warning(
                "The stage '%s' rewards plans, and nothing has taught the model their tags. Put an "
                "SFT stage first, or set prompt.plans=true.",
                name,
            )

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        rollout = prompt.most_tokens + MOST_RETRIEVAL_TOKENS * self.needs_library
        group = self.rollouts * (1 + self.resample) * rollout
        total = self.draws(len(problems)) * group
        return min(total, self.tokens + self.batch * group) if self.tokens else total

    def make_loop(self, context: StageContext, inputs: Artifacts) -> Loop:
        name, uses_library = context.folder.name, self.needs_library or inputs.files("guides")
        kinds = ("race", "rounds", "rl", *["library"] * bool(uses_library))
        counted = (each for each in inputs.earlier.values() if each["kind"] in kinds)
        spent = sum(each.get("sampled_tokens", 0) for each in counted)
        if self.tokens and spent >= self.tokens and not self.patience:
            raise StratagemError(
                f"The stages before '{name}' sampled {spent:,} tokens, and stages.{name}.tokens "
                f"allows the run {self.tokens:,}. Raise it."
            )
        if self.writes_plans:
            context = replace(context, prompter=context.prompter.but(plans=True))
        shown, method = None, self._make_method(context, inputs)
        if self.imitation and self.follows_templates:
            records = read_search_rollouts(inputs, context.prompter)
            shown = Demonstrations(records, inputs.seeds, context.prompter)
        model = load_for_training(self, context)
        loop = RLLoop(model, inputs.problems["data"], self, context, method, spent, shown)
        measures: dict[str, Measure] = {"accuracy": measure_accuracy} if self.needs_answers else {}
        if self.rewards != ("answer",):
            measures["reward"] = partial(_measure_reward, loop.rl_step.rewards)
        updater = loop.method.updater if isinstance(loop.method, LibraryMethod) else None
        get_library = (lambda: updater.library) if updater else None
        loop.validation = self.make_validation(context, inputs, get_library, measures=measures)
        return loop

    def _load_method(self) -> Any:
        """The method's class, or a partial of it."""
        found: Any = self.method
        if isinstance(found, str) and ":" not in found:
            if found not in _METHODS:
                hint = suggest(found, [*_METHODS, "module:name"])
                raise StratagemError(f"There is no method '{found}'. {hint}")
            return _METHODS[found]
        found = load_plugin(found, "method") if isinstance(found, str) else found
        kind = found.func if isinstance(found, partial) else found
        if not (isinstance(kind, type) and issubclass(kind, Method)) or isabstract(kind):
            raise StratagemError(
                f"The method '{plugin_name(self.method)}' must be a subclass of stratagem.Method "
                "with an async `rollout(self, problem, index, seed)`."
            )
        return found

    def _make_method(self, context: StageContext, inputs: Artifacts) -> MethodFactory:
        """Give the method its config and, if it takes one, the library."""
        method, config, miner = self._load_method(), self.guidance, None
        method = partial(method, config=self.plans) if self.writes_plans else method
        if not self.needs_library:
            return method
        if config.miner and config.growth == "model":
            miner = inputs.model.load_helper(config.miner).writer()
        watcher = LibraryFileWatcher(inputs.library, inputs.library_source, context.folder)
        # A stage that resumes takes its checkpoint's library, so the file may be broken.
        resumes = any(context.folder.glob("checkpoints/step-*"))
        library = STARTER if resumes else load_library(inputs.library)
        if not self.follows_templates:
            return lambda w: LibraryGrowth(method(w), w, library, config, miner, watcher)
        return partial(
            method,
            library=library,
            config=config,
            miner=miner,
            watcher=watcher,
            encoder=Encoder(config.encoder, str(context.engine.torch_device())),
            grader=context.grader,
            seed=context.seed,
        )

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
        name = values.get("method") if isinstance(values, Mapping) else None
        method = _METHODS.get(name) if isinstance(name, str) else None
        return {"rewards": method.default_rewards, **values} if method else values

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        templates = self.guidance.templates
        if self.guidance.unaided >= self.rollouts:
            raise ValueError("no rollout is left to guide. Lower guidance.unaided.")
        if self.follows_templates and self.rollouts % templates:
            raise ValueError(
                f"{self.rollouts} rollouts cannot be split evenly over {templates} templates. "
                "Make rollouts a multiple of guidance.templates."
            )
        if self.follows_templates and self.baseline == "template" and self.rollouts == templates:
            raise ValueError("a template's baseline needs two rollouts or more. Raise rollouts.")
        return self


def _measure_reward(rewards: dict[str, Reward], rollouts: Sequence[Rollout]) -> list[float | None]:
    assign_rewards(rollouts, rewards)
    return [rollout.reward for rollout in rollouts]
