"""The token layout and the attention of one forward pass of the embedded engine.

A sequence's keys lie in two KV caches: its group's prefix in `shared`, and the rest in a row of
`own`. A pass is one flat run of tokens, cut into parts that each serve adjacent rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stratagem.engines.embedded.kv_cache import KVCache, round_up, standard_rows
from stratagem.models.attention import Layer, additive_mask


@dataclass(frozen=True, slots=True)
class Piece:
    """New tokens for one row."""

    ids: Sequence[int]
    position: int
    prefix_length: int = 0
    group: int = 0


class Part:
    """New tokens of adjacent rows, from `first_row` on. Only attention pads them to one width."""

    def __init__(
        self, pieces: Sequence[Piece], first_row: int, own: KVCache, shared: KVCache | None
    ) -> None:
        self.own, self.shared = own, shared
        self.rows = slice(first_row, first_row + len(pieces))
        self.heads = own.heads
        counts = np.array([len(piece.ids) for piece in pieces])
        starts = np.array([piece.position for piece in pieces])
        prefixes = np.array([piece.prefix_length for piece in pieces])
        self.size = int(counts.sum())
        self.width = 1 if counts.max() == 1 else round_up(int(counts.max()), 4)

        columns = np.minimum(np.arange(self.width), counts[:, None] - 1)
        row_of = np.repeat(np.arange(len(pieces)), counts)
        firsts = np.cumsum(counts) - counts
        column_of = np.arange(self.size) - firsts[row_of]
        slot_of = (starts - prefixes)[row_of] + column_of
        indexes = {
            "positions": starts[:, None] + columns,
            "prefixes": prefixes,
            "slots": self._per_head(row_of) * own.length + slot_of[:, None],
        }
        if self.width > 1:
            indexes["pad"] = self._per_head(firsts[:, None] + columns).transpose(0, 2, 1)
            indexes["unpad"] = self._per_head(row_of) * self.width + column_of[:, None]
        if shared is not None:
            indexes |= self._group(np.array([piece.group for piece in pieces]))
        self.indexes = {
            name: torch.from_numpy(np.ascontiguousarray(values)).view(-1).to(own.device)
            for name, values in indexes.items()
        }
        self.masks: dict[int | None, Tensor] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        index, (_, query_heads, size) = self.indexes, query.shape
        stored = self.own.layers[layer.index][:, self.rows]
        keys, values = stored[0].flatten(0, 1), stored[1].flatten(0, 1)
        keys.view(-1, size).index_copy_(0, index["slots"], key.reshape(-1, size).to(keys.dtype))
        values.view(-1, size).index_copy_(0, index["slots"], value.reshape(-1, size).to(keys.dtype))

        # The query heads of one key head go on the query axis, so that keys are read once.
        query = query.reshape(self.size * self.heads, -1).to(keys.dtype)
        if self.width > 1:
            query = query.index_select(0, index["pad"])
        query = query.view(*stored.shape[1:3], -1, size)
        scores = query @ stored[0].transpose(2, 3)
        if self.shared is not None:
            prefix_keys, prefix_values = self._prefix_states(self.shared, layer)
            scores = torch.cat([scores, self._by_group(query, prefix_keys.transpose(1, 2))], -1)

        by_token = scores.unflatten(2, (self.width, -1))
        probs = layer.probabilities(by_token, self._mask(layer.window)).view_as(scores)
        output = probs[..., : self.own.length].contiguous() @ stored[1]
        if self.shared is not None:
            output += self._by_group(probs[..., self.own.length :], prefix_values)
        if self.width > 1:
            output = output.view(len(keys) * self.width, -1).index_select(0, index["unpad"])
        return output.view(self.size, query_heads, size)

    def _per_head(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., None] * self.heads + np.arange(self.heads)

    def _group(self, groups: np.ndarray) -> dict[str, np.ndarray]:
        """Build indexes that gather rows by prefix, so that one matmul serves a whole group."""
        picked = {}
        self.groups = standard_rows(int(groups.max()) + 1)
        if self.width > 1:
            # Few groups prefill at once, so their prefixes are picked out.
            picked["groups"], groups = np.unique(groups, return_inverse=True)
            self.groups = len(picked["groups"])
        order = np.argsort(groups, kind="stable")
        member = np.empty_like(groups)
        member[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
        # Rows that only pad the batch have group -1, and are left out.
        real = groups >= 0
        members = standard_rows(int(member[real].max()) + 1)
        table = np.zeros((self.groups, members), dtype=np.int64)
        table[groups[real], member[real]] = np.flatnonzero(real)
        return picked | {
            "by_group": self._per_head(table).transpose(0, 2, 1),
            "by_row": (self._per_head(groups) * members + member[:, None]) * real[:, None],
        }

    def _prefix_states(self, shared: KVCache, layer: Layer) -> tuple[Tensor, Tensor]:
        states = shared.layers[layer.index]
        if self.width > 1:
            states = states.index_select(1, self.indexes["groups"])
        else:
            states = states[:, : self.groups]
        return states[0].flatten(0, 1), states[1].flatten(0, 1)

    def _by_group(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiply `left` [rows, heads, m, k] by each row's `right` [groups * heads, k, n]."""
        rows, heads, m, k = left.shape
        if self.groups == 1:
            # A long prefix is usually the only one, and gathering its scores would copy them.
            product = torch.bmm(left.transpose(0, 1).reshape(heads, -1, k), right)
            return product.view(heads, rows, m, -1).transpose(0, 1)
        grouped = left.contiguous().view(-1, m, k).index_select(0, self.indexes["by_group"])
        product = torch.bmm(grouped.view(len(right), -1, k), right).view(len(grouped), m, -1)
        return product.index_select(0, self.indexes["by_row"]).view(rows, heads, m, -1)

    def _mask(self, window: int | None) -> Tensor:
        if window not in self.masks:
            device = self.own.device
            positions = self.indexes["positions"].view(-1, 1, self.width, 1, 1)
            prefixes = self.indexes["prefixes"].view(-1, 1, 1, 1, 1)
            distance = positions - prefixes - torch.arange(self.own.length, device=device)
            if self.shared is not None:
                slots = torch.arange(self.shared.length, device=device)
                to_prefix = torch.where(slots < prefixes, positions - slots, -1)
                distance = torch.cat([distance, to_prefix], -1)
            self.masks[window] = additive_mask(distance, window, self.own.dtype)
        return self.masks[window]


class Pass:
    """One forward pass. Later parts attend first, so a decoded token sees its row's prefill."""

    def __init__(self, parts: Sequence[Part], pieces: Sequence[Piece]) -> None:
        self.parts = parts
        ids = [token for piece in pieces for token in piece.ids]
        positions = [piece.position + n for piece in pieces for n in range(len(piece.ids))]
        self.padding = standard_rows(len(ids)) - len(ids)
        filler = [0] * self.padding
        self.inputs = torch.tensor(
            [[ids + filler], [positions + filler]], device=parts[0].own.device
        )

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if len(self.parts) == 1 and not self.padding:
            return self.parts[0].attend(layer, query, key, value)
        output, end = query.new_zeros(query.shape), len(query) - self.padding
        for part in reversed(self.parts):
            own = slice(end - part.size, end)
            output[own] = part.attend(layer, query[own], key[own], value[own])
            end = own.start
        return output
