"""The prefix cache: the KV of earlier sequences, reused by requests that start the same way."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from stratagem.core.sequences import common_length


@dataclass(eq=False, slots=True)
class _Node:
    ids: tuple[int, ...]
    states: Tensor
    """[layers, 2, heads, tokens, head size]"""
    siblings: dict[int, "_Node"]
    children: dict[int, "_Node"] = field(default_factory=dict)


class PrefixCache:
    """A radix tree of at most `capacity` tokens; the least recently used leaves go first.

    While `store` runs, it may hold up to twice that.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._roots: dict[int, _Node] = {}
        self._by_age: OrderedDict[_Node, None] = OrderedDict()

    def lookup(self, ids: tuple[int, ...], start: int = 0) -> tuple[int, list[Tensor]]:
        """The longest cached prefix of `ids`: where it ends, and its KV from `start` on."""
        path = self._walk(ids)
        self._touch([node for node, _ in path])
        pieces, end = [], 0
        for node, matched in path:
            if end + matched > start:
                pieces.append(node.states[..., max(start - end, 0) : matched, :])
            end += matched
        return max(end, start), pieces

    def store(self, ids: tuple[int, ...], states_from: Callable[[int], Tensor]) -> None:
        """`states_from(n)` gives a tensor of its own with the states of `ids[n:]`."""
        path = self._walk(ids)
        known = sum(matched for _, matched in path)
        if known == len(ids) or len(ids) > self.capacity:
            return
        nodes = [node for node, _ in path]
        if path and path[-1][1] < len(nodes[-1].ids):
            nodes[-1] = self._split(*path[-1])
        siblings = nodes[-1].children if nodes else self._roots
        siblings[ids[known]] = leaf = _Node(ids[known:], states_from(known), siblings)
        self.size += len(leaf.ids)
        self._touch([*nodes, leaf])
        self.resize(self.capacity)

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        while self.size > self.capacity:
            oldest, _ = self._by_age.popitem(last=False)
            del oldest.siblings[oldest.ids[0]]
            self.size -= len(oldest.ids)

    def clear(self) -> None:
        # Nodes and their siblings refer to each other; unlinking frees the tensors at once.
        for node in self._by_age:
            node.siblings.clear()
        self._by_age.clear()
        self.size = 0

    def _walk(self, ids: tuple[int, ...]) -> list[tuple[_Node, int]]:
        path, at, children = [], 0, self._roots
        while at < len(ids) and (node := children.get(ids[at])):
            wanted = ids[at : at + len(node.ids)]
            if wanted != node.ids:
                path.append((node, common_length(wanted, node.ids)))
                break
            path.append((node, len(wanted)))
            at, children = at + len(wanted), node.children
        return path

    def _split(self, node: _Node, at: int) -> _Node:
        upper = _Node(node.ids[:at], node.states[..., :at, :].clone(), node.siblings)
        upper.siblings[upper.ids[0]] = upper
        node.ids, node.states = node.ids[at:], node.states[..., at:, :].clone()
        node.siblings = upper.children
        upper.children[node.ids[0]] = node
        return upper

    def _touch(self, path: list[_Node]) -> None:
        # A parent ends up younger than its children, so the oldest node is always a leaf.
        for node in reversed(path):
            self._by_age[node] = None
            self._by_age.move_to_end(node)
