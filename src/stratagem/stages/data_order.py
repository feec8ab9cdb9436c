"""The order of the data. It follows from the seed and the step, so resuming needs no state."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import TypeVar

from stratagem.core.seeds import derive_seed

T = TypeVar("T")


def draw_batch(items: Sequence[T], size: int, step: int, seed: int) -> list[T]:
    """The batch of a step, counted from 1. The items are shuffled again for each epoch."""
    places = (divmod(draw, len(items)) for draw in range((step - 1) * size, step * size))
    return [items[_shuffle(len(items), epoch, seed)[at]] for epoch, at in places]


@lru_cache(maxsize=4)
def _shuffle(count: int, epoch: int, seed: int) -> list[int]:
    order = list(range(count))
    Random(derive_seed(seed, "epoch", epoch)).shuffle(order)
    return order
