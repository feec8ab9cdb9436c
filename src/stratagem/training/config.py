"""Settings of the RL loop. The defaults are those of the TemplateRL paper."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.training.advantages import Algorithm

Normalizer = Literal["constant", "sequence", "token"]


class RLConfig(Config):
    steps: int = Field(default=500, ge=1)
    """How many batches are sampled and trained on."""
    batch: int = Field(default=128, ge=1)
    """Problems in a step."""
    rollouts: int = Field(default=16, ge=2)
    """Rollouts of each problem."""
    temperature: float = Field(default=0.8, gt=0)
    """Rollouts are sampled, and scored, at this temperature."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """For sampling only: log-probabilities are over the whole vocabulary."""
    rewards: OneOrMore[str | Callable[..., Any]] = ("answer",)
    """`answer` is 1 for a right final answer; `module:name` is a reward function. They add up."""
    reward_weights: OneOrMore[float] | None = None
    """One for each reward; 1 by default."""
    algorithm: Algorithm = "dr_grpo"
    """How rewards become advantages."""
    baseline: Literal["problem", "template"] = "problem"
    """Compare a rollout with all of its problem's, or with those of its own template."""
    normalize: Normalizer | None = None
    """Divide the loss by the token cap, by each rollout's length, or by the batch's tokens.
    `sequence` for grpo and `constant` otherwise."""
    mask_truncated: bool = False
    """Leave truncated rollouts out of the loss. They still count in the baseline."""
    clip_low: float = Field(default=0.2, ge=0, le=1)
    """The probability ratio is clipped at 1 - clip_low."""
    clip_high: float = Field(default=0.2, ge=0)
    """The probability ratio is clipped at 1 + clip_high."""
    kl: float = Field(default=0.0, ge=0)
    """The weight of the KL penalty towards the model that the stage started from."""
    mini_batch: int | None = Field(default=None, ge=1)
    """Problems in an update; the whole batch by default."""
    lr: float = Field(default=3e-6, ge=0)
    """AdamW's peak learning rate."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The learning rate after the warm-up."""
    warmup: float = Field(default=0.1, ge=0, le=1)
    """The share of steps over which the learning rate rises."""
    weight_decay: float = Field(default=0.0, ge=0)
    """For matrices; norms and biases are not decayed."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradients are scaled down to this norm."""
    micro_batch_tokens: int | None = Field(default=None, ge=1)
    """Tokens in a backward pass: 1,024 on a CPU and 8,192 elsewhere. Changes no result."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory. Changes no result."""
    checkpoint_every: int = Field(default=25, ge=1)
    """Steps between checkpoints. The newest two are kept."""

    @property
    def normalizer(self) -> Normalizer:
        return self.normalize or ("sequence" if self.algorithm == "grpo" else "constant")

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.reward_weights and len(self.reward_weights) != len(self.rewards):
            raise ValueError(f"reward_weights needs {len(self.rewards)} values, one per reward.")
        return self

    @field_serializer("rewards")
    def _name_rewards(self, rewards: tuple[Any, ...]) -> list[str]:
        return [reward if isinstance(reward, str) else _name(reward) for reward in rewards]


def _name(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
