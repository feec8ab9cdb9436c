"""Settings of training. RL's defaults are those of the TemplateRL paper, and SFT's of E2C."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from stratagem.core.config import Config, OneOrMore
from stratagem.core.plugins import plugin_name
from stratagem.trainer.losses import POLICY_LOSSES, Normalizer, PolicyLoss


class LoraConfig(Config):
    rank: int = Field(default=0, ge=0)
    """Above 0, adapters of this rank are trained and the other weights are frozen."""
    alpha: float | None = Field(default=None, gt=0)
    """An adapter is scaled by alpha / rank; twice the rank by default."""
    modules: OneOrMore[str] | None = None
    """The layers that get one; by default every linear layer but the last."""
    quantized: bool = False
    """QLoRA: keep the frozen linear layers in 4 bits while training. It is slower."""

    @model_validator(mode="after")
    def _check_rank(self) -> Self:
        if self.quantized and not self.rank:
            raise ValueError("quantized weights cannot be trained. Set lora.rank too.")
        return self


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
    """Steps between validations. By default they take about a twelfth of the stage's work."""
    patience: int | None = Field(default=None, ge=1)
    """The stage ends after this many validations in a row that do not beat its best so far."""
    keep: Literal["best", "last"] = "best"
    """Whose weights the stage hands on: the best on validation, its start included, or the last."""

    @property
    def validates(self) -> bool:
        return self.keep == "best" or self.validate_every is not None

    def draws(self, available: int) -> int:
        """How many problems or examples the whole stage takes."""
        if self.steps:
            return self.steps * self.batch
        return math.ceil(round((self.epochs or 1) * available, 6))


class SFTConfig(TrainConfig):
    epochs: float | None = Field(default=1, gt=0)
    batch: int = Field(default=160, ge=1)
    lr: float = Field(default=2e-5, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)


class LossConfig(Config):
    """How the trainer turns a step's samples into updates."""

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
    def built_in_loss(self) -> PolicyLoss | None:
        return POLICY_LOSSES.get(self.loss) if isinstance(self.loss, str) else None

    @property
    def normalizer(self) -> Normalizer:
        of_loss = self.built_in_loss and self.built_in_loss.normalizer
        return self.normalize or of_loss or self._algorithm_normalizer()

    def _algorithm_normalizer(self) -> Normalizer:
        return "constant"

    @model_validator(mode="before")
    @classmethod
    def _default_clips(cls, values: Any) -> Any:
        loss = values.get("loss") if isinstance(values, Mapping) else None
        if not (own := POLICY_LOSSES.get(loss) if isinstance(loss, str) else None):
            return values
        return {"clip_low": own.clip_low, "clip_high": own.clip_high, **values}

    @field_serializer("loss")
    def _name_loss(self, loss: Any) -> str:
        return plugin_name(loss)


class PPOConfig(LossConfig, TrainConfig):
    """The training settings of an RL stage."""
