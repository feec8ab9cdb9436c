"""Countdown: an expression that uses each given number once, and is worth the target."""

import ast
import json
import operator
import re
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from fractions import Fraction
from typing import Any

from stratagem.core.problem import Problem
from stratagem.verifiers.base import KeyedVerifier, Verdict, settle
from stratagem.verifiers.pool import Pool

_LONGEST = 300
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SPELLINGS = {
    r"\\times|\\cdot|[x\u00d7\u00b7]": "*",
    r"\\div|\u00f7": "/",
    r"\u2212": "-",
    r"\\left|\\right|\\[,;! ]|[$`\s]+": " ",
    r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}": r"((\1)/(\2))",
    r"[\[{]": "(",
    r"[\]}]": ")",
}


class CountdownVerifier(KeyedVerifier):
    name = version = "countdown"
    takes_a_box = True

    def key(self, problem: Problem, answer: str) -> Hashable | None:
        return _evaluate(answer)

    def submit(self, problem: Problem, answer: str, response: str, pool: Pool) -> Future[Verdict]:
        is_right = _evaluate(answer) == find_puzzle(problem.columns)
        return settle(answer, "correct" if is_right else "wrong")

    def gradable(self, problem: Problem) -> bool:
        return find_puzzle(problem.columns) is not None


def find_puzzle(cells: Any) -> tuple[Fraction, ...] | None:
    """The target and the sorted numbers in a row, at any depth."""
    if not isinstance(cells := _parsed(cells), Mapping):
        return None
    named = {str(name).strip().lower(): cell for name, cell in cells.items()}
    numbers = _parsed(named.get("numbers", named.get("nums")))
    if isinstance(numbers, str):
        numbers = re.findall(r"\d+(?:\.\d+)?", numbers)
    with suppress(KeyError, TypeError, ValueError):
        if numbers:
            return Fraction(str(named["target"])), *sorted(Fraction(str(n)) for n in numbers)
    return next(filter(None, map(find_puzzle, cells.values())), None)


def _parsed(cell: Any) -> Any:
    with suppress(ValueError):
        return json.loads(cell) if isinstance(cell, str) and cell.startswith(("{", "[")) else cell
    return cell


def _evaluate(answer: str) -> tuple[Fraction, ...] | None:
    """An expression's exact value and its sorted numbers. `= value` may stand on either side."""
    if len(answer) > _LONGEST:
        return None
    for spelling, plain in _SPELLINGS.items():
        answer = re.sub(spelling, plain, answer)
    with suppress(SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        sides = [_value(ast.parse(s.strip(), mode="eval").body) for s in answer.split("=")]
        stated, *rest = sorted(sides, key=lambda side: -len(side[1]))
        if all(value == stated[0] and len(numbers) == 1 for value, numbers in rest):
            return stated[0], *sorted(stated[1])
    return None


def _value(node: ast.expr) -> tuple[Fraction, list[Fraction]]:
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return (number := Fraction(str(node.value))), [number]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value, numbers = _value(node.operand)
        return -value, numbers
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        (left, first), (right, second) = _value(node.left), _value(node.right)
        return _OPERATORS[type(node.op)](left, right), first + second
    raise ValueError(node)
