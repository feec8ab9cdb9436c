"""What an evaluation measures."""

from typing import Annotated, NamedTuple

from pydantic import Field, field_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.core.errors import suggest
from stratagem.strategies import STRATEGIES


class Setting(NamedTuple):
    strategy: str
    budget: int
    samples: int
    temperature: float
    top_p: float


class EvalConfig(Config):
    strategy: OneOrMore[str] | None = None
    """greedy, sample, self-consistency or templates. greedy, or sample when samples is above 1."""
    budget: OneOrMore[Annotated[int, Field(ge=1)]] = (4,)
    """Rollouts that vote, for self-consistency and templates."""
    samples: int = Field(default=1, ge=1)
    """Independent attempts at each problem; accuracy is their mean."""
    temperature: float = Field(default=0.9, ge=0)
    """For every strategy but greedy."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """For every strategy but greedy."""
    limit: int | None = Field(default=None, ge=1)
    """Evaluate only the first usable problems of each source."""

    @field_validator("strategy")
    @classmethod
    def _check_names(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name not in STRATEGIES:
                raise ValueError(f"there is no strategy '{name}'. {suggest(name, STRATEGIES)}")
        return names

    @property
    def needs_library(self) -> bool:
        return any(STRATEGIES[name].needs_library for name in self.strategy or ())

    def settings(self) -> list[Setting]:
        settings = []
        for name in self.strategy or ["greedy" if self.samples == 1 else "sample"]:
            strategy = STRATEGIES[name]
            temperature = self.temperature if strategy.temperature is None else strategy.temperature
            # At temperature 0 further samples would only repeat the first.
            sampling = (self.samples, temperature, self.top_p) if temperature else (1, 0.0, 1.0)
            budgets = self.budget if strategy.takes_budget else [1]
            settings += [Setting(name, budget, *sampling) for budget in budgets]
        return list(dict.fromkeys(settings))
