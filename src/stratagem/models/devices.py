"""The engine's settings, and the choice of device, dtype and memory limits."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from pydantic import Field

from stratagem.core.config import Config, OneOrMore
from stratagem.core.errors import StratagemError
from stratagem.core.launch import launched_ranks, local_ranks
from stratagem.models.main_memory import total_bytes

COPIES = 6
"""A CPU makes a faster copy of weights that would fit in its memory this many times."""
_CACHE_FOR_A_CORE = 0.625 * 2**30


class VllmConfig(Config):
    servers: OneOrMore[str] | None = None
    """The URL of each server. Without any, vLLM runs inside each training process."""
    weights: Literal["disk", "adapter", "nccl", "ipc"] = "disk"
    """How new weights reach a server."""
    memory: float | None = Field(default=None, gt=0, lt=1)
    """The share of the device that vLLM takes inside a process, while it is awake; by default
    what the run's largest training stage leaves free."""
    context: int | None = Field(default=None, ge=16)
    """The longest sequence inside a process; prompt.max_tokens and 4,096 more by default."""
    timeout: float = Field(default=3600, gt=0)
    """Seconds to wait for a server's reply."""

    def longest(self, max_tokens: int) -> int:
        return self.context or max_tokens + 4096


class EngineConfig(Config):
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes CUDA, then MPS, then the CPU."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """The compute format. auto takes bfloat16 where the hardware multiplies it natively."""
    sampler: Literal["embedded", "vllm"] = "embedded"
    """What samples from the model."""
    vllm: VllmConfig = VllmConfig()
    max_rows: int = Field(default=128, ge=1)
    """How many sequences the embedded sampler decodes at once."""
    cache_gb: float | None = Field(default=None, gt=0)
    """The sampler's memory for its KV cache; by default what the stage leaves free on a GPU, and
    0.625 GiB for each core of a CPU, up to a quarter of its memory."""
    int8: bool = False
    """Whether a model that is not being trained multiplies in 8 bits, on a CPU with VNNI. Evaluate
    it both ways first: some models lose most of their accuracy."""
    trust_remote_code: bool = False
    """Run model code that comes with the checkpoint."""

    def torch_device(self) -> torch.device:
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        usable = [name for name, present in available.items() if present]
        name = usable[0] if self.device == "auto" else self.device
        if launched_ranks() > 1:
            # Each rank has a GPU of its own, and ranks cannot work together on MPS.
            name = {"cuda": f"cuda:{os.environ.get('LOCAL_RANK', 0)}", "mps": "cpu"}.get(name, name)
        kind, colon, index = name.partition(":")
        count = torch.cuda.device_count() if kind == "cuda" else 1
        if kind not in usable or (colon and not (index.isdigit() and int(index) < count)):
            raise StratagemError(
                f"The device '{name}' is not available here. Choose from: {', '.join(usable)}."
            )
        return torch.device(name)

    def torch_dtype(self) -> torch.dtype:
        if self.dtype == "auto":
            return torch.bfloat16 if has_native_bf16(self.torch_device()) else torch.float32
        return torch.bfloat16 if self.dtype == "bfloat16" else torch.float32

    def cache_bytes(self, device: torch.device) -> int:
        if self.cache_gb is not None:
            return int(self.cache_gb * 2**30)
        # A share of the total, not of what is free: the batches of a seeded run must repeat.
        return int(default_cache_bytes(device, device_bytes(device)))


def default_cache_bytes(device: torch.device, capacity: float) -> float:
    """A few cores are kept busy by a small batch, so a larger cache gains them nothing."""
    cores = max((os.cpu_count() or 1) // local_ranks(), 2)
    return min(capacity / 4, cores * _CACHE_FOR_A_CORE if device.type == "cpu" else capacity)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_bytes(device: torch.device) -> int:
    """The memory of one process. The ranks on a machine share what its CPU has."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return total_bytes() // local_ranks()


def copy_limit() -> int:
    """The most bytes that a CPU spends on a second, faster copy of a model's weights."""
    return device_bytes(torch.device("cpu")) // COPIES


def has_native_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Torch's emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_full = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (is_full or "can't allocate memory" in str(error)):
            raise
        raise StratagemError(
            "The device ran out of memory. Lower engine.cache_gb or engine.max_rows; for training, "
            "lower micro_batch_tokens or turn gradient_checkpointing on. Then run again to resume."
        ) from error


@contextmanager
def share_of_cores() -> Iterator[None]:
    """Give this rank its share of the CPU's cores, in place of torchrun's single thread."""
    threads = torch.get_num_threads()
    if local_ranks() > 1:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        torch.set_num_threads(max(threads, cores // local_ranks()))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
