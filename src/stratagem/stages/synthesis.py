"""The synthesis stage: writes the plans and executions that E2C's SFT trains on."""

from collections.abc import Sequence, Set
from contextlib import ExitStack
from itertools import chain
from random import Random
from typing import Literal

from pydantic import Field

from stratagem.core.files import Journal
from stratagem.core.problem import Problem, refuse_tools
from stratagem.core.prompts import PromptFormat
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import run_sync
from stratagem.methods.e2c.dataset import Synthesizer, write_examples
from stratagem.methods.e2c.synthesis import FROM_DATA, SynthesisConfig
from stratagem.stages.base import (
    Artifact,
    Artifacts,
    Data,
    Needs,
    Results,
    Source,
    Stage,
    StageContext,
)
from stratagem.teaching.guides import read_guides
from stratagem.teaching.race import read_heats
from stratagem.teaching.routes import Solved, gather_routes, plan_routes

# A problem takes several requests in turn, and is stored only after the last.
_SYNTHESES_AT_ONCE = 256


class SynthesisStage(Stage, SynthesisConfig):
    kind: Literal["synthesis"] = "synthesis"
    data: Source = None
    """The problems; data.train by default."""
    problems: int = Field(default=50_000, ge=1)
    """How many of them are tried, chosen at random."""
    rollouts: bool = False
    """Distil the verified rollouts of an earlier race and rounds: for a problem that was solved by
    several routes, each of them. A route whose plans the writer cannot execute gets one plan."""

    def needs(self, made: Set[Artifact]) -> Needs:
        graded = self.mode != "plans_only" or self.solutions == "sampled"
        model = False if self.writer == FROM_DATA else self.writer or True
        takes: set[Artifact] = {"guides"} if self.rollouts else set()
        data = {"data": Data(self.data, graded)}
        return Needs(data=data, takes=takes, makes={"examples"}, model=model)

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        chains = (self.solutions != "data") + (self.mode == "causal")
        each = min(self.plan_tokens, prompt.max_tokens) + chains * prompt.most_tokens
        if self.rollouts:
            # A problem may have several routes.
            return self.problems * each
        return 0 if self.writer == FROM_DATA else min(len(problems), self.problems) * each

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        chosen, models = list(inputs.problems["data"]), inputs.model
        refuse_tools(chosen, "Synthesis")
        Random(derive_seed(context.seed, "synthesis")).shuffle(chosen)
        writer, conditions, at_once = None, None, _SYNTHESES_AT_ONCE
        with ExitStack() as stack:
            if self.writer != FROM_DATA:
                model = models.load_helper(self.writer, True) if self.writer else models.load()
                writer = stack.enter_context(model).writer(self.temperature, self.top_p)
                conditions, at_once = model.conditions, min(model.concurrency, at_once)
            store = Synthesizer(
                writer, conditions, context.grader, context.seed, context.folder, at_once
            )
            results: Results = {"mode": self.mode}
            # A run that has solved nothing falls back on solutions that the writer samples.
            if self.rollouts and (solved := _read_routes(chosen, context, inputs)[: self.problems]):
                attempts, results["shared_plans"] = run_sync(plan_routes(solved, store, self))
                chosen = [each.problem for each in solved]
            else:
                chosen = chosen[: self.problems]
                attempts = run_sync(store.attempt(chosen, self))
            return results | write_examples(chosen, attempts, store, context.prompter)


def _read_routes(
    problems: Sequence[Problem], context: StageContext, inputs: Artifacts
) -> list[Solved]:
    records = chain(read_heats(inputs.files("heats")), *map(Journal, inputs.files("trajectories")))
    choices = read_guides(inputs.files("guides")[-1]).kinds
    return gather_routes(problems, records, choices, context.prompter)
