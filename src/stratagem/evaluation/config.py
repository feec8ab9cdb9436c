"""The settings of an evaluation."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from stratagem.core.config import OneOrMore
from stratagem.core.errors import suggest
from stratagem.strategies import STRATEGIES, StrategyConfig


def _check_name(name: str) -> str:
    if name not in STRATEGIES:
        raise ValueError(f"there is no strategy '{name}'. {suggest(name, STRATEGIES)}")
    return name


StrategyName = Annotated[str, AfterValidator(_check_name)]


class Setting(NamedTuple):
    strategy: str
    budget: int
    samples: int
    config: StrategyConfig

    def described(self) -> dict[str, Any]:
        """The setting as a dict, with only the keys that its strategy reads."""
        keys = ("temperature", "top_p", *STRATEGIES[self.strategy].keys)
        named = {"strategy": self.strategy, "budget": self.budget, "samples": self.samples}
        values = self.config.model_dump(mode="json")
        return named | {key: values[key] for key in keys}

    @property
    def needs_scorer(self) -> bool:
        return STRATEGIES[self.strategy].needs_scorer or self.config.scored


class EvalConfig(StrategyConfig):
    strategy: OneOrMore[StrategyName] | None = None
    """greedy, or sample when samples is above 1."""
    budget: OneOrMore[Annotated[int, Field(ge=1)]] = (4,)
    """How many chains, thoughts, plans or templates a strategy draws."""
    samples: int = Field(default=1, ge=1)
    """Independent attempts at each problem; accuracy is their mean."""
    limit: int | None = Field(default=None, ge=1)
    """Evaluate only the first usable problems of each source."""
    judge_adherence: bool = False
    """Have the judge rate how each execution keeps to its plan."""
    steering: bool = False
    """Also execute another problem's plan and a corrupted one, and report the loss in accuracy."""

    @model_validator(mode="before")
    @classmethod
    def _growth_defaults(cls, values: Any) -> Any:
        grows = isinstance(values, Mapping) and values.get("growth")
        return {"strategy": "templates", "budget": 5, **values} if grows else values

    @model_validator(mode="after")
    def _check_growth(self) -> Self:
        if self.growth and (self.strategy != ("templates",) or self.budget[1:] or self.samples > 1):
            raise ValueError(
                "a growing library meets each problem once. Use growth with the strategy templates "
                "alone, one budget and one sample."
            )
        return self

    @property
    def needs_library(self) -> bool:
        return any(STRATEGIES[name].needs_library for name in self.strategy or ())

    @property
    def is_guided(self) -> bool:
        """Whether templates guide its first strategy, which gives a stage's accuracy."""
        return STRATEGIES[self.settings()[0].strategy].needs_library

    @property
    def needs_scorer(self) -> bool:
        return any(setting.needs_scorer for setting in self.settings())

    def settings(self) -> list[Setting]:
        settings = []
        for name in self.strategy or ["greedy" if self.samples == 1 else "sample"]:
            strategy = STRATEGIES[name]
            given = {key: getattr(self, key) for key in StrategyConfig.model_fields}
            given["scored"] &= "scored" in strategy.keys
            config, samples = StrategyConfig(**given | strategy.fixed), self.samples
            executes = "execution_temperature" in strategy.keys and config.execution_temperature
            if not (config.temperature or executes):
                # Further samples would only repeat the first.
                config, samples = config.but(top_p=1.0), 1
            budgets = self.budget if strategy.takes_budget else [1]
            settings += [Setting(name, budget, samples, config) for budget in budgets]
        return list(dict.fromkeys(settings))
