"""Finds false calculations in a rollout, which can reach the right answer by luck."""

import math
import re

_PRODUCT = r"-?\d{1,15}(?: ?[*\u00d7] ?-?\d{1,15})*"
_SUM = rf"{_PRODUCT}(?: [-+] {_PRODUCT})*"
# Whole numbers only, at the start of a clause, so that no algebra, unit or rounding is misread.
_EQUATION = re.compile(
    rf"(?:^|(?<=[:.,;] )|(?<= is ))({_SUM}) = ({_SUM})(?=$|[.,;](?:\s|$)| [a-z]{{2}}| \(| = )",
    re.MULTILINE,
)


def has_slip(text: str) -> bool:
    """Whether the text has a sum or product of whole numbers that is plainly false."""
    if re.search(r"\bmod|\bbase[ -]\d", text, re.IGNORECASE):
        return False
    equations = (pair for pair in _EQUATION.findall(text) if " " in "".join(pair))
    return any(_evaluate(left) != _evaluate(right) for left, right in equations)


def _evaluate(expression: str) -> int:
    terms = re.split(r" ([-+]) ", expression)
    signs = (-1 if sign == "-" else 1 for sign in ["+", *terms[1::2]])
    products = (math.prod(map(int, re.findall(r"-?\d+", term))) for term in terms[::2])
    return sum(sign * product for sign, product in zip(signs, products, strict=True))
