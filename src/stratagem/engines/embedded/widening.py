"""Computes in fp32 from bfloat16 weights, a block at a time, so that no fp32 copy is ever held."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# A block that stays in the CPU's cache between being widened and being multiplied.
_VALUES_AT_ONCE = 2**20


def widen_on_use(model: Any) -> None:
    """Change `model`, the engine's own view, so that its activations are fp32."""
    for module in model.modules():
        if type(module) is nn.Linear:
            vars(module)["forward"] = partial(_multiply, module)
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.float())


def _multiply(layer: nn.Linear, inputs: Tensor) -> Tensor:
    blocks = layer.weight.split(max(_VALUES_AT_ONCE // layer.in_features, 1))
    outputs = torch.cat([nn.functional.linear(inputs.float(), each.float()) for each in blocks], -1)
    return outputs if layer.bias is None else outputs + layer.bias
