"""Computes in fp32 from bfloat16 weights, a block at a time, so that no fp32 copy is ever held."""

from typing import Any

import torch
from torch import Tensor, nn

# A block that stays in the CPU's cache between being widened and being multiplied.
_VALUES_AT_ONCE = 2**20


class WideningLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        blocks = self.weight.split(max(_VALUES_AT_ONCE // self.in_features, 1))
        products = [nn.functional.linear(inputs.float(), each.float()) for each in blocks]
        outputs = torch.cat(products, -1)
        return outputs if self.bias is None else outputs + self.bias


def widen_on_use(model: Any) -> None:
    """Change `model`, the engine's own view, so that its activations are fp32."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = WideningLinear
    model.get_input_embeddings().register_forward_hook(lambda _, __, output: output.float())


def use_stored_weights(model: Any, stored: Any) -> None:
    """Give the linear layers of an fp32 `model` the bfloat16 weights that it was widened from.
    It computes the same, and they can leave memory, as `stored` has them mapped from their file."""
    embeddings = model.get_input_embeddings().weight
    for name, module in model.named_modules():
        if type(module) is nn.Linear and module.weight is not embeddings:
            weight = stored.get_submodule(name).weight
            # A checkpoint may keep some layers in fp32.
            if torch.equal(module.weight, weight.float()):
                module.weight, module.__class__ = weight, WideningLinear
