"""AdamW on fp32 master weights, under a model that may compute in bfloat16."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stratagem.training.config import RLConfig


def learning_rate(config: RLConfig, step: int) -> float:
    """For steps from 1. Neither the first nor the last is wasted on a rate of 0."""
    warmup = math.ceil(config.warmup * config.steps)
    if step <= warmup:
        return config.lr * step / warmup
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - 1 - warmup) / (config.steps - warmup))) / 2


class Optimizer:
    def __init__(self, model: Any, dtype: torch.dtype, config: RLConfig) -> None:
        """Casts the parameters of `model` to `dtype`. Buffers, such as rotary angles, stay fp32."""
        self.max_grad_norm = config.max_grad_norm
        self.parameters = dict(model.named_parameters())
        self.masters: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.masters[name] = master = parameter.detach().float()
            parameter.data = master.to(dtype)
            parameter.register_post_accumulate_grad_hook(partial(_add_in_fp32, master))
        matrices = [master for master in self.masters.values() if master.ndim > 1]
        others = [master for master in self.masters.values() if master.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.adam = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)

    @torch.no_grad()
    def step(self, lr: float) -> float:
        """Returns the gradient's norm. If that is not finite, nothing was changed."""
        for master in self.masters.values():
            # Skipped groups have a gradient of 0, and Adam's momentum still acts on that.
            if master.grad is None:
                master.grad = torch.zeros_like(master)
        norm = torch.nn.utils.clip_grad_norm_(self.masters.values(), self.max_grad_norm).item()
        if math.isfinite(norm):
            for group in self.adam.param_groups:
                group["lr"] = lr
            self.adam.step()
            self._publish()
        self.adam.zero_grad()
        return norm

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"weight/{name}": master for name, master in self.masters.items()}
        for name, master in self.masters.items():
            tensors |= {f"{key}/{name}": value for key, value in self.adam.state[master].items()}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, master in self.masters.items():
            master.copy_(tensors[f"weight/{name}"])
            self.adam.state[master] = {
                key: tensors[f"{key}/{name}"].to(master.device, copy=True)
                for key in ("step", "exp_avg", "exp_avg_sq")
                if f"{key}/{name}" in tensors
            }
        self._publish()

    def hand_back(self) -> None:
        """End training, and give the model its weights in full precision."""
        for name, parameter in self.parameters.items():
            parameter.data = self.masters[name]

    def _publish(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.dtype != torch.float32:
                parameter.copy_(self.masters[name])


def _add_in_fp32(master: Tensor, parameter: Any) -> None:
    if master.grad is None:
        master.grad = parameter.grad.float()
    else:
        master.grad += parameter.grad
    parameter.grad = None
