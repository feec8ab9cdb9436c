import pytest

from stratagem.core.errors import StratagemError
from stratagem.data.load import load_problems

GENERATORS = pytest.mark.parametrize("name", ["arithmetic", "measures"])


@GENERATORS
def test_one_route_is_that_of_the_ordinary_solution(name):
    for problem in load_problems(f"{name}::count=200,routes=one"):
        steps = [line.removesuffix(".").split(": ") for line in problem.solution.splitlines()[:-1]]
        titles = [f"{number}. {title}." for number, (title, _) in enumerate(steps, 1)]
        lines = problem.columns["execution"].splitlines()
        assert problem.columns["plan"].splitlines() == titles == lines[:-1:2]
        assert lines[1::2] == [work for _, work in steps]
        assert lines[-1] == f"\\boxed{{{problem.answer}}}"


@GENERATORS
def test_routes_change_the_plans_and_not_the_problems(name):
    one, drawn = (load_problems(name, count=50, routes=routes) for routes in ("one", "any"))
    assert [(p.question, p.solution) for p in one] == [(p.question, p.solution) for p in drawn]
    assert [p.columns["plan"] for p in one] != [p.columns["plan"] for p in drawn]


@GENERATORS
def test_unknown_routes_are_refused_with_the_choices(name):
    with pytest.raises(StratagemError, match="routes: it should be 'any' or 'one', not 'two'"):
        load_problems(f"{name}::routes=two")
