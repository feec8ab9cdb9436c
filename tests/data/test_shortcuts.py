import re
from collections import Counter

import pytest

from stratagem import StratagemError, load_problems
from stratagem.data.generators.shortcut_routes import ROUTES
from stratagem.data.generators.shortcuts import HELD_OUT, KINDS

EVERY_KIND = "+".join(KINDS)


def value_of(calculation):
    return eval(calculation.replace("^", "**").replace("/", "//"))


def test_every_answer_is_the_value_of_its_question():
    for problem in load_problems(f"shortcuts::count=400,kinds={EVERY_KIND}"):
        asked = problem.question.removeprefix("What is ").removesuffix("?")
        value = str(value_of(asked.removeprefix("the last digit of ")))
        assert problem.answer == (value[-1] if problem.kind == "last-digit" else value)


def test_the_kinds_take_turns_and_some_are_held_out():
    counts = Counter(problem.kind for problem in load_problems("shortcuts::count=60"))
    assert counts == dict.fromkeys(KINDS.keys() - {*HELD_OUT}, 10)


def test_no_calculation_is_in_two_splits_even_at_the_largest_count():
    sources = (f"shortcuts::split={split}" for split in ("train", "validation", "test"))
    splits = [load_problems(source, count=2750, kinds=EVERY_KIND) for source in sources]
    terms = [{tuple(sorted(p.question[:-1].split())) for p in split} for split in splits]
    assert len(set.union(*terms)) == sum(map(len, terms))
    assert len({p.question for split in splits for p in split}) == 3 * 2750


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


def test_every_route_is_true_in_each_step_and_ends_in_the_answer():
    for problem in load_problems(f"shortcuts::count=440,kinds={EVERY_KIND}"):
        routes = ROUTES[problem.kind](*map(int, re.findall(r"\d+", problem.question)))
        assert len({route[0][0] for route in routes}) == len(routes) > 1
        for route in routes:
            equations = [each for _, work in route for each in work.split(", ")]
            assert all(len({*map(value_of, each.split(" = "))}) == 1 for each in equations)
            assert equations[-1].split(" = ")[-1] == problem.answer


@pytest.mark.parametrize(("routes", "plans"), [("any", 2), ("one", 1)])
def test_a_solution_takes_the_route_of_its_plan(routes, plans):
    problems = load_problems(f"shortcuts::count=20,kinds=quotient,routes={routes}")
    assert len({problem.columns["plan"] for problem in problems}) == plans
    for problem in problems:
        titles = re.findall(r"^\d\. (.*)\.$", problem.columns["plan"], re.MULTILINE)
        assert titles == re.findall(r"^(.*):", problem.solution, re.MULTILINE)


def test_the_one_route_of_any_pair_depends_on_where_the_round_pair_stands():
    problems = load_problems("shortcuts::count=30,kinds=any-pair,routes=one")
    assert len({problem.columns["plan"] for problem in problems}) == 3
    assert all(re.search(r"= 10+\n2\.", problem.columns["execution"]) for problem in problems)


def test_without_routes_a_problem_has_no_solution():
    assert {(p.solution, len(p.columns)) for p in load_problems("shortcuts::count=6")} == {
        (None, 0)
    }
