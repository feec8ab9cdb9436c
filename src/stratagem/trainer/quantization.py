"""The frozen base of QLoRA: linear layers stored in 4 bits, by bitsandbytes."""

from typing import Any

import torch
from torch import Tensor, nn

from stratagem.models.main_memory import MappedFiles


def quantize(model: Any, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    """Move a model from the CPU to `device`, with every linear layer but the last in NF4.

    Returns those layers' own weights by name. They stay mapped from their file, out of memory.
    """
    import bitsandbytes as bnb

    exact, last, files = {}, model.get_output_embeddings(), MappedFiles()
    for name, layer in list(model.named_modules()):
        if type(layer) is not nn.Linear or layer is last:
            continue
        exact[f"{name}.weight"] = weight = layer.weight.detach()
        small = bnb.nn.Linear4bit(
            *weight.shape[::-1], False, dtype, quant_type="nf4", device="meta"
        )
        small.weight = bnb.nn.Params4bit(weight, False, quant_type="nf4", module=small).to(device)
        small.bias = layer.bias
        # That kernel repacks the weights for inference, and has no backward pass.
        small.support_avx512bf16_for_cpu = False
        model.set_submodule(name, small)
        files.page_out(weight)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(dtype)
    # peft reads this to choose its kind of adapter layer.
    vars(model.to(device))["is_loaded_in_4bit"] = True
    return exact
