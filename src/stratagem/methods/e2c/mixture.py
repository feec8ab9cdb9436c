"""EF-SFT's mixture of plans alone and whole examples (Explore-Execute Chain, Section 3.3)."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.methods.e2c.examples import PlanExample, teach_plan
from stratagem.methods.solutions import teach_solution

T = TypeVar("T")


def draw_base_examples(new: int, base: Sequence[T], alpha: float, seed: int) -> list[T]:
    """Draw base examples to make up `alpha` of the mixture, repeating them if there are too few."""
    wanted = max(round(new * alpha / (1 - alpha)), 1)
    order = Random(seed).sample(list(base), len(base))
    return [order[at % len(order)] for at in range(wanted)]


def count_full_sft_tokens(problems: Sequence[Problem], prompter: Prompter) -> int | None:
    """The tokens in one epoch of full SFT; None if some example has only its plan."""
    total = 0
    for problem in problems:
        teach = teach_plan if PlanExample.of(problem).execution else teach_solution
        if not (reply := teach(problem, prompter).spans[1:]):
            return None
        total += sum(len(span.ids) for span in reply)
    return total
