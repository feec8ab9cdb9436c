"""The SFT stage: supervised training on plans and executions, plans alone, or solutions."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import Field

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.plan_tags import TAGS, knows_plans
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.training import Metrics, TrainingSample
from stratagem.core.trajectory import Trajectory
from stratagem.data.holdout import hold_out
from stratagem.methods.e2c.examples import teach_plan
from stratagem.methods.e2c.format import measure_plan
from stratagem.methods.e2c.mixture import count_full_sft_tokens, draw_base_examples
from stratagem.methods.rollouts import Rollout
from stratagem.methods.solutions import split_turns, teach_solution
from stratagem.models.devices import EngineConfig
from stratagem.models.tag_tokens import add_tag_tokens
from stratagem.stages.base import Artifact, Artifacts, Data, Needs, Results, Source, StageContext
from stratagem.stages.loop import Loop, load_for_training
from stratagem.stages.training import TrainingStage
from stratagem.stages.validation import Measure, measure_accuracy
from stratagem.trainer.config import LossConfig, SFTConfig
from stratagem.trainer.trainer import Trainer

logger = logging.getLogger(__name__)


class _Target(NamedTuple):
    teach: Callable[[Problem, Prompter], Trajectory]
    needs: str


_TARGETS = {
    "plans": _Target(teach_plan, "`plan` and `execution` columns, which a synthesis stage writes"),
    "plans_only": _Target(
        partial(teach_plan, plan_only=True), "a `plan` column, which a synthesis stage writes"
    ),
    "solutions": _Target(teach_solution, "a column of worked solutions"),
}


class SFTExample(NamedTuple):
    """A row and its target. It is tokenised on use, as a large set's ids would fill memory."""

    problem: Problem
    target: str

    def sample(self, prompter: Prompter) -> TrainingSample:
        return TrainingSample.of(_TARGETS[self.target].teach(self.problem, prompter).spans, ce=1.0)


class SFTStage(SFTConfig, TrainingStage):
    kind: Literal["sft"] = "sft"
    target: Literal["plans", "plans_only", "solutions"] = "plans"
    """What is taught: plans with their executions, plans alone (EF-SFT), or ordinary solutions."""
    data: Source = None
    """The examples; by default those that an earlier stage wrote, or else data.train."""
    alpha: float | None = Field(default=None, ge=0, lt=1)
    """The share of whole examples from base_data; 0.1 for plans_only, and otherwise 0."""
    base_data: Source = None
    """A source or a run folder; by default the examples that the model's own run synthesised."""
    tags: Literal["text", "tokens"] = "text"
    """`tokens` adds the four tags to a tokenizer that lacks them."""
    max_length: int | None = Field(default=None, ge=2)
    """Examples with more tokens, prompt included, are left out; the model's context by default."""

    @property
    def share(self) -> float:
        return (0.1 if self.target == "plans_only" else 0.0) if self.alpha is None else self.alpha

    def needs(self, made: Set[Artifact]) -> Needs:
        written = self.data is None and "examples" in made
        sources = {"data": self.data} if not written else {}
        sources |= {"base_data": self.base_data} if self.share else {}
        return Needs(
            data={key: Data(each, answers=False, replies=True) for key, each in sources.items()},
            takes={"examples"} if written else set(),
            makes={"model"} if self.target == "solutions" else {"model", "plans"},
            model=self.validates,
        )

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        super().check(name, made, prompter, engine)
        adds = self.tags == "tokens" and not prompter.added_tokens.issuperset(TAGS)
        if adds and (self.lora.rank or engine.sampler == "vllm"):
            cause = "LoRA trains no embedding" if self.lora.rank else "vLLM cannot grow its own"
            raise StratagemError(
                f"The stage '{name}' adds tokens to the embedding, and {cause}. Set "
                f"stages.{name}.tags=text."
            )

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        return 0

    def make_loop(self, context: StageContext, inputs: Artifacts) -> Loop:
        model, old = load_for_training(self, context), context.prompter
        plans = self.target != "solutions"
        teaches_format = plans and not knows_plans(old)
        if self.tags == "tokens":
            add_tag_tokens(model, old.tokenizer, TAGS)
        # Made anew, as the vocabulary may have grown.
        prompter = Prompter(
            old.tokenizer,
            old.format.but(plans=plans),
            old.context_length,
            old.eos_ids,
            old.image_processor,
        )
        context, problems, held = (
            replace(context, prompter=prompter),
            inputs.problems["data"],
            inputs.validation,
        )
        if self.validates and not held:
            held, problems = hold_out(problems)
        name = f"the stage '{context.folder.name}'"
        examples, dropped = self._usable(problems, self.target, prompter, name)
        mixed = []
        if self.share:
            whole, _ = self._usable(inputs.problems["base_data"], "plans", prompter, "base_data")
            mixed = draw_base_examples(len(examples), whole, self.share, context.seed)
        loop = SFTLoop(model, [*examples, *mixed], self, context)
        loop.counts = {"plans": plans, "taught_format": teaches_format, "dropped": dropped}
        loop.counts |= {"taught": len(examples), "taught_from_base": len(mixed)}
        if self.target == "plans_only":
            tokens = count_full_sft_tokens([each.problem for each in examples], prompter)
            epochs = loop.draws / len(loop.items)
            loop.counts |= {"full_sft_tokens": round(tokens * epochs)} if tokens else {}

        measures: dict[str, Measure] = {"well_formed": _measure_form} if teaches_format else {}
        if any(context.grader.gradable(held)):
            measures["accuracy"] = measure_accuracy

        def teach(problem: Problem) -> TrainingSample:
            return SFTExample(problem, self.target).sample(prompter)

        has_loss = not teaches_format and any(teach(problem).target_ids for problem in held)
        if self.validates and not (measures or has_loss):
            raise StratagemError(
                f"No validation problem of {name} has an answer or a reply to teach. Give "
                "data.validation one of the two, or leave it out."
            )
        loop.validation = self.make_validation(
            context, inputs, problems=held, measures=measures, teach=teach if has_loss else None
        )
        return loop

    def _usable(
        self, problems: Sequence[Problem], target: str, prompter: Prompter, name: str
    ) -> tuple[list[SFTExample], dict[str, int]]:
        """The examples, and how many were dropped for each reason. A long one is dropped, as
        truncating it would teach no ending."""
        longest = min(self.max_length or prompter.context_length, prompter.context_length)
        if target == "solutions":
            problems = [turn for problem in problems for turn in split_turns(problem)]
        kept, dropped = [], Counter[str]()
        for example in (SFTExample(problem, target) for problem in problems):
            if not (sample := example.sample(prompter)).target_ids:
                dropped["no_label"] += 1
            elif len(sample.input_ids) >= longest:
                dropped["too_long"] += 1
            else:
                kept.append(example)
        needs = _TARGETS[target].needs
        causes = {
            "no_label": f'have nothing to teach (target = "{target}" needs {needs})',
            "too_long": f"are longer than {longest} tokens (see max_length)",
        }
        told = " and ".join(f"{count} {causes[reason]}" for reason, count in dropped.items())
        if not kept:
            raise StratagemError(
                f"None of the {len(problems)} examples of {name} can be used: {told}."
            )
        if dropped:
            logger.warning("Of the %d examples of %s, %s. Left out.", len(problems), name, told)
        return kept, dict(dropped)


def _measure_form(rollouts: Sequence[Rollout]) -> list[float | None]:
    return [float(measure_plan(each.trajectory).get("well_formed", 0)) for each in rollouts]


class SFTLoop(Loop):
    def __init__(
        self, model: Any, examples: Sequence[SFTExample], config: SFTConfig, context: StageContext
    ) -> None:
        super().__init__(model, examples, config, context)
        self.trainer = Trainer(self.policy, LossConfig(normalize="token"))
        self.counts: Results = {}

    def step(
        self, batch: Sequence[SFTExample], step: int, lr: float
    ) -> tuple[Metrics, list[Metrics]]:
        samples = [example.sample(self.context.prompter) for example in ranks.shard(batch)]
        before = self.policy.logprob_model.computed_tokens
        update = self.trainer.train_step([samples], lr)
        computed = sum(ranks.gather(self.policy.logprob_model.computed_tokens - before))
        return {
            **{key: update[key] for key in ("loss", "grad_norm", "skipped_updates")},
            "tokens": {"trained": update["trained_tokens"], "trainer_computed": computed},
            "seconds": {"update": round(update["seconds"], 3)},
        }, []

    def note(self, metrics: Metrics) -> str:
        return f"loss {metrics['loss'] or 0:.3f}"

    def results(self) -> Results:
        return super().results() | self.counts | {"loss": self.history[-1]["loss"]}
