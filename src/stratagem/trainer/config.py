"""Settings of training. RL's defaults are those of the TemplateRL paper, and SFT's of E2C."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.core.plugins import plugin_name

Normalizer = Literal["constant", "sequence", "token"]

# GSPO's range is its paper's. CISPO has no lower bound, and ScaleRL's upper bound of 5.
_DEFAULT_CLIPS = {
    "cispo": {"clip_low": 1.0, "clip_high": 4.0},
    "gspo": {"clip_low": 3e-4, "clip_high": 4e-4},
}


class LoraConfig(Config):
    rank: int = Field(default=0, ge=0)
    """Above 0, adapters of this rank are trained and the other weights are frozen."""
    alpha: float | None = Field(default=None, gt=0)
    """An adapter is scaled by alpha / rank; twice the rank by default."""
    modules: OneOrMore[str] | None = None
    """The layers that get one; by default every linear layer but the last."""


class TrainConfig(Config):
    steps: int | None = Field(default=None, ge=1)
    """How many batches are trained on. It takes the place of epochs."""
    epochs: float | None = Field(default=None, gt=0)
    """How often the data is gone through."""
    batch: int = Field(default=128, ge=1)
    """Problems or examples in a step."""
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
    lora: LoraConfig = LoraConfig()
    micro_batch_tokens: int | None = Field(default=None, ge=1)
    """Tokens in a backward pass: 512 on a CPU and 8,192 elsewhere. Changes no result."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory. Changes no result."""
    checkpoint_every: int = Field(default=25, ge=1)
    """Steps between checkpoints. The newest two are kept, and the best."""
    final_checkpoints: int = Field(default=2, ge=0, le=2)
    """How many of the newest the stage keeps once it has finished. Growing it needs one."""
    validate_every: int | None = Field(default=None, ge=1)
    """Steps between greedy evaluations on data.validation. The last step has one too."""
    keep: Literal["last", "best"] = "last"
    """Whose weights the stage hands on: the last step's, or those that validated best."""

    def draws(self, available: int) -> int:
        """How many problems or examples the whole stage takes."""
        if self.steps:
            return self.steps * self.batch
        return math.ceil(round((self.epochs or 1) * available, 6))

    @model_validator(mode="after")
    def _check_keep(self) -> Self:
        if self.keep == "best" and not self.validate_every:
            raise ValueError('keep = "best" needs a score. Set validate_every and data.validation.')
        return self


class SFTConfig(TrainConfig):
    epochs: float | None = Field(default=1, gt=0)
    batch: int = Field(default=160, ge=1)
    lr: float = Field(default=2e-5, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)


class PPOConfig(TrainConfig):
    loss: str | Callable[..., Any] = "ppo_clip"
    """`ppo_clip`, `cispo`, `gspo`, or a loss function of your own as `module:name`."""
    normalize: Normalizer | None = None
    """Divide the loss by the token cap, by each rollout's length, or by the batch's tokens.
    By default `token` for cispo, else `sequence` for gspo and grpo, and `constant` otherwise."""
    clip_low: float = Field(default=0.2, ge=0, le=1)
    """The probability ratio is clipped at 1 - clip_low. By default 1 for cispo, 3e-4 for gspo."""
    clip_high: float = Field(default=0.2, ge=0)
    """The probability ratio is clipped at 1 + clip_high. By default 4 for cispo, 4e-4 for gspo."""
    importance_cap: float = Field(default=2.0, ge=1)
    """The cap of truncated importance sampling, which corrects for vLLM and for older weights."""
    kl: float = Field(default=0.0, ge=0)
    """The weight of the KL penalty towards the model that the stage started from."""
    mini_batch: int | None = Field(default=None, ge=1)
    """Problems in an update; the whole batch by default."""

    @property
    def normalizer(self) -> Normalizer:
        if self.normalize:
            return self.normalize
        if self.loss == "cispo":
            return "token"
        return "sequence" if self.loss == "gspo" else self._algorithm_normalizer()

    def _algorithm_normalizer(self) -> Normalizer:
        return "constant"

    @model_validator(mode="before")
    @classmethod
    def _default_clips(cls, values: Any) -> Any:
        loss = values.get("loss") if isinstance(values, Mapping) else None
        return {**_DEFAULT_CLIPS.get(loss, {}), **values} if isinstance(loss, str) else values

    @field_serializer("loss")
    def _name_loss(self, loss: Any) -> str:
        return plugin_name(loss)
