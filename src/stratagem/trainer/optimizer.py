"""AdamW on fp32 master weights, under a model that may compute in bfloat16."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.models.stochastic_rounding import add_rounding_noise_
from stratagem.trainer.accumulation import accumulate_in_masters
from stratagem.trainer.config import TrainConfig
from stratagem.trainer.sharding import is_sharded, unsharded

logger = logging.getLogger(__name__)

_MOMENTS = ("exp_avg", "exp_avg_sq")
_MOST_FAILURES_IN_A_ROW = 3


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """Linear warm-up, then a cosine or constant rate. Steps count from 1, and none gets 0."""
    warmup = math.ceil(config.warmup * steps)
    if step <= warmup:
        return config.lr * step / warmup
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2


class Optimizer:
    def __init__(self, model: Any, dtype: torch.dtype, config: TrainConfig) -> None:
        """Keep fp32 master weights, and cast the parameters, but not the buffers, to `dtype`.
        FSDP2 shards are their own master weights: they are cast at each all-gather."""
        self.max_grad_norm = config.max_grad_norm
        self.masters: dict[str, Tensor] = {}
        self.updates = self._failures = 0
        master_of: dict[Tensor, Tensor] = {}
        for name, parameter in model.named_parameters():
            master = parameter
            if parameter.is_floating_point() and not is_sharded(parameter):
                master = parameter.detach().float() if parameter.requires_grad else parameter
                parameter.data = master.to(dtype)
            if parameter.requires_grad:
                self.masters[name] = master
                if dtype == torch.bfloat16:
                    add_rounding_noise_(
                        master.to_local() if is_sharded(master) else master, name, ranks.rank()
                    )
            if master is not parameter:
                master_of[parameter] = master
        accumulate_in_masters(model, master_of)
        self._cast = list(master_of.items()) if dtype != torch.float32 else []
        matrices = [master for master in self.masters.values() if master.ndim > 1]
        others = [master for master in self.masters.values() if master.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.adam = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)

    @torch.no_grad()
    def step(self, lr: float) -> float:
        """Clip, step and return the gradient norm.

        A norm that is not finite skips the update. So does 0: momentum would go on pushing a model
        that has collapsed, and whose groups are all flat, the way that it went wrong.
        """
        for master in self.masters.values():
            # So that every parameter has taken the same number of steps, as `restored` assumes.
            if master.grad is None:
                master.grad = torch.zeros_like(master)
        total = torch.nn.utils.clip_grad_norm_(self.masters.values(), self.max_grad_norm)
        norm = unsharded(total).item()
        if norm and math.isfinite(norm):
            for group in self.adam.param_groups:
                group["lr"] = lr
            self.adam.step()
            self.updates += 1
            self._copy_masters_to_model()
        self.adam.zero_grad()
        self._count_failure(not math.isfinite(norm))
        return norm

    def tensors(self) -> dict[str, Tensor]:
        """Master weights and Adam's moments. To resume, fill them in place and call `restored`."""
        tensors = {}
        for name, master in self.masters.items():
            state = self.adam.state[master]
            if not state:
                state["step"] = torch.zeros((), device=master.device)
                state.update((key, torch.zeros_like(master)) for key in _MOMENTS)
            tensors[f"weight/{name}"] = master.detach()
            tensors |= {f"{key}/{name}": state[key] for key in _MOMENTS}
        return tensors

    @torch.no_grad()
    def restored(self, updates: int) -> None:
        self.updates = updates
        for state in self.adam.state.values():
            state["step"].fill_(updates)
        self._copy_masters_to_model()

    def _copy_masters_to_model(self) -> None:
        for parameter, master in self._cast:
            parameter.copy_(master)

    def _count_failure(self, failed: bool) -> None:
        self._failures = self._failures + 1 if failed else 0
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise StratagemError(
                f"The gradient was not finite in {self._failures} updates in a row; none reached "
                "the weights. Check the size of the rewards, lower lr or set engine.dtype=float32."
            )
        if failed:
            logger.warning("The gradient was not finite, so this update was skipped.")
