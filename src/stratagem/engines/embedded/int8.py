"""Linear layers that multiply in 8 bits, by oneDNN: a scale for each output, and for each token."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from stratagem.engines.embedded.fused import PackedLinear

_LARGEST, _ZERO = 127, 128
_ROWS_AT_ONCE = 1024


class Int8Linear(PackedLinear):
    def _pack(self, weight: Tensor) -> Any:
        values, scales = zip(*map(_quantize, weight.split(_ROWS_AT_ONCE)), strict=True)
        packed = torch.ops.onednn.qlinear_prepack(torch.cat(values), None)
        return packed, torch.cat(scales)[:, 0], torch.zeros(len(weight), dtype=torch.long)

    def _multiply(self, inputs: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
        values, scales = _quantize(inputs.reshape(-1, inputs.shape[-1]))
        # VNNI takes unsigned inputs. Flipping the sign bit adds 128.
        unsigned = values.view(torch.uint8).bitwise_xor_(_ZERO)
        outputs = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _ZERO, *weight, None, 1.0, 0, inputs.dtype, "none", [], ""
        ).mul_(scales.to(inputs.dtype))
        return (outputs if bias is None else outputs.add_(bias)).view(*inputs.shape[:-1], -1)


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as int8, and its scale [rows, 1]."""
    scales = (rows.abs().amax(-1, keepdim=True) / _LARGEST).float().clamp_(min=1e-20)
    return (rows / scales).round_().clamp_(-_LARGEST, _LARGEST).to(torch.int8), scales


@cache
def has_int8() -> bool:
    """Whether the CPU has VNNI, without which sums saturate, and torch's operators work."""
    features = torch.cpu.get_capabilities()
    if not any(features.get(name) for name in ("avx512_vnni", "avx_vnni")):
        return False
    layer = nn.Linear(64, 16, bias=False, device="meta")
    layer.weight = nn.Parameter(torch.ones(16, 64), requires_grad=False)
    try:
        return torch.allclose(Int8Linear(layer)(torch.ones(2, 64)), torch.tensor(64.0), rtol=0.01)
    except (AttributeError, RuntimeError, TypeError):
        return False
