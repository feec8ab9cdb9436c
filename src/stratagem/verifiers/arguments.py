"""The two forms of a function that scores one response: ours and verl's."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from stratagem.core.problem import Problem

Scoring = Callable[[Problem, str], Any]

FORMS = (
    "Write it as f(problem, response), where problem.answer is the gold, or name its parameters "
    "as verl does: solution_str, ground_truth, data_source, extra_info"
)
_GOLD = r"gold|truth|target|label|reference|expected|\bgt\b"
_TEXT = r"answer|response|completion|solution|output|pred|reply|generation|\btext"


def as_scoring(function: Callable[..., Any]) -> Scoring | None:
    """`function` as f(problem, response); None if it has neither form."""
    signature = inspect.signature(function)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())

    def verl_arguments(problem: Problem, response: str) -> dict[str, Any]:
        nested = problem.columns.get("reward_model")
        gold = nested.get("ground_truth") if isinstance(nested, Mapping) else problem.answer
        offered = {name: problem.columns.get(name) for name in ("data_source", "extra_info")}
        offered |= {"solution_str": response, "ground_truth": gold}
        return {k: v for k, v in offered.items() if takes_any or k in signature.parameters}

    try:
        if "solution_str" in signature.parameters:
            signature.bind(**verl_arguments(Problem(id="", question=""), ""))
            return lambda problem, response: function(**verl_arguments(problem, response))
        first, second = signature.bind("problem", "response").arguments
    except (TypeError, ValueError):
        return None
    # One that expects text first, or a gold, would score a Problem and return 0 without a word.
    return None if re.search(f"{_GOLD}|{_TEXT}", first) or re.search(_GOLD, second) else function


def split_score(result: Any) -> tuple[Any, Any]:
    """A score and its feedback: from a pair, or from a dict with a `score` as in verl."""
    if isinstance(result, Mapping) and "score" in result:
        return result["score"], result.get("feedback")
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str | None)
    return result if is_pair else (result, None)
