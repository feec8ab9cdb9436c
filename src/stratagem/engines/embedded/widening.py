"""Computes in fp32 from bfloat16 weights, a block at a time, so that no fp32 copy is ever held."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

# A block that stays in the CPU's cache between being widened and being multiplied.
_VALUES_AT_ONCE = 2**20
_ROUNDING = 2e-5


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


@torch.no_grad()
def use_stored_weights(model: Any, stored: Any) -> bool:
    """Give the linear layers of an fp32 `model` the bfloat16 weights that it was widened from,
    which `stored` has mapped from their file. False, with nothing changed, if it would then compute
    anything else: some models read a layer's weight, or its dtype, without calling it."""
    ids, embeddings = torch.arange(3, 11)[None], model.get_input_embeddings().weight
    expected, wide = model(ids).logits, {}
    for name, module in model.named_modules():
        if type(module) is nn.Linear and module.weight is not embeddings:
            wide[module] = module.weight
            module.weight, module.__class__ = stored.get_submodule(name).weight, WideningLinear
    with suppress(RuntimeError):
        is_exact = all(torch.equal(each.weight.float(), old) for each, old in wide.items())
        if is_exact and (model(ids).logits - expected).norm() <= _ROUNDING * expected.norm():
            return True
    for module, weight in wide.items():
        module.weight, module.__class__ = weight, nn.Linear
    return False
