"""Fused, prepacked linear layers for the embedded engine on CPUs with oneDNN.

They copy the weights into the kernel's own layout on first use. `release` drops the copies, which
frees their memory for the trainer, and must follow every update.
"""

import inspect
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stratagem.engines.embedded.widening import WideningLinear
from stratagem.models.main_memory import MappedFiles

_TYPICAL_ROWS = 64
_ALL = slice(None)
_QKV = ("q_proj", "k_proj", "v_proj")


def can_prepack(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether oneDNN's fused operators work here. They are private to torch, so this tests them."""
    if device.type != "cpu":
        return False
    weight = (torch.arange(32 * 16).view(32, 16) % 7 - 3).to(dtype) / 8
    inputs = weight[:4]
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
        gate = torch.ops.mkldnn._linear_pointwise(inputs, packed, None, "swish", [], "")
        found = torch.ops.mkldnn._linear_pointwise.binary(inputs, gate, packed, None, "mul")
    except (AttributeError, RuntimeError, TypeError):
        return False
    plain = inputs @ weight.T
    return torch.allclose(found, nn.functional.silu(plain) * plain, rtol=0.02, atol=0.02)


class _Packed(NamedTuple):
    weight: Any
    bias: Tensor | None
    lora: tuple[Tensor, Tensor] | None
    """The adapters' factors, [inputs, rank] and [rank, outputs], with their scale."""


class PackedLinear(nn.Module):
    """One prepacked matmul for one or more linear layers that read the same input. Their LoRA
    adapters are applied beside it, unmerged, as the trainer applies them."""

    def __init__(self, *sources: Any, rows: slice = _ALL) -> None:
        """`rows` takes a part of their outputs."""
        super().__init__()
        self.sources, self.rows = sources, rows
        self.files: MappedFiles | None = None
        """Set if the sources are frozen and lie in these: they leave memory once packed."""

    @property
    def weight(self) -> Tensor:
        """For model code that reads a layer's weight, as some routers do."""
        return self.sources[0].weight

    @cached_property
    def packed(self) -> _Packed:
        weight = _joined([source.weight for source in self.sources])[self.rows]
        biases = [source.bias for source in self.sources]
        lora = None
        if any(_base(source) is not source for source in self.sources):
            downs, ups = zip(*map(_factors, self.sources), strict=True)
            # Before the first update an adapter adds nothing, and would cost a quarter of a pass.
            if any(up.any() for up in ups):
                lora = torch.cat(downs).T, torch.block_diag(*ups)[self.rows].T
        packed = self._pack(weight)
        if self.files:
            for source in self.sources:
                self.files.page_out(source.weight)
        return _Packed(packed, None if biases[0] is None else _joined(biases)[self.rows], lora)

    def release(self) -> None:
        vars(self).pop("packed", None)

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias, lora = self.packed
        outputs = self._multiply(inputs, weight, bias)
        if lora:
            low_rank = inputs.reshape(-1, inputs.shape[-1]) @ lora[0]
            outputs.view(len(low_rank), -1).addmm_(low_rank, lora[1])
        return outputs

    def _pack(self, weight: Tensor) -> Any:
        weight = weight.to(_input_dtype(self.sources[0]))
        return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)

    def _multiply(self, inputs: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _QKVSlice(nn.Module):
    """The q, k or v columns of a fused QKV projection. The first call computes all three."""

    def __init__(self, joint: PackedLinear, index: int, last: list[Any]) -> None:
        """`last` holds the latest call's layer, input and outputs."""
        super().__init__()
        self.joint, self.index, self.last = joint, index, last
        self.widths = [source.out_features for source in joint.sources]

    def forward(self, inputs: Tensor) -> Tensor:
        if self.last[0] is not self.joint or self.last[1] is not inputs:
            outputs = self.joint.forward(inputs).split_with_sizes(self.widths, -1)
            self.last[:] = self.joint, inputs, outputs
        return self.last[2][self.index]


class _SwiGlu(nn.Module):
    """A SwiGLU MLP whose activation and gating are fused into the matmuls."""

    def __init__(self, gate: PackedLinear, up: PackedLinear, down: PackedLinear) -> None:
        super().__init__()
        self.gate, self.up, self.down = gate, up, down

    def forward(self, inputs: Tensor) -> Tensor:
        gate, up = self.gate.packed, self.up.packed
        if gate.lora or up.lora:
            gated = nn.functional.silu(self.gate.forward(inputs)).mul_(self.up.forward(inputs))
        else:
            linear = torch.ops.mkldnn._linear_pointwise
            gated = linear(inputs, gate.weight, gate.bias, "swish", [], "")
            gated = linear.binary(inputs, gated, up.weight, up.bias, "mul")
        return self.down.forward(gated)


@torch.no_grad()
def prepack(model: Any, kind: type[PackedLinear] = PackedLinear) -> list[PackedLinear]:
    """Replace the linear layers of `model`, the engine's own copy, and return the new ones."""
    last, dtype = [None, None, None], model.dtype

    def packable(module: Any) -> bool:
        layer = type(_base(module))
        return layer is WideningLinear or (layer is nn.Linear and module.weight.dtype == dtype)

    def replace_within(parent: Any) -> None:
        qkv = [getattr(parent, name, None) for name in _QKV]
        if all(map(packable, qkv)) and len({each.bias is None for each in qkv}) == 1:  # type: ignore[union-attr]
            joint = kind(*qkv)
            for index, name in enumerate(_QKV):
                setattr(parent, name, _QKVSlice(joint, index, last))
        for name, child in list(parent.named_children()):
            if packable(child):
                setattr(parent, name, kind(child))
            elif kind is PackedLinear and (
                fused := _as_swiglu(child, list(filter(packable, child.children())))
            ):
                setattr(parent, name, fused)
            elif not isinstance(child, _QKVSlice):
                replace_within(child)

    replace_within(model.get_decoder())
    model.set_output_embeddings(kind(model.get_output_embeddings()))
    return [module for module in model.modules() if isinstance(module, PackedLinear)]


def _as_swiglu(mlp: Any, linears: list[Any]) -> _SwiGlu | None:
    """The fused form of `mlp`, if it computes the same. Gate and up may be one layer's halves."""
    has_silu = any("silu" in type(child).__name__.lower() for child in mlp.children())
    if not has_silu or len(inspect.signature(mlp.forward).parameters) != 1:
        return None
    if len(linears) == 3 and linears[0].weight.shape == linears[1].weight.shape:
        fused = _SwiGlu(*map(PackedLinear, linears))
    elif len(linears) == 2 and linears[0].out_features == 2 * (half := linears[1].in_features):
        gate, up = (PackedLinear(linears[0], rows=r) for r in (slice(half), slice(half, None)))
        fused = _SwiGlu(gate, up, PackedLinear(linears[1]))
    else:
        return None
    # Large inputs too, which would meet a clamp.
    inputs = torch.arange(2.0 * linears[0].in_features).sin().view(1, 2, -1)
    inputs = (inputs * torch.tensor([[1.0], [30.0]])).to(_input_dtype(linears[0]))
    with suppress(RuntimeError, TypeError, AttributeError):
        expected, found = mlp(inputs).float(), fused(inputs).float()
        tolerance = 1e-4 if inputs.dtype == torch.float32 else 0.03
        if ((found - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all():
            # The check has packed them, and a model may be too large for two copies.
            for layer in (fused.gate, fused.up, fused.down):
                layer.release()
            return fused
    return None


def _base(layer: Any) -> Any:
    """The frozen layer under a LoRA adapter, or else the layer itself."""
    return getattr(layer, "base_layer", layer)


def _input_dtype(layer: Any) -> torch.dtype:
    return torch.float32 if isinstance(_base(layer), WideningLinear) else layer.weight.dtype


def _factors(layer: Any) -> tuple[Tensor, Tensor]:
    """A layer's LoRA factors A and B, with B scaled. They have rank 0 without an adapter."""
    if _base(layer) is layer:
        return layer.weight.detach()[:0], layer.weight.detach()[:, :0]
    [(name, scale)] = layer.scaling.items()
    return layer.lora_A[name].weight.detach(), layer.lora_B[name].weight.detach() * scale


def _joined(tensors: list[Any]) -> Tensor:
    return (tensors[0] if len(tensors) == 1 else torch.cat(tensors)).detach()
