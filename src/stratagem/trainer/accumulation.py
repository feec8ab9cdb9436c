"""Adds each micro-batch's gradients to those of the fp32 master weights."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stratagem.models.main_memory import allocate_apart

# A CPU widens a whole operand before it adds; this much of one stays in its cache.
_WIDENED_AT_ONCE = 2**17
_HEAD_ROWS_AT_ONCE = 2048


def accumulate_in_masters(model: Any, masters: Mapping[Tensor, Tensor]) -> None:
    """`masters` has the master of each trained parameter of `model`, the trainer's own view.

    On a CPU, the embeddings' and the head's gradients never exist whole for a micro-batch. They
    would be the largest tensors that come and go, and leave holes of their size in the heap.
    """
    for parameter, master in masters.items():
        parameter.register_post_accumulate_grad_hook(partial(_move_gradient, master))
    if model.device.type != "cpu":
        return
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if isinstance(embeddings, nn.Embedding) and embeddings.weight in masters:
        embeddings.sparse = True
    if type(head) is nn.Linear and head.bias is None and head.weight in masters:
        weights = head.weight, masters[head.weight]
        vars(head)["forward"] = lambda hidden: _AccumulatingLinear.apply(hidden, *weights)


class _AccumulatingLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        hidden, weight, ctx.master = inputs
        ctx.save_for_backward(hidden, weight)
        return nn.functional.linear(hidden, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors
        totals = _gradient(ctx.master).split(_HEAD_ROWS_AT_ONCE)
        for total, part in zip(totals, grads[0].T.split(_HEAD_ROWS_AT_ONCE), strict=True):
            total += part @ hidden
        return grads[0] @ weight, None, None


def _move_gradient(master: Tensor, parameter: Any) -> None:
    grad, parameter.grad = parameter.grad, None
    if grad is None:
        return
    if grad.is_sparse:
        grad = grad.float().coalesce()
        _gradient(master).index_add_(0, grad.indices()[0], grad.values())
        return
    size = _WIDENED_AT_ONCE if master.is_cpu else master.numel()
    totals, parts = _gradient(master).view(-1).split(size), grad.reshape(-1).split(size)
    for total, part in zip(totals, parts, strict=True):
        total += part


def _gradient(master: Tensor) -> Tensor:
    if master.grad is None:
        empty = allocate_apart(master.shape, master.dtype, master.device)
        master.grad = empty.zero_()
    return master.grad
