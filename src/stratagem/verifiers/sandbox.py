"""Runs code that a model wrote in Monty, a Python interpreter without files or a network."""

import atexit
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from stratagem.core.problem import Problem

_LIMITS: Any = {"max_feed_duration_secs": 5.0, "max_memory": 256 * 2**20}
_MOST_PRINTED = 2**20
_FENCED = re.compile(r"```(?:python3?|py)?[ \t]*\n(.*?)```", re.DOTALL)


def python(code: str) -> str:
    """Run Python code, and return what it prints and the value of its last line.

    Args:
        code: The program. Nothing is kept from one call to the next.
    """
    return _run([code])[1]


def run_tests(problem: Problem, response: str) -> tuple[bool, str]:
    """Whether the reply's last block of code passes the assertions in the row's `tests`."""
    if not (tests := problem.columns.get("tests") or problem.columns.get("test_list")):
        raise ValueError("The row has no tests. Put its assertions in a column `tests`.")
    *_, code = [response, *_FENCED.findall(response)]
    return _run([code, *([tests] if isinstance(tests, str) else tests)])


def _run(programs: Sequence[str]) -> tuple[bool, str]:
    """Run programs in turn, in one namespace. Whether none failed, and the output or the error."""
    from pydantic_monty import CollectString, MontyError

    printed = CollectString(_MOST_PRINTED)
    try:
        with _start_pool().checkout(limits=_LIMITS) as session:
            *_, value = [session.feed_run(each, print_callback=printed) for each in programs]
    except MontyError as error:
        return False, f"{printed.output}Error: {error}"
    return True, printed.output + ("" if value is None else repr(value))


@cache
def _start_pool() -> Any:
    from pydantic_monty import Monty

    pool = Monty().__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool
