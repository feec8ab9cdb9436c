from collections import Counter

import pytest

from stratagem import StratagemError, load_problems
from stratagem.data.generators.shortcuts import HELD_OUT, KINDS

EVERY_KIND = "+".join(KINDS)


def test_every_answer_is_the_value_of_its_question():
    for problem in load_problems(f"shortcuts::count=400,kinds={EVERY_KIND}"):
        asked = problem.question.removeprefix("What is ").removesuffix("?")
        value = str(eval(asked.removeprefix("the last digit of ")))
        assert problem.answer == (value[-1] if problem.kind == "last-digit" else value)


def test_the_kinds_take_turns_and_two_are_held_out():
    counts = Counter(problem.kind for problem in load_problems("shortcuts::count=60"))
    assert counts == dict.fromkeys(KINDS.keys() - {*HELD_OUT}, 10)


def test_no_calculation_is_in_two_splits_even_at_the_largest_count():
    sources = (f"shortcuts::split={split}" for split in ("train", "validation", "test"))
    splits = [load_problems(source, count=2000, kinds=EVERY_KIND) for source in sources]
    terms = [{tuple(sorted(p.question[:-1].split())) for p in split} for split in splits]
    assert len(set.union(*terms)) == sum(map(len, terms))
    assert len({p.question for split in splits for p in split}) == 6000


@pytest.mark.parametrize(("split", "differs"), [("train", True), ("test", False)])
def test_the_seed_changes_only_the_training_split(split, differs):
    first, second = (load_problems("shortcuts::count=12", split=split, seed=n) for n in (0, 1))
    assert (first != second) == differs


@pytest.mark.parametrize(
    ("options", "message"),
    [("kinds=products", "product"), ("count=1501", "1 to 1500"), ("split=dev", "no split")],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(StratagemError, match=message):
        load_problems(f"shortcuts::{options}")


def test_a_kind_column_is_read_whatever_its_case():
    rows = [{"question": f"{n} + 1?", "answer": n + 1, "Kind": k} for n, k in enumerate("aA ")]
    assert [problem.kind for problem in load_problems(rows)] == ["a", "a", None]
    assert {problem.kind for problem in load_problems(rows, kind="none")} == {None}


def test_the_default_count_follows_the_kinds():
    assert len(load_problems("shortcuts::kinds=long-sum+product")) == 400
