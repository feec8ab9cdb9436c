"""Interleaving sequences, and finding their common prefix."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def take_turns(groups: Iterable[Iterable[T]]) -> list[T]:
    """Interleave groups, so that any beginning of the result has an even share of each."""
    return [each for turn in zip_longest(*groups) for each in turn if each is not None]


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
