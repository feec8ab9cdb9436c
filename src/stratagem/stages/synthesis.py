"""The synthesis stage: writes the plans and executions that E2C's SFT trains on."""

from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack
from random import Random
from typing import Any, Literal

from pydantic import Field

from stratagem.core.files import Journal
from stratagem.core.formats import settings_key
from stratagem.core.problem import Problem, refuse_tools
from stratagem.core.prompts import PromptFormat
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import run_sync
from stratagem.methods.e2c.dataset import synthesize
from stratagem.methods.e2c.synthesis import FROM_DATA, Synthesis, SynthesisConfig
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
from stratagem.teaching.race import read_heats
from stratagem.teaching.routes import gather_routes

# A problem takes several requests in turn, and is stored only after the last.
_SYNTHESES_AT_ONCE = 256


class SynthesisStage(Stage, SynthesisConfig):
    kind: Literal["synthesis"] = "synthesis"
    data: Source = None
    """The problems; data.train by default."""
    problems: int = Field(default=50_000, ge=1)
    """How many of them are tried, chosen at random."""
    rollouts: bool = False
    """Distil the verified rollouts of an earlier race and rounds: for a problem that was solved in
    several ways, each of them."""

    def needs(self, made: Set[Artifact]) -> Needs:
        graded = self.mode != "plans_only" or self.solutions == "sampled"
        model = False if self.writer == FROM_DATA else self.writer or True
        takes: set[Artifact] = {"guides"} if self.rollouts else set()
        data = {"data": Data(self.data, graded)}
        return Needs(data=data, takes=takes, makes={"examples"}, model=model)

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        chains = (self.solutions != "data") + (self.mode == "causal")
        each = min(self.plan_tokens, prompt.max_tokens) + chains * prompt.most_tokens
        return 0 if self.writer == FROM_DATA else min(len(problems), self.problems) * each

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        chosen, models = list(inputs.problems["data"]), inputs.model
        refuse_tools(chosen, "Synthesis")
        Random(derive_seed(context.seed, "synthesis")).shuffle(chosen)
        if self.rollouts:
            chosen = gather_routes(chosen, _read_rollouts(inputs))
        writer, conditions, at_once = None, None, _SYNTHESES_AT_ONCE
        with ExitStack() as stack:
            if self.writer != FROM_DATA:
                model = models.load_helper(self.writer, True) if self.writer else models.load()
                writer = stack.enter_context(model).writer(self.temperature, self.top_p)
                conditions, at_once = model.conditions, min(model.concurrency, at_once)

            def begin(problem: Problem) -> Synthesis:
                return Synthesis(problem, writer, context.grader, self, context.seed)

            # The writer is identified by its weights or name, so an endpoint's URL may change.
            keys = self.model_dump(exclude={"problems", "data", "writer"})
            settings, chosen = settings_key(conditions, keys), chosen[: self.problems]
            work = synthesize(chosen, begin, context.prompter, context.folder, settings, at_once)
            return {"mode": self.mode, **run_sync(work)}


def _read_rollouts(inputs: Artifacts) -> Iterator[dict[str, Any]]:
    yield from read_heats(inputs.files("heats"))
    for file in inputs.files("trajectories"):
        yield from Journal(file)
