"""Main memory: how much this process may use, and how it gives back what it no longer needs."""

import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor

from stratagem.core.errors import StratagemError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MADV_DONTNEED = -1, -3, 4
_NEVER = -1
_LEAST_MAPPED = 2**20
_RESERVE = 256 * 2**20
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controller's name: its files of limit and use, and the prefix of its statistics.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class _Limit(NamedTuple):
    total: int
    free: int


def total_bytes() -> int:
    """The machine's memory, or a container's or a job's limit if that is lower."""
    return min([int(psutil.virtual_memory().total), *(each.total for each in _read_limits())])


def free_bytes() -> int:
    """What can still be allocated without being killed."""
    own = psutil.virtual_memory().available + psutil.swap_memory().free
    return min([int(own), *(each.free for each in _read_limits())])


def require_free(needed: float, subject: str, fix: str) -> None:
    """Raise while that is still possible: the kernel gives no warning before it kills."""
    # macOS adds swap as it needs it.
    if sys.platform != "darwin" and needed + _RESERVE > (free := free_bytes()):
        raise StratagemError(
            f"{subject} needs about {(needed + _RESERVE) / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free. {fix}"
        )


def _read_limits() -> Iterator[_Limit]:
    """The limits of this process's control groups and their parents."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        (*files, prefix), own = _CGROUP_FILES[controller], Path(path.lstrip("/"))
        for folder in (_CGROUPS / controller / each for each in (own, *own.parents)):
            # A container mounts only its own group, and one without a limit says "max".
            with suppress(OSError, ValueError, KeyError):
                total, used = (int((folder / name).read_text()) for name in files)
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
                yield _Limit(total, total - used + cached)


def reuse_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor: faulting its pages back in costs more than
    the arithmetic on it."""
    # oneDNN keeps 1,024 kernels, one for each shape. Ours vary, and old kernels fragment the heap.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)


def return_freed_memory() -> None:
    """Give the heap's holes back to the system, before work that allocates other sizes."""
    if libc := _glibc():
        libc.malloc_trim(0)


def allocate_apart(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, room: int = 1
) -> Tensor:
    """An empty tensor outside a CPU's heap, where one that comes and goes would leave holes. It
    can `regrow` to `room` times its size; pages that are never touched take no memory."""
    size = prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _LEAST_MAPPED or not _glibc():
        return torch.empty(shape, dtype=dtype, device=device)
    pages = mmap.mmap(-1, room * size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        # A huge page that reached into the room would take memory there.
        pages.madvise(mmap.MADV_HUGEPAGE, 0, size)
    return torch.frombuffer(pages, dtype=dtype)[: prod(shape)].view(shape)


def regrow(spare: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    """An empty tensor in the pages of one that is no longer needed, if it fills them and fits.
    Faulting in new pages takes several times as long as filling them."""
    if spare is None:
        return None
    fits = spare.nbytes <= prod(shape) * spare.itemsize <= spare.untyped_storage().nbytes()
    return spare.as_strided((prod(shape),), (1,)).view(shape) if fits else None


def can_page_out() -> bool:
    return bool(_glibc())


class MappedFiles:
    """The files that are mapped into this process now, and to which it has not written."""

    def __init__(self) -> None:
        maps: Any = psutil.Process().memory_maps(grouped=False) if can_page_out() else ()
        clean = (each.addr for each in maps if not (each.anonymous or each.swap))
        self._ranges = [[int(end, 16) for end in each.split("-")] for each in clean]

    def __contains__(self, tensor: Tensor) -> bool:
        start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        return tensor.is_cpu and any(low <= start and end <= high for low, high in self._ranges)

    def page_out(self, tensor: Tensor) -> None:
        """Let a tensor leave this process's memory, if it is mapped from one of the files. The
        system keeps it cached while it has room. Any change made to it since would be lost."""
        if tensor in self:
            start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
            size = tensor.data_ptr() + tensor.nbytes - start
            _glibc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_DONTNEED)


@cache
def _glibc() -> Any:
    return ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None
