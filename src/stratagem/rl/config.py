"""The settings of rollouts, rewards and advantages. Defaults are the TemplateRL paper's."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.core.plugins import plugin_name

Algorithm = Literal["dr_grpo", "grpo", "rloo"]


class RolloutConfig(Config):
    rollouts: int = Field(default=16, ge=2)
    """Rollouts of each problem."""
    temperature: float = Field(default=0.8, gt=0)
    """Rollouts are sampled, and scored, at this temperature."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """For sampling only: log-probabilities are over the whole vocabulary."""
    rewards: OneOrMore[str | Callable[..., Any]] = ("answer",)
    """Built-in rewards by name, and reward functions as `module:name`. They add up."""
    reward_weights: OneOrMore[float] | None = None
    """One for each reward; 1 by default."""
    reward_format: Literal["strings", "messages"] | None = None
    """How a reward function in TRL's form gets prompts and completions; guessed by default."""
    reward_timeout: float = Field(default=1800, gt=0)
    """The seconds in which a reward function has to score a step's rollouts."""
    length_valid: int | None = Field(default=None, ge=0)
    """The `length` reward is 0 up to this many tokens; half of prompt.max_tokens by default."""
    length_buffer: int | None = Field(default=None, ge=1)
    """It then falls to -1 over this many; half of prompt.max_tokens by default."""
    algorithm: Algorithm = "dr_grpo"
    """How rewards become advantages."""
    min_std: float = Field(default=0.0, ge=0)
    """For grpo: a floor on the standard deviation, so that a small reward stays small."""
    baseline: Literal["problem", "template"] = "problem"
    """Compare a rollout with all of its problem's, or with those of its own template."""
    mask_truncated: bool = False
    """Leave truncated rollouts out of the loss. They still count in the baseline."""
    truncated_reward: float = Field(default=0.5, ge=0, le=1)
    """The share of a positive reward that a rollout keeps if it reached the cap. The answer cue
    lets such a rollout be right, and at 1 a model can learn never to stop."""
    cue_weight: float = Field(default=0.2, ge=0)
    """The weight of a cross-entropy term on an injected answer cue and on the end of turn after its
    answer. It teaches the model to declare its answer, as it must once it is exported."""
    imitation: float = Field(default=0.0, ge=0)
    """The weight of a log-likelihood term on right rollouts, action prompts included."""
    resample: int = Field(default=0, ge=0)
    """How often a group whose advantages are all 0 may be replaced by one for another problem."""
    staleness: int = Field(default=0, ge=0, le=16)
    """How many steps ahead sampling may run, and so how many steps old a token may be."""

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.reward_weights and len(self.reward_weights) != len(self.rewards):
            raise ValueError(f"reward_weights needs {len(self.rewards)} values, one per reward.")
        return self

    @field_serializer("rewards")
    def _name_rewards(self, rewards: tuple[Any, ...]) -> list[str]:
        return list(map(plugin_name, rewards))
