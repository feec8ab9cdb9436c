"""A training loop that samples, and so may end at a budget of sampled tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from stratagem.core import ranks
from stratagem.stages.base import Results, StageContext
from stratagem.stages.loop import Loop
from stratagem.stages.token_budget import TokenBudget
from stratagem.trainer.config import TrainConfig
from stratagem.trainer.optimizer import learning_rate


class BudgetConfig(TrainConfig):
    tokens: int | None = Field(default=None, ge=1)
    """End at the step nearest to this many sampled tokens, counting those of earlier stages that it
    builds on. Steps or epochs, if stated too, may end it sooner."""

    def draws(self, available: int) -> int:
        if self.tokens and not (self.steps or self.epochs):
            # An upper bound, as every problem costs at least one token.
            return self.tokens
        return super().draws(available)


class BudgetedLoop(Loop):
    config: BudgetConfig

    def __init__(
        self,
        model: Any,
        items: Sequence[Any],
        config: BudgetConfig,
        context: StageContext,
        sampled_before: int,
        kl: bool = False,
    ) -> None:
        """`sampled_before` is earlier stages' tokens that count against the budget."""
        super().__init__(model, items, config, context, kl)
        most = config.batch * self.rollouts_an_item * context.prompter.format.max_tokens
        self.budget = TokenBudget(max((config.tokens or 0) - sampled_before, 1), first_cost=most)

    @property
    def steps(self) -> int:
        return min(super().steps, self.budget.steps) if self.config.tokens else super().steps

    def state(self) -> dict[str, Any]:
        return {"sampled": self.budget.costs}

    def restore(self, state: dict[str, Any]) -> None:
        self.budget.costs = state["sampled"]

    def results(self) -> Results:
        return super().results() | {
            "trajectories": f"{self.context.folder.name}/trajectories.jsonl",
            "sampled_tokens": sum(step["tokens"]["sampled"] for step in self.history),
        }

    def learning_rate(self, step: int, cost: int, by_steps: float) -> float:
        """The learning rate, scheduled by tokens or by steps, whichever will run out first."""
        config, steps = self.config, super().steps
        if not config.tokens:
            return by_steps
        if (config.steps or config.epochs) and step / steps >= self.budget.share_after(cost):
            return learning_rate(config, step, steps)
        return self.budget.learning_rate(config, cost)

    def count_tokens(self) -> dict[str, int]:
        """This rank's running totals."""
        computed = self.policy.logprob_model.computed_tokens
        return self.engine.token_counts() | {"trainer_computed": computed}

    def spent_since(self, before: Mapping[str, int]) -> dict[str, int]:
        counts = ranks.gather({name: n - before[name] for name, n in self.count_tokens().items()})
        return {name: sum(each[name] for each in counts) for name in before}
