"""Calls a user's scoring function with the arguments that its parameter names ask for."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem

Scoring = Callable[[Problem, str], Any]

FORMS = (
    "Write it as f(problem, response), or name its parameters as verl does: solution_str, "
    "ground_truth, data_source, extra_info."
)
_RESPONSE = {
    *("response", "completion", "solution_str", "solution", "output", "model_output"),
    *("prediction", "pred", "predict_str", "generation", "text", "reply"),
}
_GOLD = {"ground_truth", "gold", "gt", "gold_answer", "reference", "expected", "target", "label"}
_OTHERS = {"problem", "question", "prompt", "answer", "data_source", "extra_info"}


def bound_by_name(function: Callable[..., Any], name: str) -> Scoring | None:
    """`function` as f(problem, response); None if it takes neither form.

    One whose names ask for a response first, or for a gold, would score a Problem as text and
    return 0 without a word.
    """
    signature = inspect.signature(function)
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    named = [p for p in signature.parameters.values() if p.kind in kinds]
    required = [p.name for p in named if p.default is p.empty]
    texts = _RESPONSE | {"answer", "data_source"}
    asks = required and (required[0] in texts or _GOLD & set(required))
    if not asks or required[:2] == ["problem", "response"][: len(required)] == required:
        try:
            return function if len(signature.bind("problem", "response").arguments) == 2 else None
        except TypeError:
            return None
    if len(responses := [each for each in required if each in _RESPONSE]) != 1 or not (
        set(required) <= _RESPONSE | _GOLD | _OTHERS
    ):
        raise StratagemError(f"It is unclear what '{name}{signature}' should be given. {FORMS}")
    wanted = {*required, *(p.name for p in named if p.name in ("data_source", "extra_info"))}

    def call(problem: Problem, response: str) -> Any:
        values = _values(problem) | {responses[0]: response}
        return function(**{each: values[each] for each in wanted})

    return call


def _values(problem: Problem) -> dict[str, Any]:
    nested = problem.columns.get("reward_model")
    gold = nested.get("ground_truth") if isinstance(nested, Mapping) else problem.answer
    return {
        **dict.fromkeys((*_GOLD, "answer"), gold),
        **dict.fromkeys(("question", "prompt"), problem.statement()),
        **{name: problem.columns.get(name) for name in ("data_source", "extra_info")},
        "problem": problem,
    }


def split_score(result: Any) -> tuple[Any, Any]:
    """A score and its feedback: from a pair, or from a dict with a `score` as in verl."""
    if isinstance(result, Mapping) and "score" in result:
        return result["score"], result.get("feedback")
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str | None)
    return result if is_pair else (result, None)
