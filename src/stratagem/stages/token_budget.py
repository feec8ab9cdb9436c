"""Training to a budget of sampled tokens."""

import math
from dataclasses import dataclass, field

from stratagem.trainer.config import TrainConfig

_RECENT = 3


@dataclass(slots=True)
class TokenBudget:
    tokens: int
    first_cost: int
    """What a step is taken to cost before any has been taken."""
    costs: list[int] = field(default_factory=list)
    """The tokens of each step so far."""

    @property
    def steps(self) -> int:
        """The total steps, estimated from the mean tokens of the last three."""
        recent = self.costs[-_RECENT:] or [self.first_cost]
        more = round((self.tokens - sum(self.costs)) * len(recent) / max(sum(recent), 1))
        return max(len(self.costs) + max(more, 0), 1)

    def share_after(self, cost: int) -> float:
        """The share of the budget that is spent after `cost` more tokens."""
        return (sum(self.costs) + cost) / self.tokens

    def learning_rate(self, config: TrainConfig, cost: int) -> float:
        """The rate for a step of this cost. It is scheduled by tokens, as the number of steps is
        unknown until near the end."""
        if (before := self.share_after(0)) < config.warmup:
            return config.lr * min(self.share_after(cost) / config.warmup, 1)
        if config.schedule == "constant" or config.warmup == 1:
            return config.lr
        progress = min((before - config.warmup) / (1 - config.warmup), 1)
        return config.lr * (1 + math.cos(math.pi * progress)) / 2
