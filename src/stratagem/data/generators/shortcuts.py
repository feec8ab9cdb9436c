"""Generated calculations of several kinds, each with a best approach of its own."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from math import prod
from random import Random
from typing import get_args

from stratagem.core.errors import StratagemError, suggest
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.data.generators.arithmetic import Split, check_split
from stratagem.data.generators.shortcut_routes import ROUTES
from stratagem.data.generators.worked import Routes, plan_columns, solution

Draw = tuple[str, int]
"""What is asked for, and its value."""

# The smallest kind has under 900 problems, of which a split gets a third.
_MOST_OF_A_KIND = 250
_USUAL_OF_A_KIND = 200
_ROUND_PAIRS = [(25, 4), (4, 25), (125, 8), (8, 125), (50, 2), (20, 5), (250, 4), (40, 25)]
_LARGE_PAIRS = [(125, 8), (8, 125), (625, 16), (16, 625), (125, 80), (80, 125)]


def _times_999(random: Random) -> Draw:
    a = random.randint(112, 989)
    return f"{a} * 999", a * 999


def _common_factor(random: Random) -> Draw:
    a, b, gap = random.randint(113, 989), random.randint(113, 989), random.choice([2, 3, 10])
    return f"{a} * {b + gap} - {a} * {b}", a * gap


def _last_digit(random: Random) -> Draw:
    a, b = (random.randint(100, 999) * 10 + random.choice([2, 3, 4, 6, 7, 8, 9]) for _ in "ab")
    return f"the last digit of {a} * {b}", a * b % 10


def _round_pair(random: Random) -> Draw:
    (a, c), b = random.choice(_ROUND_PAIRS), random.randint(113, 989)
    return f"{a} * {b} * {c}", a * b * c


def _long_sum(random: Random) -> Draw:
    terms = random.sample(range(11, 100), 5)
    return " + ".join(map(str, terms)), sum(terms)


def _product(random: Random) -> Draw:
    a, b = random.sample(range(13, 100), 2)
    return f"{a} * {b}", a * b


def _times_1001(random: Random) -> Draw:
    a = random.randint(112, 989)
    return f"{a} * 1001", a * 1001


def _factor_sum(random: Random) -> Draw:
    a, b = random.randint(113, 989), random.randint(11, 89)
    return f"{a} * {b} + {a} * {100 - b}", a * 100


def _any_pair(random: Random) -> Draw:
    factors = list(random.choice(_LARGE_PAIRS))
    factors.insert(random.randrange(3), random.randint(11_113, 98_989))
    return " * ".join(map(str, factors)), prod(factors)


def _squares(random: Random) -> Draw:
    b = random.randint(1113, 8989)
    a = b + random.choice([2, 3, 10])
    return f"{a}^2 - {b}^2", a * a - b * b


def _quotient(random: Random) -> Draw:
    a, c, times = random.randint(1113, 8989), random.randint(113, 989), random.randint(2, 4)
    return f"{a} * {c * times} / {c}", a * times


KINDS: dict[str, Callable[[Random], Draw]] = {
    "times-999": _times_999,
    "common-factor": _common_factor,
    "last-digit": _last_digit,
    "round-pair": _round_pair,
    "long-sum": _long_sum,
    "product": _product,
    "times-1001": _times_1001,
    "factor-sum": _factor_sum,
    "any-pair": _any_pair,
    "squares": _squares,
    "quotient": _quotient,
}
HELD_OUT = ("times-1001", "factor-sum", "any-pair", "squares", "quotient")
"""Generated only when named: two to measure transfer, and three that defeat brute force."""


def generate(
    split: Split = "train",
    count: int | None = None,
    seed: int = 0,
    kinds: Sequence[str] = (),
    routes: Routes | None = None,
) -> list[Problem]:
    """Generate `count` distinct problems, the kinds taking turns. No problem is in two splits, and
    the seed changes only the training split. `routes` adds solutions, plans and executions."""
    check_split("shortcuts", split)
    names = list(dict.fromkeys(kinds)) or [name for name in KINDS if name not in HELD_OUT]
    for name in names:
        if name not in KINDS:
            raise StratagemError(f"shortcuts has no kind '{name}'. {suggest(name, KINDS)}")
    count = _USUAL_OF_A_KIND * len(names) if count is None else count
    if not 1 <= count <= (most := _MOST_OF_A_KIND * len(names)):
        raise StratagemError(f"shortcuts takes a count from 1 to {most} here, not {count}.")
    own_seed = seed if split == "train" else 0
    randoms = {name: Random(derive_seed("shortcuts", name, split, own_seed)) for name in names}
    problems: dict[str, Problem] = {}
    for number, name in enumerate(islice(cycle(names), count)):
        while len(problems) == number:
            asked, answer = KINDS[name](randoms[name])
            if _split_of(asked) == split and asked not in problems:
                problems[asked] = Problem(
                    id=f"{split}-{name}-{number // len(names) + 1}",
                    question=f"What is {asked}?",
                    answer=str(answer),
                    kind=name,
                    place=f"shortcuts, problem {number + 1}",
                )
    return [_worked(each, routes) if routes else each for each in problems.values()]


def _worked(problem: Problem, routes: Routes) -> Problem:
    """The solution takes the plan's route, so that the two differ in form alone."""
    question, answer = problem.question, int(str(problem.answer))
    valid = ROUTES[str(problem.kind)](*map(int, re.findall(r"\d+", question)))
    route = valid[0] if routes == "one" else Random(derive_seed("route", question)).choice(valid)
    columns = plan_columns(question, [route], answer)
    return replace(problem, solution=solution(route, answer), columns=columns)


def _split_of(asked: str) -> Split:
    # By its sorted terms, so that 13 * 14 is not trained on where 14 * 13 is tested.
    splits: tuple[Split, ...] = get_args(Split)
    return splits[derive_seed("shortcuts", sorted(asked.split())) % len(splits)]
