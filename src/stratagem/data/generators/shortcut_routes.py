"""The valid routes through each kind of `shortcuts` problem, the intended one first."""

from collections.abc import Callable
from itertools import accumulate, combinations
from operator import add, sub

from stratagem.data.generators.worked import Route

_OPERATIONS = {"+": ("Add", add), "-": ("Subtract", sub)}
_PLACES = ("first", "second", "third")


def _times(a: int, b: int) -> str:
    return f"{a} * {b} = {a * b}"


def _directly(a: int, b: int) -> Route:
    return [("Multiply directly", _times(a, b))]


def _near_thousand(a: int, b: int) -> list[Route]:
    sign = "+" if b > 1000 else "-"
    rounded = [
        ("Multiply by 1000", _times(a, 1000)),
        (f"{_OPERATIONS[sign][0]} the number", f"{a * 1000} {sign} {a} = {a * b}"),
    ]
    return [rounded, _directly(a, b)]


def _two_products(sign: str) -> Callable[..., list[Route]]:
    verb, operation = _OPERATIONS[sign]

    def routes(a: int, b: int, _: int, c: int) -> list[Route]:
        rest = operation(b, c)
        factored = [
            (f"{verb} the other factors", f"{b} {sign} {c} = {rest}"),
            ("Multiply by the shared one", _times(a, rest)),
        ]
        expanded = [
            ("Find both products", f"{_times(a, b)}, {_times(a, c)}"),
            (f"{verb} them", f"{a * b} {sign} {a * c} = {a * rest}"),
        ]
        return [factored, expanded]

    return routes


def _last_digit(a: int, b: int) -> list[Route]:
    ending = ("Take the last digit", str(a * b % 10))
    digits = ("Multiply the last digits", _times(a % 10, b % 10))
    return [[digits, ending], [*_directly(a, b), ending]]


def _three_factors(*factors: int) -> list[Route]:
    def route(one: int, other: int) -> Route:
        a, b, rest = factors[one], factors[other], factors[3 - one - other]
        return [
            (f"Multiply {_PLACES[one]} and {_PLACES[other]}", _times(a, b)),
            ("Multiply by the rest", _times(a * b, rest)),
        ]

    def awkward(pair: tuple[int, int]) -> bool:
        return factors[pair[0]] * factors[pair[1]] not in (100, 1000, 10_000)

    return [route(*pair) for pair in sorted(combinations(range(3), 2), key=awkward)]


def _squares(a: int, _: int, b: int, __: int) -> list[Route]:
    factored = [
        ("Add and subtract the bases", f"{a} + {b} = {a + b}, {a} - {b} = {a - b}"),
        ("Multiply them", _times(a + b, a - b)),
    ]
    squared = [
        ("Square both", f"{a}^2 = {a * a}, {b}^2 = {b * b}"),
        ("Subtract them", f"{a * a} - {b * b} = {a * a - b * b}"),
    ]
    return [factored, squared]


def _quotient(a: int, b: int, c: int) -> list[Route]:
    divided = [("Divide", f"{b} / {c} = {b // c}"), ("Multiply", _times(a, b // c))]
    multiplied = [("Multiply", _times(a, b)), ("Divide", f"{a * b} / {c} = {a * b // c}")]
    return [divided, multiplied]


def _long_sum(*terms: int) -> list[Route]:
    sums = zip(accumulate(terms), terms[1:], strict=False)
    in_turn = ", ".join(f"{total} + {term} = {total + term}" for total, term in sums)
    at_once = f"{' + '.join(map(str, terms))} = {sum(terms)}"
    return [[("Add one at a time", in_turn)], [("Add all at once", at_once)]]


def _product(a: int, b: int) -> list[Route]:
    tens, ones = b - b % 10, b % 10
    split = [
        ("Multiply by tens and ones", f"{_times(a, tens)}, {_times(a, ones)}"),
        ("Add them", f"{a * tens} + {a * ones} = {a * b}"),
    ]
    return [split, _directly(a, b)]


ROUTES: dict[str, Callable[..., list[Route]]] = {
    "times-999": _near_thousand,
    "common-factor": _two_products("-"),
    "last-digit": _last_digit,
    "round-pair": _three_factors,
    "long-sum": _long_sum,
    "product": _product,
    "times-1001": _near_thousand,
    "factor-sum": _two_products("+"),
    "any-pair": _three_factors,
    "squares": _squares,
    "quotient": _quotient,
}
"""By kind, a function of the question's numbers, in their order."""
