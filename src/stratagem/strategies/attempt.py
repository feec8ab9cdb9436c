"""What a test-time strategy is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.core.sampler import Meter, Sampler
from stratagem.core.scoring import Part, Scorer
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.core.trajectory import Messages, Role, Trajectory, context_ids
from stratagem.methods.e2c.planner import Plan, Planner
from stratagem.methods.templaterl.library import STARTER, Library
from stratagem.methods.templaterl.retrieval import Embedder
from stratagem.methods.writer import Writer, final_answer
from stratagem.strategies.config import StrategyConfig
from stratagem.verifiers import Grader, Vote


@dataclass(frozen=True, slots=True, kw_only=True)
class Tools:
    writer: Writer
    judge: Writer
    merger: Writer
    miner: Writer
    encoder: Embedder
    grader: Grader
    library: Library = STARTER
    scorer: Scorer | None = None

    def through(self, wrap: Callable[[Sampler], Sampler]) -> "Tools":
        """A copy with `wrap` applied to each model's sampler."""
        writers = {name: getattr(self, name) for name in ("writer", "judge", "merger", "miner")}
        return replace(self, **{n: replace(w, sampler=wrap(w.sampler)) for n, w in writers.items()})


@dataclass(frozen=True, slots=True)
class Outcome:
    trajectories: Sequence[Trajectory]
    """Their answers are put to a vote."""
    weights: Sequence[float] | None = None
    considered: Sequence[str] = ()
    """The plans, templates or thoughts that the strategy chose among."""
    scores: Sequence[float] = ()
    """The learned score of each plan that was considered, if they were scored."""


class Attempt:
    """One strategy's work on one problem. It never sees the gold answer.

    A seed follows from a sample's purpose and number, and never from the strategy or the budget,
    so that attempts at one problem can share their samples.
    """

    def __init__(
        self, problem: Problem, tools: Tools, config: StrategyConfig, budget: int, seed: int
    ) -> None:
        self.problem, self.config, self.budget, self._seed = problem.blind(), config, budget, seed
        self.written, self.read, self.fallbacks = Counter[str](), Counter[str](), Counter[str]()
        self.tools = tools.through(lambda sampler: Meter(sampler, self.written, self.read))
        self.writer = replace(self.tools.writer, temperature=config.temperature, top_p=config.top_p)
        self.planner = Planner(self.writer, config.execution_temperature)
        self.plan_tokens = config.plan_cap(self.writer.prompter.format.max_tokens)

    def seed(self, *purpose: object) -> int:
        return derive_seed(self._seed, *purpose)

    async def plans(self) -> list[Plan]:
        """Sample `budget` plans, and drop the empty ones."""
        drafted = await all_of(
            self.planner.draft(self.problem, self.seed("plan", number), self.plan_tokens)
            for number in range(self.budget)
        )
        if empty := sum(not plan.text for plan in drafted):
            self.fallbacks["empty_plan"] += empty
        # If all are empty, keep one, so that the problem is still attempted.
        return [plan for plan in drafted if plan.text] or drafted[:1]

    async def execute(self, plan: Plan, number: int = 0) -> Trajectory:
        return await self.planner.execute(self.problem, plan, self.seed("execution", number))

    async def rewrite(self, messages: Messages, role: Role, instead: Plan) -> Plan:
        """The merger's new plan, or `instead` if it writes none."""
        planner = Planner(self.tools.merger.at(0))
        plan = await planner.ask_for_plan(self.problem, messages, 0, self.plan_tokens, role)
        if not plan.text:
            self.fallbacks[role] += 1
        return plan if plan.text else instead

    def score(self, part: Part, trajectories: Sequence[Trajectory]) -> list[float]:
        """Learned scores. The scorer writes nothing, and what it reads is counted."""
        assert self.tools.scorer
        self.read["score"] += sum(map(len, {context_ids(each.spans) for each in trajectories}))
        return self.tools.scorer.score(part, trajectories)

    def score_plans(self, plans: Sequence[Plan]) -> list[float]:
        if len(drafts := [plan.draft for plan in plans if plan.draft]) < len(plans):
            raise StratagemError(
                "Only plans that the model writes between its tags can be scored. Use a model that "
                "was trained on plans, or another strategy."
            )
        return self.score("plan", drafts)

    def vote(
        self, trajectories: Sequence[Trajectory], weights: Sequence[float] | None = None
    ) -> Vote:
        answers = [final_answer(trajectory) for trajectory in trajectories]
        return self.tools.grader.vote(answers, weights, problem=self.problem)

    def decide(self, outcome: Outcome) -> tuple[Vote, Trajectory]:
        """The vote, and the trajectory that stands for its winner."""
        vote = self.vote(outcome.trajectories, outcome.weights)
        return vote, outcome.trajectories[vote.members[0] if vote.members else 0]


@dataclass(frozen=True, slots=True)
class Strategy:
    write: Callable[[Attempt], Coroutine[Any, Any, Outcome]]
    takes_budget: bool = True
    needs_library: bool = False
    needs_scorer: bool = False
    uses_plans: bool = False
    keys: tuple[str, ...] = ()
    """The settings that it reads, beyond the temperature and top-p."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """The settings that it sets for itself."""


PLAN_KEYS = ("execution_temperature", "plan_tokens")
VOTE_KEYS = ("confidence", "scored")
JUDGE_KEYS = ("judge", "judge_tokens")
