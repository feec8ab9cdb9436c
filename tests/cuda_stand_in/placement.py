"""CUDA's rules on where tensors lie, applied to every torch call. The CPU does the arithmetic."""

from collections import Counter
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn.attention.bias import CausalBias
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tests.cuda_stand_in.graph import Graph
from tests.cuda_stand_in.memory import mark, on_gpu, share_storage, tensors_in

GPU = torch.device("cuda", 0)
_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_MOVES = {"to", "cpu", "cuda", "type_as"}
_COPIES = {"copy_", "_foreach_copy_"}
# These take no values from their other tensors.
_SHAPE_ONLY = {"expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_TO_NUMPY = {"numpy", "__array__"}
_FROM_HOST = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SYNCS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("equal", "allclose", "nonzero", "argwhere", "masked_select", "unique", "bincount"),
}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = _is_gpu(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class Placement(TorchFunctionMode):
    """Like any torch function mode, it acts only in the thread that entered it."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()
        """How often each function ran on the GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("__get__", "__set__"):
            return _attribute(function, *args)
        if function is Tensor.backward:
            return self._backward(*args, **kwargs)
        if name in _SHAPE_ONLY or function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        if name in _MOVES:
            result, gpu = _move(name, *args, **kwargs)
        else:
            result, gpu = _compute(function, name, args, kwargs)
        if gpu:
            self.calls[name] += 1
            self.calls.update(a.variant.name for a in args if type(a) is CausalBias)
            for tensor in tensors_in(result):
                mark(tensor)
        return result

    def _backward(self, tensor, gradient=None, retain_graph=None, create_graph=False, inputs=None):
        if gradient is not None and on_gpu(gradient) != on_gpu(tensor):
            raise _mixed("backward")
        gradients = torch.autograd._make_grads((tensor,), (gradient,), is_grads_batched=False)
        options = (bool(retain_graph or create_graph), create_graph, tuple(tensors_in(inputs)))
        # A mode is off inside its own handler, but hooks and recomputed layers need it. Every
        # public way into the engine would come back to the handler.
        with self, mock.patch.object(BackwardCFunction, "apply", _marking(on_gpu(tensor))):
            torch.autograd.graph._engine_run_backward(
                (tensor,), gradients, *options, allow_unreachable=True, accumulate_grad=True
            )


def _marking(gpu, apply=BackwardCFunction.apply):
    """Autograd makes the gradients that a custom function gets out of the mode's sight."""

    def marked(node, *gradients):
        for gradient in tensors_in(gradients) if gpu else ():
            mark(gradient)
        return apply(node, *gradients)

    return marked


def _attribute(accessor, tensor, *value):
    name = getattr(accessor.__self__, "__name__", "")
    if name in _PROPERTIES and type(tensor) is not CausalBias and on_gpu(tensor):
        return _PROPERTIES[name]
    if name == "grad" and any(on_gpu(new) != on_gpu(tensor) for new in tensors_in(value)):
        raise _mixed("grad")
    result = accessor(tensor, *value)
    # Autograd makes gradients out of the mode's sight.
    if name == "grad" and result is not None and on_gpu(tensor):
        mark(result)
    return result


def _move(name, tensor, *args, **kwargs):
    if name in ("cpu", "cuda"):
        args, kwargs = (name,), {}
    copy = kwargs.pop("copy", False)
    device, dtype, _, form = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor) and on_gpu(args[0]):
        device = GPU
    gpu = on_gpu(tensor) if device is None else _is_gpu(device)
    if crosses := gpu != on_gpu(tensor):
        _refuse_in_capture("a copy between host and device")
    options = {"device": "cpu" if gpu else device, "dtype": dtype, "copy": copy or crosses}
    options["memory_format"] = form or torch.preserve_format
    return _run(Tensor.to, (tensor,), options, gpu), gpu


def _compute(function, name, args, kwargs):
    tensors = [t for t in tensors_in((*args, *kwargs.values())) if type(t) is not CausalBias]
    device = kwargs.get("device")
    if device is None and _device.CURRENT_DEVICE and function in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    if device is not None:
        gpu = _is_gpu(device)
        kwargs = kwargs | {"device": "cpu" if gpu else device}
    elif gpu := any(map(on_gpu, tensors)):
        gpu = _check(name, args, kwargs, tensors)
    generator = kwargs.get("generator")
    if generator is not None and getattr(generator, "on_gpu", False) != gpu:
        raise RuntimeError(f"Expected a generator on the device of the tensor in {name}.")
    if gpu and name in _FROM_HOST and not any(map(on_gpu, tensors)):
        _refuse_in_capture("a copy between host and device")
    result = _run(function, args, kwargs, gpu)
    if device is not None and isinstance(result, Tensor):
        # Such as as_tensor, which on the CPU hands back its argument.
        stayed = any(on_gpu(t) != gpu and share_storage(t, result) for t in tensors)
        result = result.clone() if stayed else result
    return result, gpu


def _run(function, args, kwargs, gpu):
    result = function(*args, **kwargs)
    if gpu and Graph.capturing and (tensors_in(result) or result is None):
        Graph.capturing.add(function, args, kwargs, result)
    return result


def _check(name, args, kwargs, tensors):
    """For a call with a tensor on the GPU. Returns whether its result lies there."""
    if name in _TO_NUMPY:
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")
    if name in _SYNCS or (name == "where" and len(args) == 1):
        _refuse_in_capture(name)
    if name in ("__getitem__", "__setitem__"):
        return _check_indexing(name, *args)
    hosted = [t for t in tensors if t.is_cpu and not on_gpu(t)]
    if not hosted:
        return True
    if name in _COPIES:
        _refuse_in_capture("a copy between host and device")
        return on_gpu(tensors[0])
    # A CPU scalar may be an operand, but not written to, and not one of a list.
    strict = tensors_in([each for each in args if isinstance(each, list | tuple)])
    strict += tensors_in(kwargs.get("out"))
    if name.startswith("__i") or (name.endswith("_") and not name.endswith("__")):
        strict += tensors[:1]
    if any(t.ndim or any(t is each for each in strict) for t in hosted):
        raise _mixed(name)
    return True


def _check_indexing(name, tensor, index, value=None):
    gpu, parts = on_gpu(tensor), index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if isinstance(part, list | range) or getattr(part, "ndim", 0)]
    if not gpu and any(map(on_gpu, tensors_in(arrays))):
        raise _mixed(name)
    # Assigning to a slice is a copy, which may cross devices.
    crosses = isinstance(value, Tensor) and on_gpu(value) != gpu
    if crosses and arrays and value.ndim:
        raise _mixed(name)
    if crosses or any(not isinstance(a, Tensor) or not on_gpu(a) for a in arrays):
        _refuse_in_capture("a copy between host and device")
    if name == "__getitem__" and any(t.dtype == torch.bool for t in tensors_in(arrays)):
        _refuse_in_capture("indexing by a mask")
    return gpu


def _is_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _mixed(name):
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}."
    )


def _refuse_in_capture(what):
    if Graph.capturing:
        raise RuntimeError(f"operation not permitted when stream is capturing: {what}")
