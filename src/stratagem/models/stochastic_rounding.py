"""Stochastic rounding of master weights, so that small updates reach the bfloat16 weights."""

import torch
from torch import Tensor

from stratagem.core.seeds import derive_seed

_HALF_STEP = 1 << 15


@torch.no_grad()
def add_rounding_noise_(weight: Tensor, *key: object) -> Tensor:
    """Add noise, in place, to each fp32 value that bfloat16 holds exactly. It still rounds back.

    Without it, no bfloat16 weight changes until its updates add up to half a rounding step, which
    is more than a short run moves it. With it, the rounded weights follow the updates on average.
    """
    generator = torch.Generator(weight.device).manual_seed(derive_seed("dither", *key))
    bits = weight.view(torch.int32)
    offsets = torch.empty_like(bits).random_(1 - _HALF_STEP, _HALF_STEP, generator=generator)
    bits += offsets.mul_((weight == weight.bfloat16()) & (weight != 0))
    return weight


@torch.no_grad()
def round_stochastically(weight: Tensor, dtype: torch.dtype, *key: object) -> Tensor:
    """Round fp32 values up or down, with the chances that keep their mean.

    Rounding to the nearest bfloat16 erases an update that is smaller than half a step, which most
    updates of a bfloat16 model are.
    """
    if dtype != torch.bfloat16 or weight.dtype != torch.float32:
        return weight.to(dtype)
    generator = torch.Generator(weight.device).manual_seed(derive_seed("round", *key))
    bits = weight.contiguous().view(torch.int32)
    noise = torch.empty_like(bits).random_(0, 2 * _HALF_STEP, generator=generator)
    return noise.add_(bits).bitwise_and_(-2 * _HALF_STEP).view(torch.float32).to(dtype)
