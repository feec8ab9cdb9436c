"""Faults that change nothing on a CPU. Each is one edit to the source of a real function."""

import inspect
import textwrap
from functools import partial

from stratagem.engines.embedded import token_sampling as choose
from stratagem.engines.embedded.cuda_graphs import CUDAGraphRunner
from stratagem.engines.embedded.runner import Runner
from stratagem.models import attention, stochastic_rounding, vision
from stratagem.trainer import accumulation, optimizer
from stratagem.trainer.head import Head


def _edit(function, old, new, patch):
    function = inspect.unwrap(function)
    source = textwrap.dedent(inspect.getsource(function))
    if old not in source:
        raise LookupError(f"{function.__qualname__} no longer has `{old}`. Plant another fault.")
    scope = dict(function.__globals__)
    exec(source.replace(old, new), scope)
    patch.setattr(function, "__code__", inspect.unwrap(scope[function.__name__]).__code__)


_EDITS = {
    "mask": (attention.additive_mask, ", device=distance.device", ""),
    "random numbers": (choose._invert, ".to(weights.device)", ""),
    "numpy": (choose._invert, "weights.cumsum(-1)", "torch.tensor(weights.numpy()).cumsum(-1)"),
    "temperatures": (
        Head.logprobs,
        "in distinct], device=device)\n    token",
        "in distinct])\n    token",
    ),
    "gradient hook": (accumulation._move_gradient, "total += part", "total += part.cpu()"),
    "step count": (optimizer.Optimizer.tensors, ", device=master.device", ""),
    "generator": (
        stochastic_rounding.add_rounding_noise_,
        "Generator(weight.device)",
        "Generator()",
    ),
    "pixels": (vision._encoded, "tensor.to(device)", "tensor"),
    "sync": (Runner._logits, "    return ", "    kept.tolist()\n    return "),
    "stale inputs": (CUDAGraphRunner.__call__, "static.inputs.copy_(", "static.inputs.add("),
}
FAULTS = {name: partial(_edit, *edit) for name, edit in _EDITS.items()}
