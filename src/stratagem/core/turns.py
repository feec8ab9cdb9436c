"""Interleaves groups, so that any beginning of the result has an even share of each."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def take_turns(groups: Iterable[Iterable[T]]) -> list[T]:
    return [each for turn in zip_longest(*groups) for each in turn if each is not None]
