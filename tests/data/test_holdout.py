from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from stratagem.core.problem import Problem
from stratagem.data.holdout import default_count, hold_out


def problems(**sizes):
    return [
        Problem(id=f"{kind}{n}", question=f"Do {kind} number {n}.", answer="1", kind=kind)
        for kind, size in sizes.items()
        for n in range(size)
    ]


def kinds(found):
    return Counter(problem.kind for problem in found)


def test_kinds_are_held_out_evenly_and_none_gives_more_than_half():
    given = problems(large=200, middle=40, small=7, single=1)
    held, rest = hold_out(given, 33)
    assert kinds(held) == {"large": 15, "middle": 15, "small": 3}
    assert kinds(held[:9]) == {"large": 3, "middle": 3, "small": 3}
    assert rest == [problem for problem in given if problem not in held]


def test_problems_that_each_have_a_kind_of_their_own_are_still_split():
    held, rest = hold_out(problems(**{f"k{n}": 1 for n in range(60)}))
    assert (len(held), len(rest)) == (20, 40)


def test_the_rows_follow_from_the_questions_and_not_from_their_order():
    given = problems(a=30, b=30)
    assert {p.id for p in hold_out(Random(0).sample(given, 60))[0]} == {
        p.id for p in hold_out(given)[0]
    }


def test_no_copy_of_a_held_out_question_is_left_to_train_on():
    given = problems(a=60)
    retyped = [replace(p, id=f"{p.id}'", question=p.question.upper()[:-1]) for p in given]
    held, rest = hold_out(given + retyped)
    assert (len(held), len(rest)) == (20, 80)
    assert not {p.id.rstrip("'") for p in held} & {p.id.rstrip("'") for p in rest}


@pytest.mark.parametrize(
    ("rows", "count"),
    [(47, 0), (48, 16), (200, 64), (1000, 200), (5000, 256), (50_000, 1000), (10**6, 2048)],
)
def test_the_share_shrinks_as_the_data_grows(rows, count):
    assert default_count(rows) == count


@pytest.mark.parametrize(("rows", "count", "validated"), [(47, None, 47), (1, 5, 1), (300, 0, 256)])
def test_data_that_is_not_split_loses_no_row(rows, count, validated):
    held, rest = hold_out(given := problems(a=rows), count)
    assert (len(held), rest) == (validated, given)
