"""The KV cache of the running sequences, stored densely for batched matmuls."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratagem.models.main_memory import allocate_apart, regrow, require_free, return_freed_memory

_CHECKED_GROWTH = 2**24

Shape = tuple[int, int]
"""Rows and length."""


def round_up(size: int, smallest_step: int) -> int:
    """Round up to a bucket size, as kernels are built per shape. Buckets are about 1/8 apart."""
    step = max(smallest_step, 1 << max(size.bit_length() - 4, 0))
    return -(-max(size, 1) // step) * step


def standard_rows(rows: int) -> int:
    return rows if rows <= 2 else round_up(rows, 4)


def standard_shape(rows: int, length: int) -> Shape:
    return standard_rows(rows), round_up(length, 16)


class KVCache:
    """Keys and values. Each layer is [2, rows, heads, length, head size], with live rows first.

    The length follows the longest row in steps, and tokens are written in place in between.
    Slicing a longer buffer instead would make the CPU's kernels copy it at every token.
    """

    def __init__(
        self, layers: int, heads: int, head_size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.heads, self.head_size, self.dtype, self.device = heads, head_size, dtype, device
        self.token_bytes = layers * 2 * heads * head_size * dtype.itemsize
        self.rows = self.length = 0
        self.layers = [self._empty(2, 0, heads, 0) for _ in range(layers)]
        self.version = 0
        """Changes whenever the tensors are replaced."""

    @property
    def shape(self) -> Shape:
        return self.rows, self.length

    def preferred(self, needed: Shape) -> Shape:
        """The shape to use: the current one if it fits with little waste, as resizing copies."""
        rows, length = needed
        return self.shape if rows <= self.rows and length <= self.length <= 1.5 * length else needed

    def resize(self, shape: Shape, live: int) -> None:
        """Reallocate, keeping the first `live` rows. Only one layer exists twice at a time."""
        if shape == self.shape:
            return
        rows, length = shape
        kept, more = min(length, self.length), rows * length - self.rows * self.length
        if self.device.type == "cpu" and more * self.token_bytes > _CHECKED_GROWTH:
            return_freed_memory()
            fix = "Close other programs, or lower engine.cache_gb. The same command resumes."
            require_free(more * self.token_bytes, "To grow, the KV cache", fix)
        self.version += 1
        sizes, spare = (2, rows, self.heads, length, self.head_size), None
        for index in range(len(self.layers)):
            # A layer takes over the pages that the one before it has left, if they suit.
            new, spare = regrow(spare, sizes), None
            if new is None:
                new = allocate_apart(sizes, self.dtype, self.device, room=2)
            new[:, :live, :, :kept] = self.layers[index][:, :live, :, :kept]
            # Masked entries still meet a weight of 0, so they have to be finite.
            new[:, :live, :, kept:] = 0
            new[:, live:] = 0
            self.layers[index], spare = new, self.layers[index]
        self.rows, self.length = shape

    def fill(self, row: int, pieces: Sequence[Tensor]) -> None:
        """Write `pieces`, each [layers, 2, heads, tokens, head size], from the start of a row."""
        at = 0
        for piece in pieces:
            for layer, states in zip(self.layers, piece, strict=True):
                layer[:, row, :, at : at + piece.shape[3]] = states
            at += piece.shape[3]

    def read(self, row: int, start: int, end: int, out: Tensor | None = None) -> Tensor:
        """Copy out tokens `start:end` of a row, as [layers, 2, heads, tokens, head size]."""
        out = self.new_piece(end - start) if out is None else out
        for layer, states in zip(self.layers, out, strict=True):
            states.copy_(layer[:, row, :, start:end])
        return out

    def new_piece(self, tokens: int) -> Tensor:
        return self._empty(len(self.layers), 2, self.heads, tokens)

    def move(self, source: int, target: int, length: int) -> None:
        for layer in self.layers:
            layer[:, target, :, :length] = layer[:, source, :, :length]

    def release(self) -> None:
        self.layers = [self._empty(2, 0, self.heads, 0) for _ in self.layers]
        self.rows = self.length = 0
        self.version += 1

    def _empty(self, *sizes: int) -> Tensor:
        return allocate_apart((*sizes, self.head_size), self.dtype, self.device)
