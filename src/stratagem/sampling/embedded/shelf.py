"""Keys and values of the sequences being decoded, dense enough for batched products."""

from collections.abc import Sequence

import torch
from torch import Tensor


def round_up(size: int, smallest_step: int) -> int:
    """The next of a few standard sizes, about an eighth apart. Kernels are built per shape."""
    step = max(smallest_step, 1 << max(size.bit_length() - 4, 0))
    return -(-max(size, 1) // step) * step


def standard_rows(rows: int) -> int:
    return rows if rows <= 2 else round_up(rows, 4)


def standard_length(length: int) -> int:
    return round_up(length, 16)


class Shelf:
    """`states` is [layers, 2, rows, heads, length, head size], with the live rows first.

    The length follows the longest row in steps, and tokens are written in place in between.
    Slicing a longer buffer instead would make the CPU's kernels copy it at every token.
    """

    def __init__(
        self, layers: int, heads: int, head_size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.states = torch.zeros(layers, 2, 0, heads, 0, head_size, dtype=dtype, device=device)
        self.token_bytes = layers * 2 * heads * head_size * dtype.itemsize

    @property
    def length(self) -> int:
        return self.states.shape[4]

    def fit(self, rows: int, length: int, live: int) -> None:
        """Make room for `rows` of `length`, keeping the first `live` rows."""
        old = self.states
        rows, length = standard_rows(rows), standard_length(length)
        if rows <= old.shape[2] and length <= self.length <= 1.5 * length:
            return
        kept = min(length, self.length)
        self.states = old.new_empty(old.shape[0], 2, rows, old.shape[3], length, old.shape[5])
        self.states[:, :, :live, :, :kept] = old[:, :, :live, :, :kept]
        # Masked entries still meet a weight of 0, so they have to be finite.
        self.states[:, :, :live, :, kept:] = 0
        self.states[:, :, live:] = 0

    def fill(self, row: int, pieces: Sequence[Tensor]) -> None:
        at = 0
        for piece in pieces:
            self.states[:, :, row, :, at : at + piece.shape[3]] = piece
            at += piece.shape[3]

    def read(self, row: int, start: int, end: int) -> Tensor:
        return self.states[:, :, row, :, start:end]

    def move(self, source: int, target: int, length: int) -> None:
        self.fill(target, [self.read(source, 0, length)])

    def release(self) -> None:
        self.states = self.states[:, :, :0, :, :0].clone()
