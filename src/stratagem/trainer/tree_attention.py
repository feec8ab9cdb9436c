"""Attention over a prefix tree that is laid out as one flat row of tokens.

A token is the query of the first path through it, and a key of every path through it. Paths with
about as many queries form a block, so the work is that of the tree and not of a square mask. Short
branches of a long stem form a bundle, which gathers the stem's keys once for all of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

from stratagem.models.attention import Layer, additive_mask, score_dtype

# Up to this many scores a head, plain products beat the CPU's fused kernel. Past it a path goes
# alone to the fused kernel, which does not keep its scores for the backward pass.
_SMALL = 256 * 512
# In bfloat16 that kernel took up to 7 times as long without AMX. So plain products are taken for
# this many queries at a time, and taken again for the backward pass.
_QUERIES_AT_ONCE = 128
_LEAST_FILL = 0.7
_SHORTEST_STEM = 96
# cuDNN builds a plan for each new shape, and every pack has new ones.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Branch = tuple[Sequence[int], int]
"""A path, and the place in it at which its queries start."""


class TreeAttention:
    def __init__(self, paths: Sequence[Sequence[int]], shared: Sequence[int], model: Any) -> None:
        """The first `shared[i]` tokens of `paths[i]` are queries of an earlier path."""
        self.dtype = score_dtype(model)
        bundles = _bundle([(path, at) for path, at in zip(paths, shared, strict=True) if path[at:]])
        groups = _group([each[0] for each in bundles if len(each) == 1])
        self.blocks: list[_Block] = [_Paths(group, model.device) for group in groups]
        self.blocks += [_Bundle(each, model.device) for each in bundles if len(each) > 1]

        slots = torch.cat([block.queries.flatten() for block in self.blocks])
        real = torch.cat([block.real.flatten() for block in self.blocks]).nonzero()[:, 0]
        self.slot_of_token = real[slots[real].argsort()]

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        outputs = [block.attend(layer, query, key, value, self.dtype) for block in self.blocks]
        return torch.cat(outputs).index_select(0, self.slot_of_token)


def _bundle(branches: Sequence[Branch]) -> list[list[Branch]]:
    """Join neighbours while their queries are fewer than their stem's tokens. Each query meets the
    other branches' keys too, so that at most doubles its work."""
    bundles: list[list[Branch]] = []
    stem = queries = 0
    for path, start in branches:
        stem, queries = min(stem, start), queries + len(path) - start
        if stem < max(queries, _SHORTEST_STEM):
            bundles.append([])
            stem, queries = start, len(path) - start
        bundles[-1].append((path, start))
    return bundles


def _group(branches: Sequence[Branch]) -> list[list[Branch]]:
    groups: list[list[Branch]] = []
    widest = 0
    for path, start in sorted(branches, key=lambda each: each[1] - len(each[0])):
        queries = len(path) - start
        if queries < _LEAST_FILL * widest or not widest or widest * len(path) > _SMALL:
            groups.append([])
            widest = queries
        groups[-1].append((path, start))
        if widest * len(path) > _SMALL:
            widest = 0
    return groups


class _Block(ABC):
    """Rows of queries, each with a row of keys. Both are places among the pack's tokens."""

    is_causal = False
    """Whether it is one row, whose queries are its last keys."""

    def __init__(self, queries: Tensor, keys: Tensor, real: Tensor) -> None:
        self.queries, self.keys, self.real = queries, keys, real
        self.masks: dict[tuple[int | None, torch.dtype, int], Tensor] = {}

    @abstractmethod
    def distances(self) -> Tensor:
        """[rows, queries, keys]: how far back a key lies. It is negative for a hidden one."""

    def attend(
        self, layer: Layer, query: Tensor, key: Tensor, value: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Inputs are [tokens, heads, head size]. Returns [paths * width, heads, head size]."""
        query = _by_path(query, self.queries)
        key, value = _by_path(key, self.keys), _by_path(value, self.keys)
        small = query.is_cpu and self.queries.shape[1] * self.keys.shape[1] <= _SMALL
        if small or layer.softcap is not None:
            inputs = query.to(dtype), key.to(dtype), value.to(dtype)
            output = _plain(layer, *inputs, self._mask(layer.window, dtype))
        elif query.is_cpu and dtype == torch.bfloat16:
            output = self._chunked(layer, query, key, value)
        else:
            with sdpa_kernel(_KERNELS):
                output = self._fused(layer, query, key, value)
        return output.to(query.dtype).transpose(1, 2).flatten(0, 1)

    @cached_property
    def _chunks(self) -> list[tuple[slice, int]]:
        """Each chunk of queries, and how many keys it meets: those up to its last query's own."""
        chunks = []
        for at in range(0, self.queries.shape[1], _QUERIES_AT_ONCE):
            own = slice(at, at + _QUERIES_AT_ONCE)
            last = self.queries[:, own].amax(1, keepdim=True)
            chunks.append((own, int((self.keys == last).int().argmax(1).max()) + 1))
        return chunks

    def _chunked(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        mask, outputs = self._mask(layer.window, query.dtype), []
        for own, end in self._chunks:
            inputs = query[:, :, own], key[:, :, :end], value[:, :, :end], mask[:, :, own, :end]
            outputs.append(checkpoint(_plain, layer, *inputs, use_reentrant=False))
        return torch.cat(outputs, 2)

    def _fused(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        paths, heads, width, _ = query.shape
        length, sharing = key.shape[2], heads // key.shape[1]
        attend = F.scaled_dot_product_attention
        if not self.is_causal or (layer.window or length) < length:
            # The query heads of one key head go on the query axis, so that keys are not repeated.
            folded = query.reshape(paths, key.shape[1], sharing * width, -1)
            mask = self._mask(layer.window, query.dtype, sharing)
            return attend(folded, key, value, mask, scale=layer.scale).reshape(query.shape)
        if not query.is_cpu:
            # Only flash attention takes grouped heads, and it needs 16 bits.
            if query.dtype == torch.float32:
                key, value = (each.repeat_interleave(sharing, 1) for each in (key, value))
            mask, grouped = causal_lower_right(width, length), key.shape[1] < heads
            return attend(query, key, value, mask, scale=layer.scale, enable_gqa=grouped)
        # The CPU's kernel skips hidden keys only in a square, which blank queries complete.
        square = F.pad(query, (0, 0, length - width, 0))
        output = attend(square, key, value, is_causal=True, scale=layer.scale, enable_gqa=True)
        return output[:, :, -width:]

    def _mask(self, window: int | None, dtype: torch.dtype, repeats: int = 1) -> Tensor:
        if (key := (window, dtype, repeats)) not in self.masks:
            mask = additive_mask(self.distances()[:, None], window, dtype)
            self.masks[key] = mask.repeat(1, 1, repeats, 1)
        return self.masks[key]


class _Paths(_Block):
    """A row for each path, padded to the longest."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        length = max(len(path) for path, _ in branches)
        width = max(len(path) - start for path, start in branches)
        padded = [[*path, *[0] * (length - len(path))] for path, _ in branches]
        keys = torch.tensor(padded, device=device)
        starts, ends = torch.tensor([(at, len(path)) for path, at in branches], device=device).T
        positions = starts[:, None] + torch.arange(width, device=device)
        self.positions, self.is_causal = positions.minimum(ends[:, None] - 1), len(branches) == 1
        super().__init__(keys.gather(1, self.positions), keys, positions < ends[:, None])

    def distances(self) -> Tensor:
        return self.positions[..., None] - torch.arange(self.keys.shape[1], device=self.keys.device)


class _Bundle(_Block):
    """One row for all its branches."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self.branches = branches
        queries = torch.tensor([[t for path, at in branches for t in path[at:]]], device=device)
        keys = torch.tensor([sorted({t for path, _ in branches for t in path})], device=device)
        super().__init__(queries, keys, torch.ones_like(queries, dtype=torch.bool))

    def distances(self) -> Tensor:
        keys, rows = self.keys[0], []
        for path, start in self.branches:
            positions = torch.arange(len(path), device=keys.device)
            # Another branch's keys lie after all of this one's queries.
            of_keys = torch.full_like(keys, len(path))
            of_keys[torch.searchsorted(keys, keys.new_tensor(path))] = positions
            rows.append(positions[start:, None] - of_keys)
        return torch.cat(rows)[None]


def _plain(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    paths, key_heads, length, size = key.shape
    scores = query.reshape(paths, key_heads, -1, size) @ key.transpose(2, 3)
    probs = layer.probabilities(scores.view(*query.shape[:3], length), mask)
    return (probs.view_as(scores) @ value).view(query.shape)


def _by_path(tokens: Tensor, index: Tensor) -> Tensor:
    """[tokens, heads, size] to [paths, heads, length, size]."""
    return tokens.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
